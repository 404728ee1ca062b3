"""Text files: their lines, their dialect and their fields."""
