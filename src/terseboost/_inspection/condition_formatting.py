"""Formatting of values, conditions and effects with the user's column names and categories."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data.schema import TIME_KINDS, Outputs, Schema
from .._model.lowering import evaluate_condition
from .._model.model import Model
from .._model.terms import Condition
from .layout import format_exact, format_rounded, format_signed

_MIN_VALUE_WITH_SEPARATOR = 10_000  # so that a year is 2015, not 2,015
_MAX_DATE_SECONDS = 1e12  # larger values overflow datetime64[us]
_SECONDS_PER_UNIT = {"year": 31_557_600, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_MAX_UNIT_SLOPE_WIDTH = 500  # the slope of a wider ramp is given per power of ten
_THRESHOLD_TOLERANCE = 1e-6  # relative; digits below it come from floating-point noise
_RAMP_END_TOLERANCE = 5e-4  # relative; a ramp is continuous, so this changes no effect visibly
_GAP_TOLERANCE = 1e-3  # relative to the distance to the next bound


class Domain(NamedTuple):
    """The values that a numeric feature had in training."""

    minimum: float = -np.inf
    maximum: float = np.inf
    is_whole: bool = False


def get_domain(model: Model, feature: int) -> Domain:
    """Return the domain of `feature`; all numbers if the model has no statistics for it."""
    kind = model.schema.get_kind(feature)
    if kind == "boolean":
        return Domain(0.0, 1.0, True)
    value_range = None if model.statistics is None else model.statistics.get_range(feature)
    if value_range is None:
        return Domain()
    minimum, maximum, is_whole = value_range
    return Domain(minimum, maximum, is_whole and kind == "number")


def is_multiplicative(model: Model) -> bool:
    """Return whether effects are stated as multipliers: of the prediction, or of the hazard."""
    return model.link.kind == "log" or model.baseline_hazard is not None


def to_multipliers(effects: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(effects))


def shorten_bound(domain: Domain, value: float, is_ramp_end: bool, gap: float = np.inf) -> float:
    """Round `value` to the fewest digits that keep it apart from a bound at distance `gap`."""
    if not math.isfinite(value) or value == round(value):
        return value
    tolerance = _RAMP_END_TOLERANCE if is_ramp_end else _THRESHOLD_TOLERANCE
    tolerance = min(
        tolerance * min(abs(value), domain.maximum - domain.minimum), _GAP_TOLERANCE * gap
    )
    if domain.is_whole:  # rounding must not move a whole number to the other side
        tolerance = min(tolerance, (value - math.floor(value)) / 2)
    candidates = (float(f"{value:.{digits}e}") for digits in range(17))
    return next(candidate for candidate in candidates if abs(candidate - value) <= tolerance)


def get_output_names(outputs: Outputs) -> list[str]:
    """Return the names of the score columns. A binary task has one: the positive class."""
    if outputs.task in ("binary", "multiclass"):
        return [str(label) for label in outputs.labels[-outputs.count :]]
    return list(outputs.names or (f"y{index}" for index in range(outputs.count)))


def format_value(schema: Schema, feature: int, value: float) -> str:
    """Format an encoded feature value as a category, a date or a number that round-trips."""
    kind = schema.get_kind(feature)
    if np.isnan(value):
        return "missing"
    if kind == "category":
        return repr(schema.categories[feature][int(value)])
    if kind == "date" and abs(value) < _MAX_DATE_SECONDS:
        timestamp = np.datetime64(round(value * 1e6), "us")
        return str(np.datetime_as_string(timestamp, "auto")).replace("T", " ")
    if kind == "duration":
        return _format_duration(value)
    text = format_exact(value)
    if abs(value) < _MIN_VALUE_WITH_SEPARATOR:
        text = text.replace(",", "")
    return text


def _format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit in which it has at most two decimals."""
    for unit in "day", "hour", "minute":
        count = seconds / _SECONDS_PER_UNIT[unit]
        if 1 <= abs(count) < np.inf and count == round(count, 2):
            return f"{format_exact(count)} {unit}{'' if count == 1 else 's'}"
    return f"{format_exact(seconds)} s"


def format_weight(model: Model, weight: float, digits: int = 4) -> str:
    """Format a weight as a signed addend or, under a log link, as a multiplier."""
    if not is_multiplicative(model):
        return format_signed(weight, digits)
    if weight:  # a multiplier near 1 needs more digits to differ from 1
        digits += max(0, min(8, -math.floor(math.log10(abs(weight))) - 2))
    return f"×{format_rounded(float(to_multipliers(np.array(weight))), digits)}"


