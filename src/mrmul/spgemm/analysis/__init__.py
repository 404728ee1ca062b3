"""What is counted and sampled before a product runs."""
