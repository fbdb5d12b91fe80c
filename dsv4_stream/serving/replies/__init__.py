"""What the writers of all three protocols share."""
