"""Validates and encodes y, sample weights, class weights and groups."""

import warnings
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._communicator import Communicator
from .columns import Column, are_str_or_int, is_missing
from .inputs import as_array, as_frame
from .partitioning import Partitioning
from .schema import Outputs
from .table import is_sparse

_MAX_FRACTIONAL_LABELS = 1 << 16


class Target:
    """The user's y: `values` of shape (n_rows,) or (n_rows, n_outputs), and a `missing` mask."""

    def __init__(
        self, y: Any, n_rows: int, name: str = "y", partitioning: Partitioning | None = None
    ) -> None:
        if y is None:
            raise ValueError(
                f"This estimator requires {name} to be passed, but the target y is None."
            )
        self.name = name
        self.partitioning = partitioning or Partitioning.from_row_count(n_rows)
        self._kept_rows: np.ndarray | None = None
        self.values, self.names = _extract_values_and_names(y)
        shape = self.values.shape
        if len(shape) not in (1, 2) or shape[0] != n_rows or 0 in shape[1:]:
            raise ValueError(
                f"{name} has shape {shape}, but X has {n_rows} rows. "
                "Give one value, or one row of values, for each."
            )
        if self.values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported in {name}.")
        if self.values.dtype != object:
            self.missing = self.values != self.values
        elif are_str_or_int(flat := self.values.ravel().tolist()):
            self.missing = np.zeros(shape, bool)
        else:
            self.missing = np.fromiter(map(is_missing, flat), bool).reshape(shape)

    def flatten_single_column(self) -> None:
        if self.values.ndim == 2 and self.values.shape[1] == 1:
            from sklearn.exceptions import DataConversionWarning  # a slow import

            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
            self.values = self.values[:, 0]
            self.missing = self.missing[:, 0]

    def select_rows(self, rows: np.ndarray | None) -> None:
        """Select `rows` (None for all), then check for missing targets.

        A single target must have no missing value, and no column of y may be entirely missing.
        """
        if rows is not None:
            self._kept_rows = rows
            self.values = self.values[rows]
            self.missing = self.missing[rows]
        if not self.has_several_columns:
            if self.missing.any():
                raise ValueError(
                    f"{self.name} is missing (NaN) in row {self.find_first_row(self.missing)}, "
                    "counting from 0. Drop the rows without a target, or fill them in."
                )
        elif self.name == "y":
            non_missing_counts = self.partitioning.communicator.sum((~self.missing).sum(axis=0))
            if not non_missing_counts.all():
                column = int(non_missing_counts.argmin())
                name = repr(self.names[column]) if self.names else column
                raise ValueError(f"Column {name} of y is missing in every row. Drop it.")

    @property
    def has_several_columns(self) -> bool:
        return self.values.shape[1:] > (1,)

    def find_first_row(self, mask: np.ndarray) -> int:
        """Return the index, in the user's input, of the first row where `mask` is true."""
        row = np.nonzero(mask)[0][0]
        return int(
            self.partitioning.to_global_indices(
                row if self._kept_rows is None else self._kept_rows[row]
            )
        )


