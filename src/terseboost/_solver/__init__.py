"""The solver for a loss plus a mixed-norm penalty, on any design matrix."""
