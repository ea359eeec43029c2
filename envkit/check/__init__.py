"""Running an image's checks, and judging what they report."""
