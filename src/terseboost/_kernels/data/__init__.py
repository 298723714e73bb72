"""Kernels that bin and standardize the input columns."""
