"""Kernels over byte strings, stored as Arrow stores them: string i is data[offsets[i]:offsets[i + 1]]."""
