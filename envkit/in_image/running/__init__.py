"""What runs in a finished image, or in a task of a job."""
