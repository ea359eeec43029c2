"""`--with` and `--editable`: files that are laid over an image for one command."""
