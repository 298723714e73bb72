"""Loss definitions. Their derivatives are in `_kernels.losses`."""
