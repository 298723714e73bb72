"""Kernels of AdaBoost.MH: histograms, split finding and weight updates."""
