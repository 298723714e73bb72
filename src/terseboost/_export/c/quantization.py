"""Rounding a model's factors and weights to integers, with a bound on the error of the scores."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..._model.lowering import ByCategory, Ramp, Step
from ..._model.model import Model
from .layout import FeatureLayout
from .scales import INT32_MAX, FeatureScales, to_fraction
from .unit_terms import UnitFactor, UnitTerm, build_unit_terms, transform_factor

INT32_MIN = -INT32_MAX - 1
SLOPE_BITS = 16  # fractional bits of a slope
MAX_SHORT_WEIGHT = 2**15 - 1
_MAX_SCORE = 2**30 - 1  # so that the difference of two scores fits in an int32
_MIN_UNITS_WITHOUT_BIAS = 2**10  # the ends of a wider ramp may be rounded to integers
_VALUE_BITS = range(8, 16)
_MAX_OUTPUTS_WITH_LONG_WEIGHTS = 2


class FixedFactor(NamedTuple):
    """A factor whose value goes from 0 to `2**value_bits`, and is then negated if `is_negated`.

    A ramp is 0 up to `start`, and 1 from `end`. Between them, with x as the feature's integer, it
    is `(((x - start) >> shift) * slope - bias) >> SLOPE_BITS`. A step is a ramp of width 1.
    """

    feature: int
    is_negated: bool
    missing: int
    error: float  # the largest rounding error, as a fraction of 1
    start: int = 0
    end: int = 0
    slope: int = 0
    bias: int = 0
    shift: int = 0
    table: np.ndarray | None = None  # of a categorical feature: the value for each C code


class FixedTerm(NamedTuple):
    weights: np.ndarray  # (outputs,) integers
    factors: list[FixedFactor]
    is_xor: bool


class FixedModel(NamedTuple):
    """An output's integer score is `((sum of the terms - minimum) >> shift) + base`."""

    terms: list[FixedTerm]
    value_bits: int
    has_short_weights: bool  # whether the weights, and their differences, fit in 16 bits
    # Per output:
    minima: np.ndarray
    shifts: np.ndarray
    bases: np.ndarray
    score_bits: np.ndarray  # the integer is score * 2**score_bits
    errors: np.ndarray  # the largest rounding error of the integer score
    max_scores: np.ndarray  # an upper bound on the score itself
    feature_offsets: dict[int, int]  # by derived feature, a constant that is added to its integer


def has_scale_per_output(model: Model) -> bool:
    """Return whether the outputs are targets, whose magnitudes may differ widely."""
    return model.link.kind == "identity" and model.outputs.count > 1


def has_short_bounds(factors: Iterable[FixedFactor]) -> bool:
    """Return whether all `start` and `end` values fit in a uint16, which saves 4 bytes a factor."""
    return all(factor.start >= 0 and factor.end < 2**16 for factor in factors)


