"""Kernels of the Terse trainer: term evaluation, search, boosting and selection."""
