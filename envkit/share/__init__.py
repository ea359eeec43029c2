"""Sharing work between people and machines, and looking after the cache."""
