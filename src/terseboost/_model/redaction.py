"""Removing the values of unread columns from a model before it is saved."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TypeVar

from .._data.schema import Schema
from .model import Model

Key = TypeVar("Key")
Value = TypeVar("Value")


def redact_unread_columns(model: Model) -> Model:
    """Return a model that scores identically, and holds no value of a column that it ignores."""
    schema = model.schema
    derived = [
        item._replace(values=()) if item.kind == "cross" and feature not in model.features else item
        for feature, item in enumerate(schema.derived, schema.n_inputs)
    ]
    unread = schema.input_schema.categories.keys() - model.input_features
    unread_names = set(schema.names or ()) - set(map(schema.get_name, model.input_features))
    notation = replace(
        schema.notation,
        date_formats=_drop_keys(schema.notation.date_formats, unread_names),
        units=_drop_keys(schema.notation.units, unread_names),
    )
    redacted_schema = replace(
        schema,
        categories={**schema.categories, **dict.fromkeys(unread, ())},
        spellings=_drop_keys(schema.spellings, unread),
        notation=notation,
        redacted=schema.redacted | unread,
    ).replace_derived(derived)
    statistics = model.statistics
    if statistics is not None:
        statistics = statistics.select_features(model.features | model.input_features)
    edits = tuple(_redact_edit(edit, schema, sorted(unread)) for edit in model.edits)
    return replace(model, schema=redacted_schema, statistics=statistics, edits=edits)


def _drop_keys(mapping: Mapping[Key, Value], keys: Container[Key]) -> dict[Key, Value]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _redact_edit(edit: str, schema: Schema, unread: list[int]) -> str:
    """Replace the term in an edit such as "removed [...]" if it lists an unread category."""
    action, _, term_text = edit.partition("[")
    names = [
        schema.get_name(feature)
        for feature in unread
        if schema.get_name(feature) in term_text
        and any(str(category) in term_text for category in schema.categories[feature])
    ]
    return f"{action}[a term on {' and '.join(names)}]" if names else edit
