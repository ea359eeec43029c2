"""From a definition to a lock, and the lock file itself."""
