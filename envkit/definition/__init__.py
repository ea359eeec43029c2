"""What users write: stack definitions and package recipes."""
