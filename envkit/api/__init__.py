"""`Stack`, `Image` and the public functions. They only delegate.

An import inside a function spares other commands its start-up time.
"""
