"""The file formats, and their building blocks."""
