"""An image file and a stack's image, behind one interface."""
