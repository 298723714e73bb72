"""Holding out a fraction of the training rows, for `fit --test 0.2`."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._io.prediction_input import LabelledData
from .._io.training_input import TrainingData
from .._training.validation import make_shuffled_folds

_SHARED_PARAMETERS = "loss", "random_state", "categorical_features"


def _take_rows(values: Any, rows: np.ndarray) -> Any:
    if values is None:
        return None
    if sp.issparse(values):
        return sp.csr_array(values)[rows]
    return values.take(rows) if hasattr(values, "take") else values[rows]


def split_test_rows(
    estimator: Any, data: TrainingData, fraction: float
) -> tuple[TrainingData, LabelledData]:
    """Return (training data, test data), split as a fold of `estimator` is.

    So classes keep their proportions, groups and duplicated rows stay on one side, and the counts
    of a count table are divided.
    """
    parameters = estimator.get_params()
    # With its default parameters an estimator makes folds, and so looks for duplicates and counts.
    fold_maker = type(estimator)(
        **{name: parameters[name] for name in _SHARED_PARAMETERS if name in parameters}
    )
    with warnings.catch_warnings(action="ignore"):  # the fit gives them
        inputs = fold_maker._read_fit_inputs(data.X, data.y, data.weights, None, None, data.groups)
    folds = make_shuffled_folds(inputs.data, inputs.fold_groups, fraction, 1, inputs.seed)
    if not folds:
        raise ValueError(
            f"--test {fraction:g} leaves no training rows or no test rows out of {data.n_rows:,}. "
            "Pass another fraction, or a test file."
        )

    def select_rows(indices: np.ndarray) -> TrainingData:
        kept = inputs.kept_row_indices
        rows, inverse = np.unique(indices if kept is None else kept[indices], return_inverse=True)
        weights = _take_rows(data.weights, rows)
        if inputs.data.has_counts:
            weights = np.bincount(inverse, inputs.data.weights[indices])
        return data._replace(
            X=_take_rows(data.X, rows),
            y=_take_rows(data.y, rows),
            weights=weights,
            targets=data.targets.take(rows),
            n_rows=len(rows),
            groups=_take_rows(data.groups, rows),
        )

    train, test = map(select_rows, folds[0])
    return train, LabelledData(test.X, test.y, test.weights)
