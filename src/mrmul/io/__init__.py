"""Reading and writing matrix files, on any number of ranks."""