class _Quantizer:
    def __init__(self, model: Model, layout: FeatureLayout, scales: FeatureScales) -> None:
        self._model = model
        self._layout = layout
        self._scales = scales
        self._intercept, self._terms = build_unit_terms(model)
        n_outputs = model.outputs.count
        self._weights = np.reshape([term.weights for term in self._terms], (-1, n_outputs))
        self._has_short_weights = n_outputs > _MAX_OUTPUTS_WITH_LONG_WEIGHTS

    def _quantize_threshold(self, feature: int, threshold: float) -> int:
        """Return the smallest integer that passes `value >= threshold`."""
        if math.isinf(threshold):
            return INT32_MAX if threshold > 0 else INT32_MIN + 1
        scaled = to_fraction(threshold) * self._scales.scales[feature]
        derived = self._model.schema.get_derived(feature)
        if derived is not None and derived.kind == "ratio":
            return math.floor(scaled)  # as the quotient is rounded, so that 3 / 10 >= 0.3
        return math.ceil(scaled)

    def _quantize_ramp(self, ramp: Ramp, factor: FixedFactor, one: int) -> FixedFactor:
        scale = self._scales.scales[ramp.feature]
        exact_start = to_fraction(ramp.start) * scale
        exact_end = to_fraction(ramp.end) * scale
        start = math.floor(exact_start)
        end = math.ceil(exact_end)
        width = exact_end - exact_start
        shift = max(0, (end - start).bit_length() - SLOPE_BITS)
        # Rounding the input, or both operands of a derived feature, moves it by up to two units.
        input_error = 0 if self._scales.is_exact(ramp.feature) else 2
        if shift or (input_error and width >= _MIN_UNITS_WITHOUT_BIAS):
            slope = (one << SLOPE_BITS + shift) // (end - start)
            bias = 0
            input_error += 2**shift  # for the shift, and for rounding the ends
        else:
            exact_slope = Fraction(one << SLOPE_BITS) / width
            slope = math.floor(exact_slope)
            bias = slope - math.floor((start + 1 - exact_start) * exact_slope)
        # Truncating the product costs up to one unit, and truncating the slope less than that.
        error = (1 + ((end - start) >> shift) / 2**SLOPE_BITS) / one + float(input_error / width)
        return factor._replace(
            start=start,
            end=end,
            slope=slope % 2**32,
            bias=bias % 2**32,
            shift=shift,
            error=error,
        )

    def _quantize_factor(self, factor: UnitFactor, one: int) -> FixedFactor:
        is_negated = (factor.otherwise if isinstance(factor, ByCategory) else factor.below) == 1
        if is_negated:
            factor = transform_factor(factor, -1.0, 1.0)
        missing = one * (factor.otherwise if isinstance(factor, ByCategory) else factor.missing)
        fixed_factor = FixedFactor(
            feature=factor.feature,
            is_negated=bool(is_negated),
            missing=round(missing),
            error=abs(round(missing) - missing) / one,
        )
        if isinstance(factor, Ramp):
            return self._quantize_ramp(factor, fixed_factor, one)
        if isinstance(factor, Step):
            end = self._quantize_threshold(factor.feature, factor.threshold)
            return fixed_factor._replace(start=max(end - 1, INT32_MIN), end=end)
        values = one * self._layout.build_table(factor)
        error = (np.abs(values.round() - values) / one).max(initial=fixed_factor.error)
        return fixed_factor._replace(table=values.round().astype(np.int64), error=error)

    def _count_bits(self, limit: float, magnitudes: np.ndarray) -> np.ndarray:
        """Return per output the largest n for which `magnitude * 2**n` is at most `limit`."""
        if not has_scale_per_output(self._model):
            magnitudes = np.full(len(magnitudes), magnitudes.max())
        with np.errstate(divide="ignore"):
            return np.asarray(np.floor(math.log2(limit) - np.log2(magnitudes)))

    def _count_score_bits(self) -> np.ndarray:
        link = self._model.link
        lowest = self._intercept + self._weights.clip(max=0).sum(axis=0)
        highest = self._intercept + self._weights.clip(min=0).sum(axis=0)
        magnitudes = np.maximum(-lowest, highest)
        if link.kind == "quantile":
            magnitudes = np.maximum(magnitudes, max(link.minimum, -link.maximum))
        elif link.kind != "identity" and link.scale:  # the link's own constants must fit too
            magnitudes = magnitudes + (1 + abs(link.offset)) / abs(link.scale)
        return self._count_bits(_MAX_SCORE, np.where(magnitudes > 0, magnitudes, 1.0))

    def _count_sum_bits(self, value_bits: int) -> np.ndarray:
        """Return the most fractional bits with which the weights and their sums fit their types."""
        magnitudes = np.abs(self._weights)
        sum_bits = self._count_bits(INT32_MAX, magnitudes.sum(axis=0))
        if self._has_short_weights:
            if self._model.outputs.task == "multiclass":  # differences from class 0 are stored
                magnitudes = np.maximum(magnitudes, np.abs(self._weights - self._weights[:, :1]))
            weight_bits = self._count_bits(MAX_SHORT_WEIGHT - 1, magnitudes.max(axis=0, initial=0))
            sum_bits = np.minimum(sum_bits, weight_bits + value_bits)
        return sum_bits

    def _quantize_terms(self, value_bits: int) -> tuple[list[list[FixedFactor]], np.ndarray]:
        """Return the factors of each term, and the largest error of each term's value."""
        one = 2**value_bits
        all_factors = []
        errors = []
        for term in self._terms:
            factors = [self._quantize_factor(factor, one) for factor in term.factors]
            all_factors.append(factors)
            errors.append(sum(f.error for f in factors) + _count_inexact_products(term) / one)
        return all_factors, np.array(errors)

    def quantize(self, value_bits: int) -> FixedModel:
        all_factors, value_errors = self._quantize_terms(value_bits)
        max_score_bits = self._count_score_bits()
        max_sum_bits = self._count_sum_bits(value_bits)
        if self._model.outputs.task != "regression":
            max_sum_bits = np.minimum(max_sum_bits, max_score_bits)
        # A regression's intercept may be far larger than its terms, so it is added after a shift.
        max_sum_bits = np.where(np.isinf(max_sum_bits), max_score_bits, max_sum_bits)
        sum_bits = np.minimum(max_sum_bits, max_score_bits + 31).astype(int)
        while True:  # rounding up many weights can exceed the range: retry with one bit less
            score_bits = np.minimum(sum_bits, max_score_bits).astype(int)
            shifts = sum_bits - score_bits
            weights = np.ldexp(self._weights, sum_bits - value_bits).round().astype(np.int64)
            minima = weights.clip(max=0).sum(axis=0) << value_bits
            spans = np.abs(weights).sum(axis=0) << value_bits
            exact_bases = np.ldexp(self._intercept, score_bits) + np.ldexp(minima, -shifts)
            bases = exact_bases.round().astype(np.int64)
            extremes = np.abs([bases, bases + (spans >> shifts)])
            if spans.max() < 2**32 and extremes.max() <= _MAX_SCORE:
                break
            sum_bits = sum_bits - 1
            max_score_bits = max_score_bits - 1
        weight_errors = np.abs(np.ldexp(weights, value_bits - sum_bits) - self._weights)
        errors = weight_errors.sum(axis=0) + value_errors @ np.abs(self._weights)
        return FixedModel(
            terms=[
                FixedTerm(weights=row, factors=factors, is_xor=term.is_xor)
                for row, factors, term in zip(weights, all_factors, self._terms, strict=True)
                if row.any()
            ],
            value_bits=value_bits,
            has_short_weights=self._has_short_weights,
            minima=minima,
            shifts=shifts,
            bases=bases,
            score_bits=score_bits,
            errors=np.ldexp(errors, score_bits) + np.abs(bases - exact_bases) + (shifts > 0),
            max_scores=self._intercept + self._weights.clip(min=0).sum(axis=0),
            feature_offsets={},
        )


