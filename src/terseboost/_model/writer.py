"""Writing a model file (see docs/model-format.md)."""

import json
import math
from typing import Any

import numpy as np

from .._data.schema import DerivedFeature, Notation, Outputs, Schema
from .._files import PathLike, open_atomic
from .model import Model
from .redaction import redact_unread_columns
from .statistics_file import serialize_statistics
from .terms import LINEAR_KINDS, Condition, Term

FORMAT = "terseboost-model"
VERSION = 3
_OPTIONAL_OUTPUT_FIELDS = (
    "exposure",
    "weight_column",
    "positive_index",
    "threshold",
    "class_weight_shift",
)


def write_model(
    path: PathLike, model: Model, estimator: dict[str, Any], redact: bool = True
) -> None:
    """Write the model as JSON, with one field or term per line so that diffs are readable.

    If `redact`, the file holds no value of a column that the model does not read.
    """
    if redact:
        model = redact_unread_columns(model)
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "features": _serialize_schema(model.schema),
        "outputs": _serialize_outputs(model.outputs),
        "link": {
            name: value
            for name, value in model.link._asdict().items()
            if value not in (-math.inf, math.inf)
        },
        "intercept": model.intercept.tolist(),
        **_serialize_optional_fields(model),
        "estimator": estimator,
    }
    with open_atomic(path) as file:
        file.write("{\n")
        file.writelines(f'"{name}":{_to_json(value)},\n' for name, value in fields.items())
        file.write('"terms":[\n')
        file.write(
            ",\n".join(_to_json(_serialize_term(term, model.schema)) for term in model.terms)
        )
        file.write("\n]}\n")


def _to_json(value: Any) -> str:
    return json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def _serialize_optional_fields(model: Model) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if model.offset_feature is not None:
        fields["offset"] = {"feature": model.offset_feature}
        if model.offset_reference is not None:
            fields["offset"]["reference"] = model.offset_reference._asdict()
    if model.baseline_hazard is not None:
        arrays = model.baseline_hazard._asdict()
        fields["baseline_hazard"] = {name: values.tolist() for name, values in arrays.items()}
    if model.edits:
        fields["edits"] = model.edits
    if model.statistics is not None:
        fields["statistics"] = serialize_statistics(model.statistics)
    return fields


def _serialize_derived(derived: DerivedFeature, schema: Schema) -> dict[str, Any]:
    record: dict[str, Any] = {"kind": derived.kind, "inputs": list(map(int, derived.inputs))}
    if derived.kind == "calendar":
        record |= {"part": derived.part, "utc_offset": int(derived.utc_offset)}
    elif derived.kind == "code":
        record["values"] = derived.values
    elif derived.kind == "cross":
        left, right = (schema.categories[feature] for feature in derived.inputs)
        record["values"] = [(left[i], right[j]) for i, j in derived.values]
    return record


def _serialize_schema(schema: Schema) -> dict[str, Any]:
    special = []
    for feature, kind in sorted(schema.input_schema.kinds.items()):
        entry: dict[str, Any] = {"feature": feature, "kind": kind}
        if kind == "category":
            entry["categories"] = schema.categories[feature]
        if feature in schema.ordered:
            entry["ordered"] = True
        if feature in schema.spellings:
            entry["spellings"] = schema.spellings[feature]
        if feature in schema.redacted:
            entry["redacted"] = True
        if feature in schema.utc_offsets:
            entry["utc_offset"] = schema.utc_offsets[feature]
        special.append(entry)
    record: dict[str, Any] = {"count": schema.n_inputs, "names": schema.names, "special": special}
    if schema.missing_values:
        record["missing_values"] = [
            {"feature": feature, "values": values}
            for feature, values in sorted(schema.missing_values.items())
        ]
    if schema.derived:
        record["derived"] = [_serialize_derived(derived, schema) for derived in schema.derived]
    if schema.features_with_missing is not None:
        record["gaps"] = sorted(schema.features_with_missing)
    if schema.notation != Notation():
        record["notation"] = vars(schema.notation)
    return record


def _serialize_outputs(outputs: Outputs) -> dict[str, Any]:
    labels = outputs.labels
    values = labels.astype(np.int64).tolist() if labels.dtype.kind in "Mm" else labels.tolist()
    if not all(isinstance(label, str | int | float) for label in values):
        raise TypeError(f"Labels such as {values[0]!r} cannot be saved. Use str or numeric labels.")
    return {
        "task": outputs.task,
        "count": outputs.count,
        "names": outputs.names,
        "flat": outputs.flat,
        "labels": values,
        "dtype": "str" if labels.dtype.kind in "UT" else labels.dtype.name,
    } | {
        name: getattr(outputs, name)
        for name in _OPTIONAL_OUTPUT_FIELDS
        if getattr(outputs, name) != getattr(Outputs, name)  # the class attribute is the default
    }


def _serialize_condition(condition: Condition, schema: Schema) -> dict[str, Any]:
    feature, threshold, missing, codes, negated, ramp_end = condition
    if codes is not None:
        categories = schema.categories[feature]
        return {
            "feature": feature,
            "not_in" if negated else "in": [categories[code] for code in codes.tolist()],
        }
    if ramp_end is not None:
        return {
            "feature": feature,
            "falls" if negated else "rises": [threshold, ramp_end],
            "missing": 1 - float(missing) if negated else float(missing),
        }
    json_threshold = threshold if math.isfinite(threshold) else str(threshold)
    return {
        "feature": feature,
        "below" if negated else "at_least": json_threshold,
        "missing": bool(missing != negated),
    }


def _serialize_term(term: Term, schema: Schema) -> dict[str, Any]:
    conditions = [_serialize_condition(condition, schema) for condition in term.conditions]
    fields: dict[str, Any] = {"kind": term.kind}
    if term.kind in LINEAR_KINDS:
        fields["feature"] = conditions[0]["feature"]
        if term.kind == "linear":
            fields["weights"] = term.weights[0].tolist()
        else:
            fields |= {"in": conditions[0]["in"], "weights": term.weights[:-1].tolist()}
        fields["otherwise"] = term.weights[-1].tolist()
    elif term.kind == "factor":
        fields["features"] = [condition["feature"] for condition in conditions]
        fields["profiles"] = [profile.tolist() for profile in term.profiles]
        fields["weights"] = term.weights[0].tolist()
    elif term.kind == "tree":
        fields |= {"conditions": conditions, "children": term.children}
        fields["weights"] = term.weights.tolist()
    else:
        fields |= {"conditions": conditions, "weights": term.weights[0].tolist()}
    fields |= {"coverage": term.coverage, "importance": term.importance}
    if term.reference is None:
        return fields
    return fields | {"reference": term.reference._asdict()}