def format_effect(model: Model, weights: np.ndarray, max_outputs: int | None = 3) -> str:
    """Format the `max_outputs` weights of largest magnitude, with their output names."""
    if len(weights) == 1:
        return format_weight(model, weights[0])
    names = get_output_names(model.outputs)
    order = [index for index in np.argsort(-np.abs(weights), kind="stable") if weights[index]]
    parts = [
        f"{names[index]}: {format_weight(model, weights[index], 3)}"
        for index in order[:max_outputs]
    ]
    if len(order) > len(parts):
        parts.append("...")
    return ", ".join(parts) or format_weight(model, 0)


def choose_slope_unit(schema: Schema, feature: int, width: float) -> tuple[float, str]:
    """Return the (size, name) of a unit of `feature` that suits a slope across `width`."""
    if schema.get_kind(feature) in TIME_KINDS:
        units = (unit for unit, seconds in _SECONDS_PER_UNIT.items() if 2 * seconds <= width)
        unit = next(units, "second")
        return _SECONDS_PER_UNIT[unit], unit
    if 1 <= width <= _MAX_UNIT_SLOPE_WIDTH or not 0 < width < np.inf:
        return 1.0, "unit"
    step = float(f"1e{math.floor(math.log10(width))}")
    return step, format_exact(step)


def format_slope(model: Model, feature: int, score_change: float, width: float) -> str:
    """Format the slope `score_change / width`, per a unit that suits `width`."""
    step, unit = choose_slope_unit(model.schema, feature, width)
    return f"{format_weight(model, score_change * (step / width))} for each {unit}"


def round_up_noon(model: Model, feature: int, bound: float) -> float:
    """Move a bound between two whole days from noon to the midnight that selects the same days."""
    day = _SECONDS_PER_UNIT["day"]
    minimum, maximum, _ = get_domain(model, feature)
    is_daily = model.schema.get_kind(feature) == "date" and minimum % day == maximum % day == 0
    return bound + day / 2 if is_daily and bound % day == day / 2 else bound


def format_interval(
    model: Model, feature: int, low: float, high: float, with_name: bool = True
) -> str:
    """Format `low <= value < high`, with inclusive whole bounds for a whole-number feature."""
    schema = model.schema
    name = schema.get_name(feature)
    domain = get_domain(model, feature)
    prefix = f"{name} " if with_name else ""
    if low >= high:
        return "never"
    if low == -np.inf and high == np.inf:
        return f"{name} is present" if with_name else "present"
    operator = "<"
    low = round_up_noon(model, feature, low)
    high = round_up_noon(model, feature, high)
    if domain.is_whole:
        operator = "<="
        low = float(np.ceil(low))
        high = float(np.ceil(high)) - 1
        if low > high:
            return "never"
        is_binary = domain.maximum - domain.minimum == 1
        first = max(low, domain.minimum) if is_binary or domain.minimum == 0 else low
        if first == (min(high, domain.maximum) if is_binary else high):
            if schema.get_kind(feature) == "boolean":
                text = "true" if first else "false"
                return f"{name} is {text}" if with_name else text
            text = format_value(schema, feature, first)
            return f"{name} = {text}" if with_name else text
    low_text = format_value(schema, feature, low)
    high_text = format_value(schema, feature, high)
    if high == np.inf:
        return f"{prefix}>= {low_text}"
    if low == -np.inf:
        return f"{prefix}{operator} {high_text}"
    if with_name:
        return f"{low_text} <= {name} {operator} {high_text}"
    return f"{low_text} to {high_text}" if domain.is_whole else f"{low_text} to < {high_text}"


def format_categories(
    schema: Schema, feature: int, category_mask: np.ndarray, max_categories: int | None
) -> str:
    """Format the category set `category_mask`, by its complement if that is smaller."""
    name = schema.get_name(feature)
    codes = np.flatnonzero(category_mask)
    if len(codes) == 0:
        return "never"
    if len(codes) == len(category_mask):
        return f"{name} is present"
    if feature in schema.ordered and len(codes) == np.ptp(codes) + 1 > 1:  # a contiguous range
        lowest = format_value(schema, feature, codes[0])
        highest = format_value(schema, feature, codes[-1])
        if category_mask[-1]:
            return f"{name} >= {lowest}"
        if category_mask[0]:
            return f"{name} <= {highest}"
        return f"{lowest} <= {name} <= {highest}"
    negated = 2 * len(codes) > len(category_mask)
    codes = np.flatnonzero(category_mask != negated)
    return _format_category_list(schema, feature, codes, negated, max_categories)


