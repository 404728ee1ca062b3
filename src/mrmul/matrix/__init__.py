"""Sparse matrices in memory and in row bands. Knows no files and no products."""