def _count_inexact_products(term: UnitTerm) -> int:
    """Return how many multiplications truncate. One by a step, which is 0 or 1, does not."""
    return max(0, sum(not isinstance(factor, Step) for factor in term.factors) - 1)


def _offset_derived_features(fixed_model: FixedModel, layout: FeatureLayout) -> FixedModel:
    """Add a constant to each derived feature with negative bounds, if all bounds become short."""
    offsets: dict[int, int] = {}
    for term in fixed_model.terms:
        for factor in term.factors:
            if factor.start < 0 and factor.feature in layout.lowered_model.derived:
                offsets[factor.feature] = max(offsets.get(factor.feature, 0), -factor.start)

    def add_offset(factor: FixedFactor) -> FixedFactor:
        offset = offsets.get(factor.feature, 0)
        return factor._replace(start=factor.start + offset, end=factor.end + offset)

    terms = [
        term._replace(factors=list(map(add_offset, term.factors))) for term in fixed_model.terms
    ]
    is_short = has_short_bounds(factor for term in terms for factor in term.factors)
    if is_short and max(offsets.values(), default=0) < 2**16:
        return fixed_model._replace(terms=terms, feature_offsets=offsets)
    return fixed_model


def quantize_model(model: Model, layout: FeatureLayout, scales: FeatureScales) -> FixedModel:
    """Divide 32 bits between values and weights so that the error bound is smallest."""
    candidates = map(_Quantizer(model, layout, scales).quantize, _VALUE_BITS)
    best = min(candidates, key=lambda fixed: np.ldexp(fixed.errors, -fixed.score_bits).max())
    return _offset_derived_features(best, layout)
