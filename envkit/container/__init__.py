"""What a command in an image sees, and starting it on this machine."""
