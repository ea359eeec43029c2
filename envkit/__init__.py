"""Locked, reproducible CUDA images for LLM training."""

__version__ = "0.1.0"
