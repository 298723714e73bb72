"""Numba kernels. They take arrays, scalars and integer codes, and do not validate them."""
