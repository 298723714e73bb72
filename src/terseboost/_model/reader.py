"""Reading a model file. Kernels do not check bounds, so everything they rely on is checked here."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._data.schema import Outputs, Schema
from .._files import PathLike
from .json_fields import (
    MAX_TABLE_BITS,
    ModelFileError,
    parse_numbers,
    read_choice,
    read_field,
    read_integer,
    read_number,
    read_number_list,
    read_optional_list,
    require_valid,
)
from .link import Link, LinkKind
from .model import Model
from .schema_reader import parse_outputs, parse_schema
from .statistics_file import parse_statistics
from .survival import BaselineHazard
from .terms import LINEAR_KINDS, Condition, Reference, Term, TermKind
from .writer import FORMAT, VERSION

_MAX_FILE_BYTES = 2 << 30
_MAX_CONDITIONS = 10_000  # in a term


def read_model(path: PathLike) -> tuple[Model, dict[str, Any]]:
    """Return the model and the estimator's saved state."""
    size = Path(path).stat().st_size  # 0 for a pipe
    with Path(path).open("rb") as file:
        text = file.read(size or _MAX_FILE_BYTES + 1) if size <= _MAX_FILE_BYTES else b""
    try:
        require_valid(max(size, len(text)) <= _MAX_FILE_BYTES, "it is larger than 2 GiB")
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ModelFileError(f"it is truncated or is not JSON ({error})") from None
        is_model = isinstance(document, dict) and document.get("format") == FORMAT
        require_valid(is_model, f'it lacks "format": "{FORMAT}"')
        version = read_field(document, "version", int)
        require_valid(
            1 <= version <= VERSION, f"its format version is {version}; upgrade terseboost"
        )
        return _parse_model(document), read_field(document, "estimator", dict)
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {path} as a terseboost model: {error}.") from None


def _parse_model(document: dict[str, Any]) -> Model:
    schema = parse_schema(read_field(document, "features", dict), document["version"])
    outputs = parse_outputs(read_field(document, "outputs", dict))
    intercept = parse_numbers(document.get("intercept"), outputs.count, "intercept")
    terms = tuple(
        _parse_term(term, schema, outputs.count) for term in read_field(document, "terms", list)
    )
    table_bits = sum(
        len(schema.categories.get(condition.feature, ()))
        * (64 * outputs.count if term.kind == "lookup" else 1)
        for term in terms
        for condition in term.conditions
    )
    require_valid(table_bits <= MAX_TABLE_BITS, "its terms on categories need over 4 GiB")
    edits = read_optional_list(document, "edits")
    require_valid(set(map(type, edits)) <= {str}, '"edits" must contain only strings')
    model = Model(
        schema=schema,
        outputs=outputs,
        intercept=np.array(intercept),
        terms=terms,
        link=_parse_link(read_field(document, "link", dict), outputs),
        edits=tuple(edits),
    )
    if "offset" in document:
        model = _add_offset(model, read_field(document, "offset", dict))
    if "baseline_hazard" in document:
        model = _add_baseline_hazard(model, read_field(document, "baseline_hazard", dict))
    if "statistics" in document:
        record = read_field(document, "statistics", dict)
        model = replace(model, statistics=parse_statistics(record, schema, outputs.count))
    return model


def _parse_link(record: dict[str, Any], outputs: Outputs) -> Link:
    bounds = {name: read_number(record, name) for name in ("minimum", "maximum") if name in record}
    link = Link(
        kind=read_choice(record, "kind", LinkKind),
        scale=read_number(record, "scale"),
        offset=read_number(record, "offset"),
        **bounds,
    )
    links_by_task = {
        "regression": ["identity", "log", "quantile"],
        "multiclass": ["softmax", "one_vs_rest"],
    }
    require_valid(
        link.kind in links_by_task.get(outputs.task, ["logistic"]), '"link" does not match the task'
    )
    require_valid(link.kind == "quantile" or not bounds, 'only a quantile "link" has bounds')
    require_valid(link.minimum <= link.maximum, 'the "minimum" of "link" exceeds its "maximum"')
    return link


def _add_offset(model: Model, record: dict[str, Any]) -> Model:
    feature = read_integer(record, "feature", 0, model.schema.n_inputs)
    require_valid(
        model.outputs.count == 1 and model.schema.get_kind(feature) == "number",
        '"offset" needs one output and a numeric feature',
    )
    require_valid(feature not in model.input_features, 'a term reads the feature of "offset"')
    reference = None
    if "reference" in record:
        reference = _parse_reference(record["reference"], (Condition(feature),))
    return replace(model, offset_feature=feature, offset_reference=reference)


def _add_baseline_hazard(model: Model, record: dict[str, Any]) -> Model:
    require_valid(
        model.link.kind == "identity" and model.outputs.count == 1,
        '"baseline_hazard" needs one output and the identity link',
    )
    times = np.array(read_number_list(record, "times"))
    hazard = np.array(
        parse_numbers(record.get("cumulative_hazard"), len(times), "cumulative_hazard")
    )
    require_valid((times[1:] > times[:-1]).all(), '"times" must increase')
    require_valid(
        (hazard >= np.append(0, hazard)[:-1]).all(),
        '"cumulative_hazard" must not be negative or decrease',
    )
    return replace(model, baseline_hazard=BaselineHazard(times, hazard))


