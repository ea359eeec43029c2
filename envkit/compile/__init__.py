"""From a source to a wheel, in a sandbox."""
