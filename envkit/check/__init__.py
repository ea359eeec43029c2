"""Proving an image with the checks that it carries."""