def read_condition(record: Any, schema: Schema) -> Condition:
    """Validate a condition's JSON record and convert it to a Condition."""
    feature = read_integer(record, "feature", 0, schema.n_features)
    if feature in schema.categories:
        negated = "in" not in record
        categories = read_field(record, "not_in" if negated else "in", list)
        try:
            codes = list(map(schema.codes[feature].__getitem__, categories))
        except (KeyError, TypeError):
            raise ModelFileError(f"feature {feature} lacks a category that a term lists") from None
        require_valid(len(set(codes)) == len(codes), "a condition lists a category twice")
        return Condition(feature, categories=np.array(codes, np.int32), negated=negated)
    if "rises" in record or "falls" in record:
        return _parse_ramp(record, feature)
    negated = "at_least" not in record
    name = "below" if negated else "at_least"
    if record.get(name) in ("inf", "-inf"):
        threshold = float(record[name])
    else:
        threshold = read_number(record, name)
    return Condition(
        feature,
        threshold=threshold,
        missing=read_field(record, "missing", bool) != negated,
        negated=negated,
    )


def _parse_ramp(record: dict[str, Any], feature: int) -> Condition:
    negated = "rises" not in record
    name = "falls" if negated else "rises"
    start, end = parse_numbers(record[name], 2, name)
    missing = read_number(record, "missing")
    require_valid(start < end, f'"{name}" must hold the lower end first')
    require_valid(0 <= missing <= 1, 'a ramp\'s "missing" must be from 0 to 1')
    return Condition(
        feature,
        threshold=start,
        missing=1 - missing if negated else missing,
        negated=negated,
        ramp_end=end,
    )


def _parse_children(pairs: list[Any], n_nodes: int) -> tuple[tuple[int, int], ...]:
    """Validate a tree's (false child, true child) pairs, in which 0 denotes a leaf."""
    message = '"children" do not form a tree in which parents come first'
    require_valid(n_nodes and len(pairs) == n_nodes, message)
    for node, pair in enumerate(pairs):
        require_valid(type(pair) is list and len(pair) == 2, message)
        require_valid(
            all(type(child) is int and (child == 0 or child > node) for child in pair), message
        )
    child_nodes = sorted(child for pair in pairs for child in pair if child)
    require_valid(child_nodes == list(range(1, n_nodes)), message)
    return tuple((false_child, true_child) for false_child, true_child in pairs)


def _parse_term(record: Any, schema: Schema, n_outputs: int) -> Term:
    kind = read_choice(record, "kind", TermKind)
    weight_rows = read_field(record, "weights", list)
    children: tuple[tuple[int, int], ...] = ()
    profiles: tuple[np.ndarray, ...] = ()
    conditions: tuple[Condition, ...]
    if kind in LINEAR_KINDS:
        feature = read_integer(record, "feature", 0, schema.n_features)
        require_valid(
            (kind == "lookup") == (feature in schema.categories),
            "a term's kind does not match its feature's kind",
        )
        conditions = (read_condition(record, schema) if kind == "lookup" else Condition(feature),)
        require_valid(
            kind == "linear" or len(weight_rows) == len(read_field(record, "in", list)),
            'each category needs "weights"',
        )
        weight_rows = [
            *(weight_rows if kind == "lookup" else [weight_rows]),
            record.get("otherwise"),
        ]
    elif kind == "factor":
        features = read_field(record, "features", list)
        values = read_field(record, "profiles", list)
        are_categorical = all(
            type(feature) is int and feature in schema.categories for feature in features
        )
        require_valid(
            are_categorical and len(set(features)) == len(features) == len(values) == 2,
            "a factor needs two categorical features",
        )
        conditions = tuple(map(Condition, features))
        weight_rows = [weight_rows]
        counts = (len(schema.categories[feature]) for feature in features)
        profiles = tuple(
            np.array(parse_numbers(profile, count, "profiles"))
            for profile, count in zip(values, counts, strict=True)
        )
    else:
        condition_records = read_field(record, "conditions", list)
        require_valid(
            len(condition_records) <= _MAX_CONDITIONS, "a term has over 10,000 conditions"
        )
        conditions = tuple(read_condition(item, schema) for item in condition_records)
        if kind == "tree":
            children = _parse_children(read_field(record, "children", list), len(conditions))
            require_valid(
                len(weight_rows) == len(conditions), 'a tree needs "weights" for each node'
            )
            require_valid(all(c.ramp_end is None for c in conditions), "a tree cannot hold a ramp")
        weight_rows = weight_rows if children else [weight_rows]
    weights = np.array([parse_numbers(row, n_outputs, "weights") for row in weight_rows])
    coverage = read_number(record, "coverage")
    importance = read_number(record, "importance")
    reference = _parse_reference(record["reference"], conditions) if "reference" in record else None
    return Term(
        kind=kind,
        conditions=conditions,
        weights=weights,
        children=children,
        coverage=coverage,
        importance=importance,
        profiles=profiles,
        reference=reference,
    )


def _parse_reference(record: Any, conditions: tuple[Condition, ...]) -> Reference:
    """Parse a term's reference. The number of means is checked on use, after lowering."""
    means = read_field(record, "means", list)
    n_features = len({c.feature for c in conditions})
    importances = parse_numbers(record.get("importances"), n_features, "importances")
    return Reference(tuple(parse_numbers(means, len(means), "means")), tuple(importances))
