"""Changing a definition's requirements, and keeping its lock up to date."""
