"""From names in a lock to verified files in the cache."""
