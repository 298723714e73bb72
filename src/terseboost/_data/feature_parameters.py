"""Validates the parameters that list numbers by feature: `bin_edges` and `special_values`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .columns import Column
from .inputs import find_features
from .schema import Schema

_MAX_VALUES_PER_FEATURE = 250  # bin indices must fit in a byte


def parse_bin_edges(bin_edges: Any, schema: Schema) -> dict[int, np.ndarray]:
    """Return the sorted edges of each feature that `bin_edges` lists. Times become seconds."""
    return dict(_iter_numbers(bin_edges, schema, "bin_edges", ("number", "date", "duration")))


def parse_special_values(special_values: Any, schema: Schema) -> dict[int, tuple[float, ...]]:
    """Return the sorted codes of each feature that has some in `special_values`."""
    items = _iter_numbers(special_values, schema, "special_values", ("number",))
    return {feature: tuple(codes.tolist()) for feature, codes in items if len(codes)}


def convert_to_numbers(values: np.ndarray, feature: int, schema: Schema) -> np.ndarray:
    """Convert an object array of values of `feature` to floats. Times become seconds."""
    kind = schema.get_kind(feature)
    if kind == "date":
        values = np.array([np.datetime64(v) if isinstance(v, str) else v for v in values], "O")
    if all(isinstance(value, int | float) for value in values):
        kind = "number"
    return Column(schema.get_name(feature), values).as_numbers(kind)


def _iter_numbers(
    parameter: Any, schema: Schema, parameter_name: str, kinds: tuple[str, ...]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (feature, its sorted distinct numbers). Each feature must have one of `kinds`."""
    if parameter is None:
        return
    if not hasattr(parameter, "items"):
        raise ValueError(
            f"{parameter_name} must be a dictionary from column to numbers, such as "
            f"{{'age': [25, 60]}}, but it is {parameter!r}."
        )
    listed_features = set()
    for key, values in parameter.items():
        [feature] = find_features([key], schema.names, schema.n_inputs, parameter_name)
        if feature in listed_features:
            raise ValueError(f"{parameter_name} lists column {schema.get_name(feature)!r} twice.")
        listed_features.add(feature)
        if schema.get_kind(feature) not in kinds:
            raise ValueError(
                f"{parameter_name} lists {key!r}, whose kind is {schema.get_kind(feature)!r}. "
                f"It applies only to these kinds: {', '.join(kinds)}."
            )
        is_list = np.iterable(values) and not isinstance(values, str)
        items = np.fromiter(values if is_list else [values], object)
        message = (
            f"{parameter_name}[{key!r}] must list at most {_MAX_VALUES_PER_FEATURE} finite values "
            f"of the column's type, but it is {values!r}."
        )
        try:
            numbers = np.unique(convert_to_numbers(items, feature, schema))
        except (TypeError, ValueError, OverflowError):
            raise ValueError(message) from None
        if parameter_name == "bin_edges":
            numbers = numbers[~np.isinf(numbers)]  # as in `pandas.cut`, outer edges may be infinite
        if len(numbers) > _MAX_VALUES_PER_FEATURE or not np.isfinite(numbers).all():
            raise ValueError(message)
        yield feature, numbers
