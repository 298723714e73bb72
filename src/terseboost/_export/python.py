"""Exporting a model as a Python file that needs only the standard library."""

import math
from collections.abc import Iterable

from .._data.schema import Category, DerivedFeature, Schema
from .._model.lowering import ByCategory, Factor, Identity, Ramp, Step
from .._model.model import Model
from .levels import Levels
from .options import ExportOptions
from .parts import (
    LoweredModel,
    compute_export_cutoff,
    describe_outputs,
    get_python_labels,
    lower_model,
)
from .python_templates import (
    DERIVED_FUNCTIONS,
    DOCSTRING,
    FACTOR_FUNCTIONS,
    POINTS_FUNCTION,
    PREDICT_FUNCTIONS,
)

_FUNCTION_NAMES = {
    Step: "_evaluate_step",
    Ramp: "_evaluate_ramp",
    ByCategory: "_evaluate_category",
    Identity: "_evaluate_identity",
}


def _format_literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return ascii(value)


def _get_category_key(schema: Schema, feature: int, code: int) -> Category | tuple[Category, ...]:
    """Return the value that `feature` has in the exported code for the category `code`."""
    derived = schema.get_derived(feature)
    if derived is None or derived.kind != "cross":
        return schema.categories[feature][code]
    pairs = zip(derived.inputs, derived.values[code], strict=True)
    return tuple(schema.categories[index][input_code] for index, input_code in pairs)


def _format_factor(schema: Schema, factor: Factor) -> str:
    """Return the source of a (function, feature, *arguments) tuple."""
    arguments: Iterable[object] = factor
    if isinstance(factor, ByCategory):
        keys = (_get_category_key(schema, factor.feature, code) for code in factor.codes.tolist())
        value_by_category = dict(zip(keys, factor.values.tolist(), strict=True))
        arguments = [factor.feature, value_by_category, factor.otherwise]
    return f"({_FUNCTION_NAMES[type(factor)]}, {', '.join(map(_format_literal, arguments))})"


def _format_derived(derived: DerivedFeature) -> str:
    """Return the source of a (function, inputs, *arguments) tuple."""
    arguments = f", {derived.part!a}, {derived.utc_offset}" if derived.kind == "calendar" else ""
    return f"(_compute_{derived.kind}, {derived.inputs}{arguments})"


def _map_categories(levels: Levels | None) -> dict[Category, Category] | None:
    if levels is None:
        return None
    categories: dict[Category, Category] = {
        text: levels.values[index] for text, index in levels.index_by_text.items()
    }
    return categories | {value: value for value in levels.values}


def _format_features(schema: Schema, lowered_model: LoweredModel) -> list[str]:
    """Return the lines that define the inputs and the derived features."""
    code_features = {}
    derived_lines = []
    for feature, derived in lowered_model.derived.items():
        if derived.kind == "code":
            code_features[feature] = derived.inputs[0]
        else:
            comment = ascii(schema.get_name(feature))
            derived_lines.append(f"    {feature}: {_format_derived(derived)},  # {comment}")
    missing_values = {
        feature: tuple(numbers)
        for feature, numbers in schema.missing_values.items()
        if feature in lowered_model.inputs
    }
    return [
        "# By column index: the name and, for categories, the category of each spelling.",
        "FEATURES = {",
        *(
            f"    {j}: {(schema.get_name(j), _map_categories(lowered_model.levels.get(j)))!a},"
            for j in lowered_model.inputs
        ),
        "}",
        "# Numbers that mean missing, and the features that copy a column before they are removed.",
        f"MISSING_VALUES = {missing_values}",
        f"CODE_FEATURES = {code_features}",
        "# Computed features: a function, its input features and its other arguments.",
        "DERIVED_FEATURES = {",
        *derived_lines,
        "}",
    ]


def to_python(model: Model, options: ExportOptions) -> str:
    """Return the source of a standalone Python module that predicts as `model` does."""
    link = model.link
    lowered_model = lower_model(model)
    constants = {
        "TASK": model.outputs.task,
        "ONE_TARGET": model.outputs.flat,
        "LABELS": get_python_labels(model.outputs),
        "SCORE_CUTOFF": compute_export_cutoff(model),
        "LINK": link.kind,
        "LINK_SCALE": float(link.scale),
        "LINK_OFFSET": float(link.offset),
        "MINIMUM": float(link.minimum),
        "MAXIMUM": float(link.maximum),
        "N_FEATURES": model.schema.n_inputs,
        "OFFSET_FEATURE": model.offset_feature,
        "INTERCEPT": lowered_model.intercept.tolist(),
    }
    lines = [
        DOCSTRING,
        *(f"# {line}" for line in describe_outputs(model, options.scorecard_classifier)),
        FACTOR_FUNCTIONS + (DERIVED_FUNCTIONS if lowered_model.derived else "") + "\n",
        *(f"{name} = {_format_literal(value)}" for name, value in constants.items()),
        *_format_features(model.schema, lowered_model),
        "# Weights, and the factors that multiply them: a function, its feature and its arguments.",
        "TERMS = [",
    ]
    for weights, factors in lowered_model.product_terms:
        factor_list = ", ".join(_format_factor(model.schema, factor) for factor in factors)
        lines.append(f"    ({weights.tolist()}, [{factor_list}]),")
    lines.append("]")
    source = "\n".join(lines) + "\n" + PREDICT_FUNCTIONS
    if options.scorecard_classifier:
        source += POINTS_FUNCTION
    return source
