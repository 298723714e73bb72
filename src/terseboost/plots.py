"""Plots of a fitted estimator.

Each draws on `ax`, or on new matplotlib axes, and returns them. `effects` returns a new figure.
"""

from ._inspection.effect_plots import effect, effects, explanation, importances
from ._inspection.fit_plots import error_by_size, learning_curve, regularization_path

__all__ = [
    "effect",
    "effects",
    "error_by_size",
    "explanation",
    "importances",
    "learning_curve",
    "regularization_path",
]
