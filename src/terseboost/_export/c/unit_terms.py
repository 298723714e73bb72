"""Rewriting a model's terms so that every factor and every term lies between 0 and 1.

Fixed-point code then needs only unsigned arithmetic, and skips each term that is 0.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._model.lowering import ByCategory, Ramp, Step, lower_term
from ..._model.model import Model
from ..._model.terms import Term
from .scales import compute_linear_range

UnitFactor = Step | Ramp | ByCategory
_UNKNOWN_ZERO_SHARE = 0.3


class UnitTerm(NamedTuple):
    """Adds `weights` times the combination of `factors`.

    Two factors a and b combine as a * b or, if `is_xor`, as a + b - 2 * a * b. The second is the
    product of signed factors: (1 - 2a)(1 - 2b) = 1 - 2(a + b - 2ab).
    """

    weights: np.ndarray  # (outputs,)
    factors: tuple[UnitFactor, ...]
    is_xor: bool = False


def transform_factor(factor: UnitFactor, scale: float, offset: float) -> UnitFactor:
    """Return the factor whose value is `scale` times that of `factor`, plus `offset`."""
    if isinstance(factor, ByCategory):
        return factor._replace(
            values=scale * factor.values + offset, otherwise=scale * factor.otherwise + offset
        )
    return factor._replace(
        below=scale * factor.below + offset,
        above=scale * factor.above + offset,
        missing=scale * factor.missing + offset,
    )


def _round_up_to_power_of_two(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value or 1.0))


def _convert_linear_term(model: Model, term: Term) -> Iterator[UnitTerm]:
    feature = term.conditions[0].feature
    slopes, missing_weights = term.weights
    start, end = compute_linear_range(model, feature)
    # The value that best stands for a missing one. A second term adds the residual.
    imputed = np.clip(slopes @ missing_weights / (slopes @ slopes or 1.0), start, end)
    missing = (imputed - start) / (end - start)
    ramp = Ramp(feature, start=start, end=end, below=0.0, above=1.0, missing=missing)
    is_missing = Step(feature, threshold=-math.inf, below=1.0, above=0.0, missing=1.0)
    yield UnitTerm(slopes * start, ())
    yield UnitTerm(slopes * (end - start), (ramp,))
    if feature != model.offset_feature:
        yield UnitTerm(missing_weights - slopes * imputed, (is_missing,))


def _convert_signed_product(weights: np.ndarray, factors: list[UnitFactor]) -> Iterator[UnitTerm]:
    unit_factors = []
    for factor in factors:
        magnitude = 1.0
        if isinstance(factor, ByCategory):
            magnitude = np.abs(factor.values).max(initial=abs(factor.otherwise))
            magnitude = _round_up_to_power_of_two(magnitude)
        weights = weights * magnitude
        unit_factors.append(transform_factor(factor, -0.5 / magnitude, 0.5))
    yield UnitTerm(weights, ())
    yield UnitTerm(-2 * weights, tuple(unit_factors), is_xor=True)


def _convert_lookup(weights: np.ndarray, factor: ByCategory) -> Iterator[UnitTerm]:
    values = np.append(factor.values, factor.otherwise)
    span = _round_up_to_power_of_two(np.ptp(values))
    yield UnitTerm(weights * values.min(), ())
    yield UnitTerm(weights * span, (transform_factor(factor, 1 / span, -values.min() / span),))


def _estimate_share(model: Model, factor: UnitFactor, value: float) -> float | None:
    """Return roughly the share of training rows on which `factor` has `value`, if it is known."""
    if model.statistics is None or factor.feature not in model.statistics.histograms:
        return None
    edges, _, counts = model.statistics.histograms[factor.feature]
    if not len(edges):
        return None
    # Each interval counts as its midpoint, and an outer one as its edge.
    points = np.concatenate(
        [np.nextafter(edges[:1], -np.inf), edges[:-1] / 2 + edges[1:] / 2, edges[-1:]]
    )
    return float(counts[: len(points)] @ (factor.evaluate(points) == value) / counts.sum())


def _estimate_zero_share(model: Model, factor: UnitFactor) -> float:
    share = _estimate_share(model, factor, 0.0)
    return _UNKNOWN_ZERO_SHARE if share is None else share


def _convert_term(model: Model, term: Term) -> Iterator[UnitTerm]:
    if term.kind == "linear":
        yield from _convert_linear_term(model, term)
        return
    for weights, all_factors in lower_term(term):
        factors = [factor for factor in all_factors if isinstance(factor, UnitFactor)]
        if term.kind in ("product", "factor") and factors:
            yield from _convert_signed_product(weights, factors)
        elif term.kind == "lookup" and isinstance(factors[0], ByCategory):
            yield from _convert_lookup(weights, factors[0])
        else:
            # The C loop stops at the first factor that is 0.
            factors.sort(key=lambda factor: -_estimate_zero_share(model, factor))
            yield UnitTerm(weights, tuple(factors))


def _is_usually_one(model: Model, term: Term, unit_term: UnitTerm) -> bool:
    if len(unit_term.factors) == 1:
        share = _estimate_share(model, unit_term.factors[0], 1.0)
        if share is not None:
            return share > _estimate_zero_share(model, unit_term.factors[0])
    if term.kind == "product":
        return term.coverage < 0.5
    return term.kind == "rule" and len(unit_term.factors) == 1 and term.coverage > 0.5


def build_unit_terms(model: Model) -> tuple[np.ndarray, list[UnitTerm]]:
    """Return the intercept and the terms. Where possible, a term is 0 on most training rows."""
    intercept = model.intercept.copy()
    unit_terms = []
    for term in model.scoring_terms:
        for unit_term in _convert_term(model, term):
            if not unit_term.factors:
                intercept += unit_term.weights
            elif _is_usually_one(model, term, unit_term):
                first, *others = unit_term.factors
                factors = (transform_factor(first, -1.0, 1.0), *others)
                intercept += unit_term.weights
                unit_terms.append(unit_term._replace(weights=-unit_term.weights, factors=factors))
            else:
                unit_terms.append(unit_term)
    return intercept, unit_terms