def _format_category_list(
    schema: Schema, feature: int, codes: np.ndarray, negated: bool, max_categories: int | None
) -> str:
    name = schema.get_name(feature)
    labels = [format_value(schema, feature, code) for code in codes[:max_categories]]
    if len(codes) > len(labels):
        labels.append(f"and {len(codes) - len(labels):,} more")
    if len(codes) == 1:
        return f"{name} {'!=' if negated else '='} {labels[0]}"
    return f"{name} {'not in' if negated else 'in'} {{{', '.join(labels)}}}"


def append_or_missing(schema: Schema, feature: int, text: str) -> str:
    """Extend the condition `text` to missing values, if the training column had any."""
    missing = "missing or a code" if feature in schema.code_features else "missing"
    if text == "never":
        return f"{schema.get_name(feature)} is {missing}"
    if text == f"{schema.get_name(feature)} is present":
        return "always"
    return f"({text} or {missing})" if schema.had_missing_values(feature) else text


def _format_feature_conjunction(
    model: Model, conditions: Sequence[Condition], max_categories: int | None
) -> str:
    """Format non-ramp conditions on a single feature as one interval or category set."""
    schema = model.schema
    feature = conditions[0].feature

    def evaluate_conjunction(values: np.ndarray) -> np.ndarray:
        results = [evaluate_condition(condition, values) for condition in conditions]
        return np.asarray(np.all(results, axis=0))

    if feature in schema.categories:
        category_mask = evaluate_conjunction(
            np.arange(len(schema.categories[feature]), dtype=float)
        )
        if feature in schema.code_features.values():  # it is missing for every other number
            is_negated = evaluate_conjunction(np.array([np.nan]))[0]
            codes = np.flatnonzero(category_mask != is_negated)
            if not len(codes):
                return "always" if is_negated else "never"
            return _format_category_list(schema, feature, codes, is_negated, max_categories)
        text = format_categories(schema, feature, category_mask, max_categories)
    else:
        lower_bounds = [condition.threshold for condition in conditions if not condition.negated]
        upper_bounds = [condition.threshold for condition in conditions if condition.negated]
        bounds = max(lower_bounds, default=-np.inf), min(upper_bounds, default=np.inf)
        domain = get_domain(model, feature)
        gap = np.inf if bounds[0] == bounds[1] else abs(bounds[1] - bounds[0])
        low, high = (shorten_bound(domain, bound, False, gap) for bound in bounds)
        text = format_interval(model, feature, low, high)
    if evaluate_conjunction(np.array([np.nan]))[0]:
        return append_or_missing(schema, feature, text)
    return text


def format_conjunction(
    model: Model, conditions: Sequence[Condition], max_categories: int | None
) -> str:
    """Format the conjunction of non-ramp conditions, merging those on the same feature."""
    conditions_by_feature = defaultdict(list)
    for condition in conditions:
        conditions_by_feature[condition.feature].append(condition)
    parts = (
        _format_feature_conjunction(model, group, max_categories)
        for group in conditions_by_feature.values()
    )
    return " and ".join(part for part in parts if part != "always") or "always"


def format_ramp_range(model: Model, ramp: Condition, is_descending: bool) -> str:
    """Format the ends of `ramp`, and the value that a missing value counts as."""
    assert ramp.ramp_end is not None
    schema = model.schema
    feature = ramp.feature
    domain = get_domain(model, feature)
    width = ramp.ramp_end - ramp.threshold

    def format_end(value: float) -> str:
        return format_value(schema, feature, shorten_bound(domain, value, True, width))

    ends = [format_end(ramp.threshold), format_end(ramp.ramp_end)]
    text = "from {} to {}".format(*(ends[::-1] if is_descending else ends))
    if not schema.had_missing_values(feature):
        return text
    imputed_value = ramp.ramp_end if ramp.missing else ramp.threshold
    if 0 < ramp.missing < 1:  # round to about a thousandth of the width
        imputed_value = round(
            ramp.threshold + ramp.missing * width, 3 - math.floor(math.log10(width))
        )
    return f"{text} (missing counts as {format_end(imputed_value)})"


def format_condition(model: Model, condition: Condition, max_categories: int | None) -> str:
    if condition.ramp_end is None:
        return format_conjunction(model, [condition], max_categories)
    name = model.schema.get_name(condition.feature)
    verb = "falls" if condition.negated else "rises"
    return f"{name} {verb} {format_ramp_range(model, condition, condition.negated)}"
