"""The labelled rows on which a model is evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._data.partitioning import Partitioning
from .._data.schema import Outputs
from .._data.targets import Target, encode_classes, encode_values, read_sample_weight
from .._losses.functions import get_loss_function
from .._model.model import Model
from .survival_metrics import SurvivalTarget, read_survival_target


@dataclass(frozen=True, eq=False)
class EvaluationData:
    """Scores and encoded targets of the rows with a positive weight.

    `targets` holds class indices (rows,), where an unknown label is the class count; ±1 with 0 for
    missing (rows, labels); values with NaN for missing (rows, targets); or (event, time) pairs.
    """

    scores: np.ndarray  # (rows, outputs)
    targets: np.ndarray
    weights: np.ndarray  # as the user gave them, so that totals are in the user's units
    row_indices: np.ndarray  # in the user's input

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(
            scores=self.scores[rows],
            targets=self.targets[rows],
            weights=self.weights[rows],
            row_indices=self.row_indices[rows],
        )

    @property
    def survival_target(self) -> SurvivalTarget:
        return SurvivalTarget(event=self.targets[:, 0] == 1, time=self.targets[:, 1])


def get_tweedie_power(parameters: Mapping[str, Any]) -> float | None:
    """Return the power of the deviance that an estimator's loss minimises, or None."""
    powers = {"poisson": 1.0, "gamma": 2.0, "tweedie": parameters.get("power")}
    return powers.get(parameters.get("loss", ""))


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Validate `sample_weight`, and return a weight for each row without rescaling."""
    read_sample_weight(sample_weight, n_rows, Partitioning.from_row_count(n_rows))
    return np.full(n_rows, 1 if sample_weight is None else sample_weight, float)


def read_evaluation_data(
    model: Model, parameters: Mapping[str, Any], scores: np.ndarray, y: Any, sample_weight: Any
) -> EvaluationData:
    """Validate and encode y and `sample_weight`, and drop the rows with weight 0."""
    weights = read_weights(sample_weight, len(scores))
    rows = np.flatnonzero(weights)
    if model.baseline_hazard is None:
        target = Target(y, len(scores), "The target")
        target.select_rows(rows)
        targets = _encode_target(model, target)
        if get_tweedie_power(parameters) is not None:
            get_loss_function(parameters["loss"], "regression").check_targets(targets, target)
    else:
        targets = np.column_stack(read_survival_target(y, len(scores)))[rows]
    return EvaluationData(
        scores=scores[rows], targets=targets, weights=weights[rows], row_indices=rows
    )


def _encode_target(model: Model, target: Target) -> np.ndarray:
    outputs = model.outputs
    if model.link.kind == "quantile":  # all levels share one target
        return encode_values(target, Outputs("regression", 1, outputs.labels))
    if outputs.task == "regression":
        return encode_values(target, outputs)
    if outputs.task == "multilabel":
        return encode_classes(target, outputs)
    if target.has_several_columns:
        raise ValueError("The model has one target, but several were given.")
    return encode_labels(target.values, outputs)


def encode_labels(labels: np.ndarray, outputs: Outputs) -> np.ndarray:
    """Return class indices. An unknown label gets index n_classes, and so counts as an error."""
    matches = labels.reshape(-1, 1) == outputs.labels
    return np.where(matches.any(axis=1), matches.argmax(axis=1), len(outputs.labels))
