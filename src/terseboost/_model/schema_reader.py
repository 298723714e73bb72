"""Reading the "features" and "outputs" records of a model file."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.schema import (
    CalendarPart,
    DerivedFeature,
    DerivedKind,
    Kind,
    Notation,
    Outputs,
    Schema,
    Task,
)
from .json_fields import (
    MAX_TABLE_BITS,
    ModelFileError,
    parse_unique_values,
    read_choice,
    read_field,
    read_integer,
    read_names,
    read_number,
    read_number_list,
    read_optional_list,
    require_valid,
)

_MAX_FEATURES = 2**31 - 1
_MAX_UTC_OFFSET = 86_400  # seconds, exclusive


def parse_schema(record: dict[str, Any], version: int) -> Schema:
    count = read_integer(record, "count", 1, _MAX_FEATURES + 1)
    kinds = {}
    categories = {}
    spellings = {}
    ordered = set()
    redacted = set()
    utc_offsets: dict[int, int | None] = {}
    for special in read_field(record, "special", list):
        feature = read_integer(special, "feature", 0, count)
        require_valid(feature not in kinds, f"feature {feature} is described twice")
        kinds[feature] = read_choice(special, "kind", Kind)
        if kinds[feature] == "date" and "utc_offset" in special:
            is_zoned = special["utc_offset"] is not None
            utc_offsets[feature] = _read_utc_offset(special) if is_zoned else None
        if kinds[feature] == "category":
            values = read_field(special, "categories", list)
            categories[feature] = parse_unique_values(values, "categories", str, int, float, bool)
            if "ordered" in special and read_field(special, "ordered", bool):
                ordered.add(feature)
            if "redacted" in special and read_field(special, "redacted", bool):
                redacted.add(feature)
            if "spellings" in special:
                spellings[feature] = aliases = _read_string_mapping(special, "spellings")
                category_set = set(values)
                is_valid = category_set.isdisjoint(aliases) and category_set.issuperset(
                    aliases.values()
                )
                require_valid(is_valid, '"spellings" must map non-category strings to categories')
    notation = Notation()
    if "notation" in record:
        notation = _parse_notation(read_field(record, "notation", dict))
    if version < 3:  # these versions always read "5%" as 0.05, and the year "50" as 2050
        notation = replace(notation, percent_scale=1, min_year=1969)
    schema = Schema(
        n_features=count,
        names=read_names(record, count),
        kinds=kinds,
        categories=categories,
        spellings=spellings,
        notation=notation,
        ordered=frozenset(ordered),
        utc_offsets=utc_offsets,
        redacted=frozenset(redacted),
    )
    derived = [_parse_derived(item, schema) for item in read_optional_list(record, "derived")]
    schema = schema.replace_derived(derived)
    require_valid(
        len(schema.code_features) == sum(item.kind == "code" for item in derived),
        'an input has two "code" features',
    )
    with_missing = None
    if "gaps" in record:
        with_missing = frozenset(parse_unique_values(read_field(record, "gaps", list), "gaps", int))
        require_valid(
            all(0 <= feature < schema.n_features for feature in with_missing),
            '"gaps" must list features',
        )
    missing_values = _parse_missing_values(read_optional_list(record, "missing_values"), schema)
    return replace(schema, features_with_missing=with_missing, missing_values=missing_values)


def _read_utc_offset(record: Any) -> int:
    return read_integer(record, "utc_offset", 1 - _MAX_UTC_OFFSET, _MAX_UTC_OFFSET)


def _read_distinct_numbers(record: Any) -> tuple[float, ...]:
    return parse_unique_values(read_number_list(record, "values"), "values", float)


def _parse_missing_values(records: list[Any], schema: Schema) -> dict[int, tuple[float, ...]]:
    missing_values = {}
    for record in records:
        feature = read_integer(record, "feature", 0, schema.n_inputs)
        require_valid(
            feature not in schema.categories and feature not in missing_values,
            '"missing_values" must list distinct numeric features',
        )
        missing_values[feature] = _read_distinct_numbers(record)
    return missing_values


def _parse_derived(record: Any, schema: Schema) -> DerivedFeature:
    """Parse one derived feature, given the schema of the inputs."""
    kind = read_choice(record, "kind", DerivedKind)
    inputs = parse_unique_values(read_field(record, "inputs", list), "inputs", int)
    n_inputs = 1 if kind in ("calendar", "code") else 2
    require_valid(
        len(inputs) == n_inputs and all(0 <= feature < schema.n_inputs for feature in inputs),
        f'a "{kind}" feature needs {n_inputs} input column(s)',
    )
    require_valid(
        all((feature in schema.categories) == (kind == "cross") for feature in inputs)
        and (kind != "calendar" or schema.get_kind(inputs[0]) == "date"),
        f'a "{kind}" feature has an input of the wrong kind',
    )
    if kind == "calendar":
        part = read_choice(record, "part", CalendarPart)
        return DerivedFeature(kind, inputs, part=part, utc_offset=_read_utc_offset(record))
    if kind == "code":
        return DerivedFeature(kind, inputs, values=_read_distinct_numbers(record))
    if kind == "cross":
        return DerivedFeature(kind, inputs, values=_read_category_pairs(record, inputs, schema))
    return DerivedFeature(kind, inputs)


def _read_category_pairs(
    record: Any, inputs: tuple[int, ...], schema: Schema
) -> tuple[tuple[int, int], ...]:
    """Return the pairs of categories of a "cross" feature as pairs of codes."""
    left_codes, right_codes = (schema.codes[feature] for feature in inputs)
    pairs = read_field(record, "values", list)
    message = 'the "values" of a "cross" feature must be distinct pairs of its inputs\' categories'
    require_valid(all(type(pair) is list and len(pair) == 2 for pair in pairs), message)
    try:
        code_pairs = tuple((left_codes[left], right_codes[right]) for left, right in pairs)
    except (KeyError, TypeError):
        raise ModelFileError(message) from None
    require_valid(len(set(code_pairs)) == len(code_pairs), message)
    return code_pairs


def _read_string_mapping(record: Any, name: str) -> dict[str, str]:
    mapping: dict[str, str] = read_field(record, name, dict)
    require_valid(set(map(type, mapping.values())) <= {str}, f'"{name}" must contain only strings')
    return mapping


def _parse_notation(record: dict[str, Any]) -> Notation:
    separator, decimal = (read_field(record, n, str, type(None)) for n in ("separator", "decimal"))
    require_valid(separator is None or len(separator) == 1, '"separator" must be one character')
    require_valid(decimal in (None, ".", ","), '"decimal" must be a point or a comma')
    percent_scale = min_year = None
    if record.get("percent_scale") is not None:
        percent_scale = read_field(record, "percent_scale", int)
        require_valid(percent_scale in (1, 100), '"percent_scale" must be 1 or 100')
    if record.get("min_year") is not None:
        min_year = read_integer(record, "min_year", 1, 9901)
    suffixes = read_optional_list(record, "ignored_suffixes")
    return Notation(
        separator=separator,
        decimal=decimal,
        missing=parse_unique_values(read_field(record, "missing", list), "missing", str),
        zero_based=read_field(record, "zero_based", bool),
        headerless_columns=parse_unique_values(
            read_field(record, "headerless_columns", list), "headerless_columns", str
        ),
        ignored_suffixes=parse_unique_values(suffixes, "ignored_suffixes", str),
        percent_scale=percent_scale,
        min_year=min_year,
        date_formats=_read_string_mapping(record, "date_formats"),
        units=_read_string_mapping(record, "units"),
    )


def parse_outputs(record: dict[str, Any]) -> Outputs:
    task = read_choice(record, "task", Task)
    count = read_integer(record, "count", 1, _MAX_FEATURES)
    values = parse_unique_values(
        read_field(record, "labels", list), "labels", str, int, float, bool
    )
    flat = read_field(record, "flat", bool)
    n_labels = {"multiclass": count, "regression": 0}.get(task, 2)
    require_valid(
        len(values) == n_labels, '"labels" do not match the task and its number of outputs'
    )
    is_valid_shape = {"binary": flat and count == 1, "multiclass": flat, "multilabel": not flat}
    require_valid(
        is_valid_shape.get(task, not flat or count == 1), '"count" and "flat" do not match the task'
    )
    dtype_name = read_field(record, "dtype", str)
    dtype_prefixes = "bool", "int", "uint", "float", "str", "object", "datetime64", "timedelta64"
    require_valid(
        dtype_name.startswith(dtype_prefixes) and "," not in dtype_name, '"dtype" is unknown'
    )
    max_label_length = 0
    if dtype_name.startswith("str"):
        max_label_length = max((len(str(value)) for value in values), default=0)
    require_valid(
        32 * max_label_length * len(values) <= MAX_TABLE_BITS, "its labels need over 4 GiB"
    )
    try:
        with np.errstate(over="raise"):
            labels = np.array(values, dtype_name)
    except (TypeError, ValueError, ArithmeticError):
        raise ModelFileError('"labels" do not match their "dtype"') from None
    columns = {
        name: read_field(record, name, str)
        for name in ("exposure", "weight_column")
        if name in record
    }
    return Outputs(
        task=task,
        count=count,
        labels=labels,
        names=read_names(record, 1 if flat else count),
        flat=flat,
        **columns,
        **_parse_binary_fields(record, task),
    )


def _parse_binary_fields(record: dict[str, Any], task: Task) -> dict[str, Any]:
    """Return the optional fields of `Outputs` that only a model of two classes has."""
    fields: dict[str, Any] = {
        name: read_number(record, name)
        for name in ("threshold", "class_weight_shift")
        if name in record
    }
    if "positive_index" in record:
        fields["positive_index"] = read_integer(record, "positive_index", 0, 2)
    require_valid(task == "binary" or not fields, f"the fields {list(fields)} need two classes")
    require_valid(0 <= fields.get("threshold", 0) <= 1, '"threshold" must be from 0 to 1')
    return fields
