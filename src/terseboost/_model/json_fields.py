"""Reading and validating the JSON values of a model file."""

import math
import sys
from typing import Any, get_args

MAX_TABLE_BITS = 2**35  # limits the memory that a small file can make the predictor use


class ModelFileError(ValueError):
    """The file is not a valid model in a supported format version."""


def require_valid(is_valid: Any, message: str) -> None:
    """Raise ModelFileError with `message` unless `is_valid`."""
    if not is_valid:
        raise ModelFileError(message)


def read_field(record: Any, name: str, *types: type) -> Any:
    """Return `record[name]`, whose type must be exactly one of `types`."""
    if type(record) is not dict or type(value := record.get(name, ...)) not in types:
        raise ModelFileError(f'"{name}" is missing or has the wrong type')
    return value


def read_choice(record: Any, name: str, choices: Any) -> Any:
    value = read_field(record, name, str)
    require_valid(value in get_args(choices), f'"{name}" has the unknown value {value[:40]!r}')
    return value


def read_integer(record: Any, name: str, start: int, stop: int) -> int:
    """Return `record[name]`, which must be in `range(start, stop)`."""
    value: int = read_field(record, name, int)
    if not start <= value < stop:
        raise ModelFileError(f'"{name}" is outside {start} to {stop - 1}')
    return value


def parse_numbers(values: Any, count: int, name: str) -> list[float]:
    """Convert a list of exactly `count` finite numbers to floats."""
    has_expected_length = type(values) is list and len(values) == count
    if not (
        has_expected_length
        and all(type(v) in (int, float) and abs(v) <= sys.float_info.max for v in values)
    ):
        raise ModelFileError(f'"{name}" must contain {count} finite number(s)')
    return [float(value) for value in values]


def read_number(record: Any, name: str) -> float:
    return parse_numbers([read_field(record, name, int, float)], 1, name)[0]


def parse_unique_values(values: list[Any], name: str, *types: type) -> tuple[Any, ...]:
    """Return `values` as a tuple. They must be unique, finite and of the given `types`."""
    actual_types = set(map(type, values))
    is_valid = actual_types <= set(types)
    is_valid &= float not in actual_types or all(
        math.isfinite(v) for v in values if type(v) is float
    )
    require_valid(
        is_valid and len(set(values)) == len(values), f'"{name}" has an invalid or duplicate value'
    )
    return tuple(values)


def read_names(record: Any, count: int) -> tuple[str, ...] | None:
    names = read_field(record, "names", list, type(None))
    require_valid(names is None or len(names) == count, f'"names" must contain {count} name(s)')
    if names is None:
        return None
    return parse_unique_values(names, "names", str)


def read_number_list(record: Any, name: str) -> list[float]:
    """Return `record[name]`, which must be a list of finite numbers."""
    values = read_field(record, name, list)
    return parse_numbers(values, len(values), name)


def read_optional_list(record: dict[str, Any], name: str) -> list[Any]:
    """Return the list `record[name]`, or an empty list if it is absent."""
    return read_field(record, name, list) if name in record else []
