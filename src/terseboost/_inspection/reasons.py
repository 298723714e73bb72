"""Reason codes: the features with the largest Shapley values in each row."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._data.schema import Outputs, Schema
from .._data.table import Table
from .._kernels.model.shapley import find_top_contributions
from .._model.histograms import get_input_values
from .._model.model import Model
from .._threads import Threads
from .condition_formatting import format_value, get_output_names

_SIGNS = {"higher": 1.0, "lower": -1.0}
_BLOCK_ELEMENTS = 1 << 22


class _ReasonArrays(NamedTuple):
    features: np.ndarray  # feature names
    values: np.ndarray  # Shapley values in the requested direction; never negative


class Reasons(_ReasonArrays):
    """Arrays of shape (rows, top), strongest first, with None and 0 where a row has fewer reasons.

    `descriptions` is formatted on first use, which takes longer than finding the reasons.
    """

    _schema: Schema
    _feature_indices: np.ndarray  # -1 where there is no reason
    _feature_values: np.ndarray

    @cached_property
    def descriptions(self) -> np.ndarray:
        """Each reason's feature with the row's value, such as "tenure = 2"."""
        descriptions = np.full(self.features.shape, None, object)
        for feature in set(np.unique(self._feature_indices).tolist()) - {-1}:
            is_cited = self._feature_indices == feature
            values, inverse = np.unique(self._feature_values[is_cited], return_inverse=True)
            texts = [format_feature_value(self._schema, feature, x) for x in values.tolist()]
            descriptions[is_cited] = np.array(texts, object)[inverse]
        return descriptions


class Direction(NamedTuple):
    """The score column and sign to explain. `output=None` means each row's highest score."""

    output: int | None
    sign: float = 1.0


def get_score_names(outputs: Outputs) -> list[str]:
    """Return the names of the score columns, taking a binary score toward the positive class."""
    if outputs.task == "binary":
        return [str(outputs.labels[outputs.positive_index])]
    return get_output_names(outputs)


def resolve_direction(model: Model, toward: Any) -> Direction:
    """Convert `toward` to a Direction. A string matches a class or an output by its `str()`."""
    if toward is None and model.outputs.task == "binary":
        return Direction(output=0, sign=2.0 * model.outputs.positive_index - 1)
    if toward is None:
        return Direction(output=model.explained_output)
    if model.outputs.task in ("binary", "multiclass"):
        return _resolve_class_direction(model, toward)
    names = get_output_names(model.outputs)
    choices = {name: Direction(output=index) for index, name in enumerate(names)}
    if model.outputs.task == "regression":
        for name, sign in _SIGNS.items():
            choices[name] = Direction(output=model.explained_output, sign=sign)
    output = toward
    sign_name = "higher"
    if isinstance(toward, tuple) and len(toward) == 2:
        output, sign_name = toward
    if isinstance(output, int | np.integer) and 0 <= output < len(names):
        output = names[output]
    if str(output) not in choices or sign_name not in _SIGNS:
        raise ValueError(
            f"toward must be one of {', '.join(map(repr, list(choices)[-12:]))}, an output "
            f'index, or a pair such as ({names[0]!r}, "lower"), but it is {toward!r}.'
        )
    direction = choices[str(output)]
    return direction._replace(sign=direction.sign * _SIGNS[sign_name])


def _resolve_class_direction(model: Model, toward: Any) -> Direction:
    labels = list(model.outputs.labels)
    for class_index, label in enumerate(labels):
        if _is_same_label(toward, label):
            if model.outputs.task == "binary":
                return Direction(output=0, sign=2.0 * class_index - 1)
            return Direction(output=class_index)
    class_list = ", ".join(map(str, labels[:10]))
    if len(labels) > 10:
        class_list += ", ..."
    raise ValueError(f"toward must be one of the classes ({class_list}), but it is {toward!r}.")


def _is_same_label(toward: Any, label: Any) -> bool:
    if isinstance(toward, str):
        return str(label) == toward
    return bool(np.all(label == toward))


def find_reasons(
    model: Model,
    table: Table,
    top: int,
    direction: Direction,
    background: Table | None,
    threads: Threads,
) -> Reasons:
    """Return the `top` features of each row by Shapley value in `direction`."""
    if not isinstance(top, int | np.integer) or top < 1:
        raise ValueError(f"top must be an integer of at least 1, but it is {top!r}.")
    shapley = model.get_shapley_explainer(background, threads)
    name_indices = np.zeros((table.n_rows, top), np.intp)  # 0 means no reason
    values = np.zeros((table.n_rows, top))
    if direction.output is None:
        highest_outputs = model.compute_scores(table, threads).argmax(axis=1)
    n_ranks = min(top, len(shapley.features))

    def rank_block(rows: slice, block_values: np.ndarray) -> None:
        n_rows = rows.stop - rows.start
        n_padded_rows = block_values.shape[2]
        if direction.output is None:
            row_outputs = np.resize(highest_outputs[rows], (1, 1, n_padded_rows))
            contributions = np.take_along_axis(block_values, row_outputs, 1)[:, 0]
        else:
            contributions = block_values[:, direction.output] * direction.sign
        top_indices, top_values = np.zeros((2, n_ranks, n_padded_rows))
        find_top_contributions(
            np.ascontiguousarray(contributions), shapley.tolerances, top_indices, top_values
        )
        name_indices[rows, :n_ranks] = top_indices[:, :n_rows].T
        values[rows, :n_ranks] = top_values[:, :n_rows].T

    shapley.compute_by_block(table, threads, rank_block)
    names = np.array([None, *map(model.schema.get_name, shapley.features.tolist())], object)
    reasons = Reasons(features=names.take(name_indices), values=values)
    reasons._schema = model.schema
    reasons._feature_indices = np.append(-1, shapley.features).take(name_indices)
    reasons._feature_values = _gather_feature_values(table, shapley.features, name_indices - 1)
    return reasons


def _gather_feature_values(table: Table, features: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return each row's value of `features[indices]`, which is arbitrary where an index is -1."""
    values = np.zeros(indices.shape)
    if not len(features):
        return values
    block_size = max(1, _BLOCK_ELEMENTS // len(features))
    for start in range(0, table.n_rows, block_size):
        rows = np.arange(start, min(start + block_size, table.n_rows))
        block_values = get_input_values(table.take(rows), features.tolist())[0]
        values[rows] = np.take_along_axis(block_values.T, indices[rows], axis=1)
    return values


def format_short_value(schema: Schema, feature: int, value: float) -> str:
    """Format a data value to six significant digits, or to an integer from 1e5 up."""
    if schema.get_kind(feature) != "date" and np.isfinite(value):
        value = round(value, 0) if abs(value) >= 1e5 else float(f"{value:.6g}")
    return format_value(schema, feature, value)


def format_feature_value(schema: Schema, feature: int, value: float) -> str:
    """Format a feature's name and value, such as "age = 42" or "age is missing"."""
    name = schema.get_name(feature)
    kind = schema.get_kind(feature)
    if np.isnan(value):  # a category that training did not have is also encoded as NaN
        return f"{name} is missing or unseen" if kind == "category" else f"{name} is missing"
    if kind == "boolean":
        return f"{name} is {'true' if value else 'false'}"
    return f"{name} = {format_short_value(schema, feature, value)}"
