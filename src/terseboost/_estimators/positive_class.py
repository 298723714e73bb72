"""The positive class of a binary classifier, its threshold, and the effect of class weights."""

from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._data.columns import Column
from .._data.dataset import Dataset
from .._data.inputs import as_frame
from .._data.schema import Outputs
from .parameters import NONE, check_parameters, make_real_constraint

_PROBABILITY = make_real_constraint(lambda value: 0 <= value <= 1, "from 0 to 1")


def get_ordered_levels(y: Any) -> list[Any]:
    """Return the levels of an ordered categorical `y`, lowest first, or else an empty list."""
    if getattr(getattr(y, "dtype", None), "ordered", False) and hasattr(y.dtype, "categories"):
        return list(y.dtype.categories)  # a pandas or Dask series, or a bare Categorical
    frame = as_frame(y)
    if frame is None:
        series = nw.from_native(y, series_only=True, pass_through=True)
    else:
        series = next(frame.iter_columns())
    if isinstance(series, nw.Series) and (column := Column("y", series)).is_ordered:
        return list(column.get_categories())
    return []


def resolve_positive_class(outputs: Outputs, pos_label: Any, levels: list[Any]) -> Outputs:
    """Set the positive class to `pos_label` or, if it is None, to the higher in `levels`."""
    labels = outputs.labels.tolist()
    if pos_label is None:
        if outputs.task != "binary" or not all(label in levels for label in labels):
            return outputs
        pos_label = max(labels, key=levels.index)
    if outputs.task != "binary":
        raise ValueError(
            f"pos_label={pos_label!r} needs one target with two classes, but the task is "
            f"{outputs.task}. Leave pos_label at None."
        )
    if pos_label not in labels:
        raise ValueError(f"pos_label is {pos_label!r}, but the classes are {labels}.")
    return replace(outputs, positive_index=labels.index(pos_label))


def record_class_weight_shift(outputs: Outputs, data: Dataset) -> Outputs:
    """Set the amount that the class weights of `data` add to the log odds of two classes."""
    if outputs.task != "binary" or data.class_weights is None:
        return replace(outputs, class_weight_shift=0.0)
    local_weights = [data.class_weights[data.y == index].max(initial=0) for index in range(2)]
    class_weights = data.communicator.max(np.array(local_weights))
    if not class_weights.all():  # a class with weight 0 has no odds to restore
        return replace(outputs, class_weight_shift=0.0)
    return replace(outputs, class_weight_shift=float(np.diff(np.log(class_weights))[0]))


def replace_threshold(outputs: Outputs, threshold: float | None) -> Outputs:
    """Validate `threshold`, and set it as the probability from which `predict` is positive."""
    check_parameters({"threshold": threshold}, {"threshold": _PROBABILITY | NONE})
    if outputs.task != "binary":
        raise ValueError(f"A saved threshold needs two classes, but the task is {outputs.task}.")
    return replace(outputs, threshold=None if threshold is None else float(threshold))
