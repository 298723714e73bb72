"""The inputs of an ONNX graph, and the derived features computed from them.

A category is encoded as its index in `Levels.values`, and any other value as the number of levels.
"""

from collections.abc import Sequence

import numpy as np

from .._data.schema import DerivedFeature, Schema
from .calendar import CALENDAR_STEPS
from .levels import Levels, build_levels
from .onnx_graph import GraphBuilder
from .parts import LoweredModel

_OPERATORS = {"difference": "Sub", "sum": "Add", "ratio": "Div"}


def add_feature_values(
    graph: GraphBuilder, schema: Schema, lowered_model: LoweredModel, features: list[int]
) -> str:
    """Add the graph's inputs, and return doubles of shape (rows, `features`).

    Without `features` the result has one column, which gives the row count.
    """
    inputs = lowered_model.inputs or [0]
    features = features or [0]
    if schema.input_schema.categories:
        raw = {index: _add_named_input(graph, schema, lowered_model, index) for index in inputs}
    else:
        matrix = graph.add_input("X", 0.0, "rows", schema.n_inputs)
        if not lowered_model.derived and not schema.missing_values:
            return graph.add_node("Gather", matrix, features, axis=1)
        raw = {index: graph.add_node("Gather", matrix, index, axis=1) for index in inputs}
    columns = dict(raw)
    for index in inputs:
        for number in schema.missing_values.get(index, ()):
            is_missing = graph.add_node("Equal", raw[index], float(number))
            columns[index] = graph.add_node("Where", is_missing, np.nan, columns[index])
    for feature, derived in lowered_model.derived.items():
        arguments = [(raw if derived.kind == "code" else columns)[i] for i in derived.inputs]
        columns[feature] = _add_derived(graph, lowered_model, feature, arguments)
    matrices = (graph.add_node("Unsqueeze", columns[feature], [1]) for feature in features)
    return graph.add_node("Concat", *matrices, axis=1)


def _encode_levels(
    graph: GraphBuilder, values: str, keys: np.ndarray, indices: Sequence[int], n_levels: int
) -> str:
    """Map each of `keys` to one of `indices`, and other values to `n_levels`, as doubles."""
    tables = {
        "keys_tensor": keys if len(keys) else np.full(1, "0").astype(keys.dtype),  # never empty
        "values_tensor": list(indices) or [0],
        "default_tensor": [n_levels],
    }
    tensors = {key: graph.make_tensor(table) for key, table in tables.items()}
    return graph.cast(graph.add_node("LabelEncoder", values, domain="ai.onnx.ml", **tensors), 0.0)


def _add_named_input(
    graph: GraphBuilder, schema: Schema, lowered_model: LoweredModel, feature: int
) -> str:
    """Add an input of shape (rows,) for `feature`, and return it as doubles."""
    name = schema.get_name(feature) or f"x{feature}"
    if feature not in schema.categories:
        return graph.add_input(name, 0.0, "rows")
    levels = lowered_model.levels.get(feature) or build_levels(schema, feature, np.zeros(0, int))
    categories = schema.categories[feature]
    indices = list(range(len(levels.values)))
    if levels.kind == "number" or set(map(type, categories)) == {bool}:
        numbers = levels.build_index_by_number()
        keys = np.array(list(numbers), np.float64)
        indices = list(numbers.values())
    elif categories and all(type(c) is int and -(2**63) <= c < 2**63 for c in categories):
        keys = np.array(levels.values, np.int64)
    else:
        keys = np.array(list(levels.index_by_text), object)
        indices = list(levels.index_by_text.values())
    values = graph.add_input(name, keys, "rows")
    return _encode_levels(graph, values, keys, indices, len(levels.values))


def _add_derived(
    graph: GraphBuilder, lowered_model: LoweredModel, feature: int, arguments: list[str]
) -> str:
    """Return the values of the derived `feature`, given those of its inputs."""
    derived = lowered_model.derived[feature]
    if derived.kind in _OPERATORS:
        values = graph.add_node(_OPERATORS[derived.kind], *arguments)
        is_finite = graph.add_node("Less", graph.add_node("Abs", values), np.inf)
        return graph.add_node("Where", is_finite, values, np.nan)
    values = arguments[0]
    if derived.kind == "calendar":
        values = _add_calendar_part(graph, derived, values)
    levels: Levels | None = lowered_model.levels.get(feature)
    if levels is None:
        return values
    keys = levels.codes.tolist()  # a day of the week is its own code
    if derived.kind == "code":
        keys = [derived.values[code] for code in keys]
    elif derived.kind == "cross":
        radix = len(lowered_model.levels[derived.inputs[1]].values) + 1
        keys = [left * radix + right for left, right in lowered_model.list_cross_pairs(feature)]
        values = graph.add_node("Add", graph.add_node("Mul", values, float(radix)), arguments[1])
    return _encode_levels(graph, values, np.array(keys, np.float64), range(len(keys)), len(keys))


def _add_calendar_part(graph: GraphBuilder, derived: DerivedFeature, seconds: str) -> str:
    """Return the part as doubles. NaN propagates, and infinity becomes NaN in the modulo."""

    def divide_floor(value: str, divisor: int) -> str:
        return graph.add_node("Floor", graph.add_node("Div", value, float(divisor)))

    steps, first_value = CALENDAR_STEPS[derived.part]
    value = graph.add_node("Floor", graph.add_node("Add", seconds, float(derived.utc_offset)))
    for multiplier, addend, modulus, divisor in steps:
        value = graph.add_node("Mul", value, float(multiplier))
        value = graph.add_node("Add", value, float(addend))
        if modulus is not None:
            multiple = graph.add_node("Mul", divide_floor(value, modulus), float(modulus))
            value = graph.add_node("Sub", value, multiple)
        value = divide_floor(value, divisor)
    return graph.add_node("Add", value, float(first_value))
