"""Making a root file system from packages. The built-in builder and rendered recipes both run this."""
