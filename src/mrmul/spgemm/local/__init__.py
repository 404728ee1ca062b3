"""The product of two matrices in one rank's memory, on its threads."""