def _extract_values_and_names(y: Any) -> tuple[np.ndarray, tuple[str, ...] | None]:
    if is_sparse(y):
        return y.toarray(), None
    frame = as_frame(y)
    if frame is not None:
        columns = [_extract_series_values(series) for series in frame.iter_columns()]
        is_homogeneous = len({column.dtype.kind in "biuf" for column in columns}) == 1
        names = (
            tuple(frame.columns) if all(isinstance(name, str) for name in frame.columns) else None
        )
        return np.stack(columns, axis=1, dtype=None if is_homogeneous else object), names
    series = nw.from_native(y, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        has_name = isinstance(series.name, str) and series.name
        return _extract_series_values(series), (series.name,) if has_name else None
    return as_array(y), None


def _extract_series_values(series: Any) -> np.ndarray:
    if isinstance(series.dtype, nw.Categorical | nw.Enum):
        return as_array(series.to_list())
    return series.to_numpy()


def _find_distinct_labels(values: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the sorted distinct labels. Raise ValueError if they are not valid class labels."""
    if values.dtype != object:
        labels = np.unique(values)
    else:
        distinct = set(values.tolist())
        if len({isinstance(label, str) for label in distinct}) > 1:
            raise ValueError("The labels in y mix text and numbers. Convert them to one type.")
        labels = np.array(sorted(distinct), object)
        if labels.size and not isinstance(labels[0], str):
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError("y contains infinity, which is not a label. Drop or fix those rows.")
        if (labels % 1).any() and len(labels) > max(2, min(n_rows / 10, _MAX_FRACTIONAL_LABELS)):
            raise ValueError(
                f"Unknown label type: y looks continuous, with {len(labels)} distinct values in "
                f"{n_rows} rows. Use a regressor or, if they are classes, pass them as text."
            )
    return labels


def infer_classification_outputs(target: Target) -> Outputs:
    """Return the task and the labels of a classification target."""
    communicator = target.partitioning.communicator
    present = target.values[~target.missing]
    n_rows = communicator.sum(len(present))

    def merge_labels(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if not (len(left) and len(right)):
            return max(left, right, key=len)
        is_homogeneous = (left.dtype.kind in "biuf") == (right.dtype.kind in "biuf")
        return _find_distinct_labels(
            np.concatenate([left, right], dtype=None if is_homogeneous else object), n_rows
        )

    labels = communicator.combine(_find_distinct_labels(present, n_rows), merge_labels)
    if target.values.ndim == 1:
        if len(labels) < 2:
            raise ValueError(
                f"y has only one class, {labels.tolist()[0]!r}, among the rows with a positive "
                "weight. Add rows of another class."
            )
        if len(labels) == 2:
            return Outputs(task="binary", count=1, labels=labels, names=target.names)
        return Outputs(task="multiclass", count=len(labels), labels=labels, names=target.names)
    if len(labels) != 2:
        raise ValueError(
            f"y has several columns, so it must hold two values such as 0 and 1, but it has "
            f"{len(labels)}: {labels[:5].tolist()}. For several multiclass targets, fit a model "
            "for each, as scikit-learn's MultiOutputClassifier does."
        )
    return Outputs(
        task="multilabel",
        count=target.values.shape[1],
        labels=labels,
        names=target.names,
        flat=False,
    )


def infer_regression_outputs(target: Target) -> Outputs:
    """Return the outputs of a regression target."""
    flat = target.values.ndim == 1
    return Outputs(
        task="regression",
        count=1 if flat else target.values.shape[1],
        labels=np.zeros(0),
        names=target.names,
        flat=flat,
    )


def align_target(target: Target, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """Return the target's values and missing mask, in the shape and column order of `outputs`."""
    values = target.values
    missing = target.missing
    expected_shape = (len(values),) if outputs.flat else (len(values), outputs.count)
    if values.shape != expected_shape and (target.has_several_columns or expected_shape[1:] > (1,)):
        raise ValueError(
            f"{target.name} has shape {values.shape} but {expected_shape} is expected."
        )
    if target.has_several_columns and target.names and outputs.names:
        if set(target.names) != set(outputs.names):
            raise ValueError(f"{target.name} must have the columns {list(outputs.names)}.")
        order = [target.names.index(name) for name in outputs.names]
        values = values[:, order]
        missing = missing[:, order]
    return values.reshape(expected_shape), missing.reshape(expected_shape)


def encode_values(target: Target, outputs: Outputs) -> np.ndarray:
    """Return regression targets as float64 (n_rows, n_outputs), with NaN where missing."""
    values, missing = align_target(target, outputs)
    try:
        numbers = np.where(missing, np.nan, values).astype(np.float64).reshape(-1, outputs.count)
    except (TypeError, ValueError):
        raise ValueError(
            f"{target.name} holds values that are not numbers, such as "
            f"{values[~missing].tolist()[0]!r}. Convert them, or use a classifier."
        ) from None
    if (too_large := np.abs(numbers) > 1e150).any():
        row = target.find_first_row(too_large)
        raise ValueError(f"{target.name} is infinite or too large in row {row}. Drop or fix it.")
    return numbers


def encode_classes(target: Target, outputs: Outputs) -> np.ndarray:
    """Return each row's class index or, if multilabel, int8 ±1 with 0 where missing."""
    values, missing = align_target(target, outputs)
    present = values[~missing]
    index_by_label = {label: index for index, label in enumerate(outputs.labels.tolist())}
    if present.dtype == object:
        classes = np.array([index_by_label.get(label, -1) for label in present.tolist()], np.intp)
    else:
        distinct = np.unique(present)
        class_indices = np.array(
            [index_by_label.get(label, -1) for label in distinct.tolist()], np.intp
        )
        classes = class_indices[np.searchsorted(distinct, present)]
    if (classes < 0).any():
        raise ValueError(
            f"{target.name} has the label {present[classes < 0].tolist()[0]!r}, which is not among "
            "the fitted classes. Drop those rows, or refit on data that has the label."
        )
    if outputs.task != "multilabel":
        return classes
    signs = np.zeros(values.shape, np.int8)
    signs[~missing] = 2 * classes - 1
    return signs


def to_label_signs(encoded: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return int8 (n_rows, n_outputs): +1 if positive, -1 if negative, 0 if missing."""
    if encoded.ndim == 2:
        return encoded
    columns = np.arange(n_outputs) if n_outputs > 1 else np.ones(1, int)
    return 2 * (encoded[:, None] == columns).astype(np.int8) - 1


def read_sample_weight(
    sample_weight: Any, n_rows: int, partitioning: Partitioning, name: str = "sample_weight"
) -> np.ndarray:
    """Validate `sample_weight` and scale it so that the positive weights average at least 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(sample_weight, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers, one for each row.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}, but X has {n_rows} rows.")
    invalid_rows = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if invalid_rows.size:
        row = invalid_rows[0]
        raise ValueError(
            f"{name} is {weights[row]} in row {partitioning.to_global_indices(row)}. "
            "Weights must be finite and not negative; 0 drops a row."
        )
    if not (max_weight := partitioning.communicator.max(weights.max(initial=0))):
        raise ValueError(f"{name} is zero for all rows. At least one must be positive.")
    # Rescaling keeps the sums finite, and maps equal small weights to exactly 1.
    if not 1 <= max_weight <= 1e100:
        weights /= max_weight
    total, count = partitioning.communicator.sum_each(
        weights[weights > 0].sum(), np.count_nonzero(weights)
    )
    return weights / min(1.0, total / count)


def read_groups(
    groups: Any, n_rows: int, kept_rows: np.ndarray | None, partitioning: Partitioning
) -> np.ndarray:
    """Return a hash of the group of each of `kept_rows`, consistent across workers."""
    values, _ = _extract_values_and_names(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups has shape {values.shape}, but X has {n_rows} rows. Give one value for each."
        )
    target = Target(values.reshape(n_rows), n_rows, "groups", partitioning)
    rows = np.arange(n_rows) if kept_rows is None else kept_rows
    if (missing_rows := rows[target.missing[rows]]).size:
        raise ValueError(
            f"groups is missing in row {partitioning.to_global_indices(missing_rows[0])}, "
            "counting from 0. "
            "Assign a unique group to each such row, or drop it."
        )
    hashes = Column("groups", target.values[rows]).hash_values()
    hash_extrema = [int(hashes.min()), int(hashes.max())] if len(hashes) else []
    if len(set(partitioning.communicator.sum(hash_extrema))) < 2:
        raise ValueError("groups has one value, so no group can be held out. Pass two or more.")
    return hashes


def compute_class_weights(
    class_weight: Any,
    encoded: np.ndarray,
    weights: np.ndarray,
    outputs: Outputs,
    communicator: Communicator,
) -> np.ndarray:
    """Return the multiplier that `class_weight` gives each row or, if multilabel, each label.

    If multilabel, a dictionary or "balanced" applies to the two values of each column.
    """
    is_multilabel = encoded.ndim == 2
    classes = (encoded > 0).view(np.int8) if is_multilabel else encoded
    if class_weight == "balanced":
        if not is_multilabel:
            totals = communicator.sum(np.bincount(classes, weights, len(outputs.labels)))
            return totals.sum() / (np.count_nonzero(totals) * totals[classes])
        negative_weight, positive_weight = communicator.sum_each(
            weights @ (encoded < 0), weights @ (encoded > 0)
        )
        label_weight = np.where(encoded > 0, positive_weight, negative_weight)
        return np.divide(
            negative_weight + positive_weight,
            2 * label_weight,
            out=np.ones(label_weight.shape),
            where=label_weight > 0,
        )
    labels = outputs.labels.tolist()
    class_weights = np.ones(len(labels))
    assert isinstance(class_weight, Mapping)
    unknown_labels = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so extra keys are an error only if some label has no key.
    if unknown_labels and any(label not in class_weight for label in labels):
        raise ValueError(
            f"class_weight has the key {unknown_labels[0]!r}, but the labels are {labels}."
        )
    for index, label in enumerate(labels):
        weight = class_weight.get(label, 1.0)
        if not (isinstance(weight, int | float | np.number) and 0 <= weight < np.inf):
            raise ValueError(
                f"class_weight[{label!r}] is {weight!r}. It must be a number, 0 or more."
            )
        class_weights[index] = weight
    if not class_weights.any():
        raise ValueError("class_weight is zero for all classes. At least one must be positive.")
    return class_weights[classes]
