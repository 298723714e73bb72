"""Rating tables: a workbook with a base value and a sheet for each effect."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._data.schema import TIME_KINDS
from .._files import PathLike
from .._model.effects_features import EffectFeatures
from .._model.model import Model
from .condition_formatting import (
    choose_slope_unit,
    get_output_names,
    is_multiplicative,
    to_multipliers,
)
from .effect import Effect, get_positive_sign
from .effect_tables import get_effect_header
from .effects import EffectList
from .rating_rule import describe_derived_feature, describe_rating_rule
from .shapes import Axis
from .spreadsheet import Sheet, write_workbook
from .summary import build_introduction

_MAX_SHEET_NAME_LENGTH = 31
_MAX_SHEET_ROWS = 1_048_575  # Excel's limit, less the header
_EVIDENCE_HEADERS = {
    "row_count": "rows",
    "exposure": "exposure",
    "observed": "observed",
    "predicted": "predicted",
    "lower": "90% band, lower",
    "upper": "90% band, upper",
    "weight_of_evidence": "weight of evidence",
}

_Fields = dict[str, Any]  # a row's cells by header


def write_rating_tables(path: PathLike, effects: EffectList) -> None:
    """Write `effects` as a workbook from which every prediction can be recomputed."""
    model = effects.model
    _check_term_features(model)
    sheets = [
        _build_effect_sheet(effect, _make_sheet_name(rank, effect.name))
        for rank, effect in enumerate(effects, 1)
    ]
    rule = [*build_introduction(model, effects), *describe_rating_rule(model)]
    index = [
        {
            "sheet": sheet.name,
            "feature 1": effect.axes[0].name,
            "feature 2": effect.axes[1].name if len(effect.axes) == 2 else None,
            "share of variance": effect.variance_share,
            "information value": effect.information_value,
        }
        for sheet, effect in zip(sheets, effects, strict=True)
    ]
    front_sheets = [
        Sheet("Rule", [{"How to compute a prediction": paragraph} for paragraph in rule]),
        Sheet("Base", list(_iter_base_rows(effects))),
        Sheet("Effects", index),
        Sheet("Features", list(_iter_feature_rows(effects))),
    ]
    if model.baseline_hazard is not None:
        steps = np.column_stack(model.baseline_hazard).tolist()
        rows = [{"time": time, "cumulative hazard": hazard} for time, hazard in steps]
        front_sheets.append(Sheet("Baseline hazard", rows))
    write_workbook(path, [*front_sheets, *sheets])


def _check_term_features(model: Model) -> None:
    features = EffectFeatures(model.schema)
    for term_index, term in enumerate(model.terms):
        if (n_features := len(features.find_term_features(term))) > 2 and term.weights.any():
            raise ValueError(
                f"Rating tables need terms that read at most two features, but term {term_index} "
                f"reads {n_features}. Fit a Terse model with max_effects, or with "
                'interaction_cst="pairwise".'
            )


def _make_sheet_name(rank: int, effect_name: str) -> str:
    """Return a name that Excel accepts. `rank` makes it unique."""
    name = re.sub(r"[^\w ()+×-]|_(?=x[0-9A-Fa-f]{4}_)", " ", f"{rank} {effect_name}")
    return (
        name.encode("utf-16-le")[: 2 * _MAX_SHEET_NAME_LENGTH].decode("utf-16-le", "ignore").strip()
    )


def _to_stated_values(model: Model, effects: np.ndarray) -> np.ndarray:
    return to_multipliers(effects) if is_multiplicative(model) else effects


def _iter_base_rows(effects: EffectList) -> Iterator[_Fields]:
    model = effects.model
    values = _to_stated_values(model, get_positive_sign(model) * effects.base)
    for name, value in zip(_get_stated_outputs(model), values.tolist(), strict=True):
        yield {"output": name, "base value": value}


def _get_stated_outputs(model: Model) -> list[str]:
    outputs = model.outputs
    if outputs.task == "binary":
        return [str(outputs.labels[outputs.positive_index])]
    return get_output_names(outputs)


def _iter_feature_rows(effects: EffectList) -> Iterator[_Fields]:
    schema = effects.model.schema
    features = {index for effect in effects for index in effect.feature_indices}
    features |= {index for feature in features for index in schema.get_inputs(feature)}
    for feature in sorted(features):
        special_values = EffectFeatures(schema).get_feature(feature).special_values
        missing_values = schema.missing_values.get(feature, ())
        spellings = schema.spellings.get(feature, {})
        yield {
            "feature": schema.get_name(feature),
            "kind": schema.get_kind(feature),
            "definition": describe_derived_feature(schema, feature),
            "special values": ", ".join(map(repr, special_values)),
            "numbers that mean missing": ", ".join(
                repr(value) for value in missing_values if value not in special_values
            ),
            "other spellings": "; ".join(f"{a!r} is {b!r}" for a, b in spellings.items()),
        }


def _iter_axis_rows(
    model: Model, axis: Axis, is_sloped: np.ndarray, unit: float
) -> Iterator[tuple[int, _Fields]]:
    """Yield (range index, cells) for each row. Each category has a row of its own."""
    categories = model.schema.categories.get(axis.feature)
    for index, value_range in enumerate(axis.ranges):
        fields: _Fields = {"range": axis.format_label([index]), "kind": value_range.kind}
        if categories is None:
            is_interval = value_range.kind == "interval"
            fields["at least"] = value_range.low if is_interval else None
            fields["below"] = value_range.high if is_interval else None
            fields["equals"] = value_range.low if value_range.kind == "special" else None
            fields["origin"] = value_range.origin if is_sloped[index] else None
            fields["unit"] = unit if is_sloped[index] else None
        elif value_range.kind == "missing":
            fields["range"] = "missing or other"
        else:
            for code in value_range.codes:
                category = categories[code]
                yield index, {"range": str(category), "kind": "category", "equals": category}
            continue
        yield index, fields


def _choose_unit(model: Model, axis: Axis, is_sloped: np.ndarray) -> float:
    """Return the change of the feature that slopes are stated for."""
    firsts, lasts = axis.get_finite_ends()
    widths = (lasts - firsts)[is_sloped & (lasts > firsts)]
    if not len(widths):
        return 86_400.0 if model.schema.get_kind(axis.feature) in TIME_KINDS else 1.0
    return choose_slope_unit(model.schema, axis.feature, float(widths.min()))[0]


def _format_coefficient_header(header: str, powers: Sequence[int]) -> str:
    """Return a header such as "multiplier per t" or "effect per t1^2 t2"."""
    variables = ["t"] if len(powers) == 1 else ["t1", "t2"]
    factors = [
        variable if power == 1 else f"{variable}^{power}"
        for variable, power in zip(variables, powers, strict=True)
        if power
    ]
    return f"{header} per {' '.join(factors)}" if factors else header


def _build_effect_sheet(effect: Effect, name: str) -> Sheet:
    model = effect.model
    coefficients = effect.coefficients
    axis_rows = []
    for position, axis in enumerate(effect.axes):
        # Convert from t per range width to t per unit.
        coefficients = np.moveaxis(coefficients, (2 * position, 2 * position + 1), (-2, -1))
        is_sloped = np.asarray(coefficients[..., 1:].any(axis=(*range(coefficients.ndim - 2), -1)))
        unit = _choose_unit(model, axis, is_sloped)
        ratios = np.where(is_sloped, [unit / r.scale for r in axis.ranges], 0)
        coefficients = coefficients * np.vander(ratios, coefficients.shape[-1], increasing=True)
        coefficients = np.moveaxis(coefficients, (-2, -1), (2 * position, 2 * position + 1))
        axis_rows.append(list(_iter_axis_rows(model, axis, is_sloped, unit)))
    n_rows = math.prod(map(len, axis_rows)) * model.outputs.count
    if n_rows > _MAX_SHEET_ROWS:
        raise ValueError(
            f"The effect of {effect.name} needs {n_rows:,} rows, but a sheet holds "
            f"{_MAX_SHEET_ROWS:,}. Export SQL instead, or fit without this pair."
        )
    n_axes = len(effect.axes)
    shape = [len(axis.ranges) for axis in effect.axes]
    # To (powers..., cells, outputs).
    coefficients = np.moveaxis(coefficients, range(1, 2 * n_axes, 2), range(n_axes))
    values = {
        _format_coefficient_header(get_effect_header(model), powers): _to_stated_values(
            model, coefficients[powers].reshape(-1, model.outputs.count)
        )
        for powers in np.ndindex(coefficients.shape[:n_axes])
        if coefficients[powers].any() or not any(powers)
    }
    evidence = {}
    for key, header in _EVIDENCE_HEADERS.items():
        if (column := effect.columns.get(key)) is not None:
            column = _to_stated_values(model, column) if key in ("lower", "upper") else column
            evidence[header] = np.broadcast_to(column, (len(column), model.outputs.count))
    rows = []
    suffixes = [""] if n_axes == 1 else [" 1", " 2"]
    for output, output_name in enumerate(_get_stated_outputs(model)):
        reported_cells = set()
        for parts in itertools.product(*axis_rows):
            cell = int(np.ravel_multi_index([index for index, _ in parts], shape))
            row = {"output": output_name} if model.outputs.count > 1 else {}
            for suffix, (_, fields) in zip(suffixes, parts, strict=True):
                row |= {header + suffix: value for header, value in fields.items()}
            row |= {header: column.item(cell, output) for header, column in values.items()}
            if cell not in reported_cells:  # categories of equal effect share their evidence
                row |= {header: column.item(cell, output) for header, column in evidence.items()}
            reported_cells.add(cell)
            rows.append(row)
    return Sheet(name, rows)
