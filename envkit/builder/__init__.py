"""The built-in builder, which turns a plan into an image."""
