"""All that touches Numba's internals: options, the cache, types and intrinsics."""
