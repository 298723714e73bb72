"""Parsing a user-defined rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.columns import as_category
from .._data.feature_parameters import convert_to_numbers
from .._data.inputs import find_features
from .._data.schema import Schema
from .reader import ModelFileError, read_condition
from .terms import Condition

_CATEGORICAL_OPERATORS = "in", "not_in"
_NUMERIC_OPERATORS = "at_least", "below", "rises", "falls"
_EXAMPLE = '[{"feature": "age", "at_least": 30}, {"feature": "plan", "in": ["gold"]}]'


def read_rule(conditions: Any, schema: Schema) -> tuple[Condition, ...]:
    """Parse a rule's conditions.

    The syntax is that of the model file, but features may be names and thresholds may be dates.
    """
    return tuple(_parse_condition(record, schema) for record in _get_records(conditions))


def add_rule_categories(conditions: Any, schema: Schema) -> Schema:
    """Return `schema` with the categories that a rule lists for redacted features.

    Call it before `read_rule`. Such categories cannot be checked against the training data.
    """
    for record in _get_records(conditions):
        feature = find_rule_feature(record["feature"], schema)
        operand = record.get("in", record.get("not_in"))
        if feature in schema.redacted and operand is not None:
            listed = map(as_category, np.atleast_1d(np.array(operand, object)))
            categories = tuple(dict.fromkeys([*schema.categories[feature], *listed]))
            schema = replace(
                schema,
                categories={**schema.categories, feature: categories},
                ordered=schema.ordered - {feature},
            )
    return schema


def _get_records(conditions: Any) -> Sequence[Mapping[str, Any]]:
    records = [conditions] if isinstance(conditions, Mapping) else conditions
    is_list = isinstance(records, list | tuple) and len(records) > 0
    if not (
        is_list and all(isinstance(record, Mapping) and "feature" in record for record in records)
    ):
        raise ValueError(f"A rule is a list of conditions such as {_EXAMPLE}, not {conditions!r}.")
    return list(records)


def find_rule_feature(key: Any, schema: Schema) -> int:
    """Return the index of the input or derived feature that has the name or index `key`."""
    if isinstance(key, str) and key not in (schema.names or ()):
        for feature, derived in enumerate(schema.derived, schema.n_inputs):
            if derived.kind != "code" and schema.get_name(feature) == key:
                return feature
    return find_features([key], schema.names, schema.n_features, "The rule")[0]


def _parse_condition(record: Mapping[str, Any], schema: Schema) -> Condition:
    """Convert one user-defined condition to model file syntax and validate it."""
    feature = find_rule_feature(record["feature"], schema)
    if not record.keys().isdisjoint(_CATEGORICAL_OPERATORS):
        feature = schema.code_features.get(feature, feature)
    name = schema.get_name(feature)
    is_categorical = feature in schema.categories
    operators = _CATEGORICAL_OPERATORS if is_categorical else _NUMERIC_OPERATORS
    keys = [key for key in record if key != "feature" and (is_categorical or key != "missing")]
    if len(keys) != 1 or keys[0] not in operators:
        raise ValueError(
            f"A condition on {name!r} takes exactly one of {', '.join(operators)}, but it has "
            f"{keys}."
        )
    [operator] = keys
    missing = record.get("missing", False)
    values = np.atleast_1d(np.array(record[operator], object))
    if is_categorical:
        operand: Any = _parse_categories(values, feature, schema)
    else:
        operand = convert_to_numbers(values, feature, schema).tolist()
        if operator in ("rises", "falls"):
            missing = float(missing)
        elif len(operand) == 1:
            operand = str(operand[0]) if np.isinf(operand[0]) else operand[0]
    try:
        return read_condition({"feature": feature, operator: operand, "missing": missing}, schema)
    except ModelFileError as error:
        raise ValueError(f"In the condition on {name!r}, {error}.") from None


def _parse_categories(values: np.ndarray, feature: int, schema: Schema) -> list[Any]:
    """Convert `values` to categories, and raise ValueError if one is not in the schema."""
    categories = [as_category(value) for value in values]
    unknown = [category for category in categories if category not in schema.codes[feature]]
    if unknown:
        examples = ", ".join(map(repr, schema.categories[feature][:10]))
        raise ValueError(
            f"{schema.get_name(feature)!r} has no category {unknown[0]!r}. Its categories include "
            f"{examples}."
        )
    return categories
