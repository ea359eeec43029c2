"""A lock in the forms that other tools read, and as an ordinary virtual environment."""
