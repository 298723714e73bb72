"""Plots of training diagnostics: learning curves, size curves and regularization paths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .drawing import MAX_LINES, add_legend, get_or_create_axes

_MAX_PATH_FEATURES = 200


def learning_curve(estimator: Any, ax: Any = None) -> Any:
    """Plot the loss during training: by boosting round, solver iteration or number of terms."""
    ax = get_or_create_axes(ax)
    if hasattr(estimator, "losses_"):
        ax.plot(
            np.arange(len(estimator.losses_)) + 1, estimator.losses_, label="training, exponential"
        )
        curve = estimator.validation_curve_
        if len(curve["round"]):
            ax.plot(curve["round"], curve["loss"], label="validation, log")
        ax.set(xlabel="rounds", ylabel="loss", xscale="log")
        ax.legend()
    elif hasattr(estimator, "history_"):
        objective = [*estimator.history_["objective"]] or [estimator.objective_]
        ax.plot(np.arange(len(objective)) + 1, objective, ".-")
        ax.set(xlabel="steps", ylabel="objective")
    elif hasattr(estimator, "validation_curve_"):
        (name, steps), (_, losses) = estimator.validation_curve_.items()
        ax.plot(steps, losses, ".-")
        ax.set(xlabel=name, ylabel="validation loss")
    else:
        ax.plot(estimator.size_curve_["terms"], estimator.size_curve_["loss"])
        ax.set(xlabel="terms", ylabel="validation loss")
    return ax


def error_by_size(estimator: Any, X: Any = None, y: Any = None, ax: Any = None) -> Any:
    """Plot a Terse estimator's validation loss, or its error on X and y, against conditions."""
    if not hasattr(estimator, "size_curve_"):
        raise TypeError("error_by_size needs a fitted TerseClassifier or TerseRegressor.")
    ax = get_or_create_axes(ax)
    curve = estimator.size_curve_
    values = curve["loss"]
    label = "validation loss"
    if X is not None:
        values = [1 - estimator.at_size(int(terms)).score(X, y) for terms in curve["terms"]]
        label = "error" if hasattr(estimator, "classes_") else "1 - R²"
    ax.plot(curve["conditions"], values, ".-")
    size_marker = ax.axvline(estimator.size_.conditions, color="grey", linestyle=":")
    ax.legend([size_marker], ["this model"])
    ax.set_xscale("symlog", linthresh=1)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="conditions", ylabel=label, xlim=(0, None))
    return ax


def regularization_path(path: Any, names: Sequence[str] | None = None, ax: Any = None) -> Any:
    """Plot the result of a SparseBoost estimator's `path`: each feature's weight, or its norm."""
    ax = get_or_create_axes(ax)
    is_single_output = path.coefs.shape[1] == 1
    magnitudes = path.coefs[:, 0] if is_single_output else np.linalg.norm(path.coefs, axis=1)
    largest = np.argsort(-np.abs(magnitudes).max(axis=0))[:_MAX_PATH_FEATURES]
    used_features = [feature for feature in largest if magnitudes[:, feature].any()]
    lines = ax.plot(path.alphas, magnitudes[:, used_features[:MAX_LINES]]) if used_features else []
    if used_features[MAX_LINES:]:
        ax.plot(path.alphas, magnitudes[:, used_features[MAX_LINES:]], color="lightgrey", zorder=0)
    add_legend(
        ax,
        lines,
        [
            f"x{feature}" if names is None else str(names[feature])
            for feature in used_features[:MAX_LINES]
        ],
    )
    ax.set(
        xlabel="alpha", ylabel="weight" if is_single_output else "norm of the weights", xscale="log"
    )
    ax.invert_xaxis()
    return ax
