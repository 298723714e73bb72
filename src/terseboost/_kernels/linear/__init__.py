"""Kernels of the solver for a loss plus a mixed-norm penalty."""
