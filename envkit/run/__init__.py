"""Starting a command inside a root file system or an image."""
