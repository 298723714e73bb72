"""Convert an estimator's parameters and fitted attributes to and from JSON values."""

import math
from typing import Any

import numpy as np

from .._model.reader import ModelFileError, read_field, require_valid
from .parameters import ParameterConstraint, make_type_constraint

_MAX_NESTING_DEPTH = 8

NUMBER = make_type_constraint(float, "a number")
NUMERIC_ARRAY = ParameterConstraint(
    lambda value: isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "if",
    "an array of numbers",
)


def make_array_dict_constraint(*names: str, equal_lengths: bool = True) -> ParameterConstraint:
    """Return a constraint for a dictionary of 1-D numeric arrays with exactly these keys."""

    def is_valid(value: Any) -> bool:
        if not isinstance(value, dict) or tuple(value) != names:
            return False
        arrays = value.values()
        if not all(map(NUMERIC_ARRAY.accepts, arrays)):
            return False
        return not equal_lengths or len({*map(len, arrays)}) <= 1

    return ParameterConstraint(is_valid, f"arrays named {', '.join(names)}")


def to_json_value(value: Any) -> Any:
    """Return the JSON form of a value. An object, such as a splitter, becomes None."""
    if isinstance(value, np.ndarray):
        return {
            "array": value.tolist() if value.dtype.kind in "iu" else to_json_value(value.tolist())
        }
    if isinstance(value, np.generic):
        value = value.item()
    if hasattr(value, "items"):  # a mapping or Series; stored as pairs, as JSON keys are strings
        return {"pairs": [[to_json_value(key), to_json_value(item)] for key, item in value.items()]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, str | int | float):
        return value
    if hasattr(value, "tolist") or isinstance(value, list | tuple | range | set):
        return [to_json_value(item) for item in value]
    return None


def from_json_value(value: Any, depth: int = 0) -> Any:
    """Invert `to_json_value`. Raise ModelFileError if `value` is malformed."""
    require_valid(depth <= _MAX_NESTING_DEPTH, "the estimator's record is nested too deeply")
    if isinstance(value, list):
        if set(map(type, value)).isdisjoint([list, dict]):
            return value
        return [from_json_value(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    try:
        if "float" in value:
            return float(read_field(value, "float", str))
        if "array" in value:
            items = np.array(from_json_value(read_field(value, "array", list), depth + 1), object)
            return items if str in set(map(type, items.flat)) else np.array(items.tolist())
        return dict(from_json_value(read_field(value, "pairs", list), depth + 1))
    except (TypeError, ValueError) as error:
        raise ModelFileError(f"the estimator's record is damaged ({error})") from None
