"""Kernels that evaluate a fitted model: predictions and Shapley values."""
