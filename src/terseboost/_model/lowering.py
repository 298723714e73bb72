"""Lowering every kind of term to a sum of weighted products of single-feature factors.

Code that consumes a model then handles four kinds of factor and no kinds of term. A factor's
`evaluate` takes its feature's values or category codes, with NaN for missing values.
"""

import itertools
from typing import NamedTuple

import numpy as np

from .terms import Condition, Term, iter_tree_leaves, negate_condition, to_category_indices


def _fill_missing(result: np.ndarray, values: np.ndarray, missing: float) -> np.ndarray:
    is_missing = np.isnan(values)
    return np.where(is_missing, missing, result) if is_missing.any() else result


class Step(NamedTuple):
    """A step function: `above` where value >= `threshold`, and `below` elsewhere."""

    feature: int
    threshold: float
    below: float
    above: float
    missing: float

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        present = (values >= self.threshold).astype(float)  # `np.where` is several times slower
        present *= self.above - self.below
        present += self.below
        return _fill_missing(present, values, self.missing)


class Ramp(NamedTuple):
    """A clipped linear function from `below` at `start` to `above` at `end`."""

    feature: int
    start: float
    end: float
    below: float
    above: float
    missing: float

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        present = np.clip(values, self.start, self.end)  # updated in place, as it can be large
        present -= self.start
        present /= self.end - self.start
        present *= self.above - self.below
        present += self.below
        return _fill_missing(present, values, self.missing)


class ByCategory(NamedTuple):
    """One of `values` for each of `codes`, and `otherwise` for other and missing values."""

    feature: int
    codes: np.ndarray
    values: np.ndarray
    otherwise: float

    def build_table(self) -> np.ndarray:
        """Return a value for each code up to the highest of `codes`, and then `otherwise`."""
        table = np.full(self.codes.max(initial=-1) + 2, self.otherwise)
        table[self.codes] = self.values
        return table

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        table = self.build_table()
        return np.asarray(table[np.minimum(to_category_indices(values), len(table) - 1)])


class Identity(NamedTuple):
    """The feature's value, or 0 if it is missing."""

    feature: int

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), 0.0, values)


Factor = Step | Ramp | ByCategory | Identity


class ProductTerm(NamedTuple):
    """Adds `weights` times the product of `factors`. Several factors may read one feature."""

    weights: np.ndarray  # (outputs,)
    factors: tuple[Factor, ...]


def to_factor(condition: Condition, signed: bool = False) -> Step | Ramp | ByCategory:
    """Return the factor that gives a condition's value v or, if `signed`, 2v - 1."""
    feature, threshold, missing, codes, negated, ramp_end = condition
    false_value = -1.0 if signed else 0.0
    if negated:
        below = 1.0
        above = false_value
        missing = float(1.0 - missing)
    else:
        below = false_value
        above = 1.0
        missing = float(missing)
    if signed:
        missing = 2 * missing - 1
    if codes is not None:
        return ByCategory(
            feature=feature, codes=codes, values=np.full(len(codes), above), otherwise=below
        )
    if ramp_end is None:
        return Step(
            feature=feature, threshold=float(threshold), below=below, above=above, missing=missing
        )
    return Ramp(
        feature=feature,
        start=float(threshold),
        end=float(ramp_end),
        below=below,
        above=above,
        missing=missing,
    )


def evaluate_condition(condition: Condition, values: np.ndarray) -> np.ndarray:
    """Return a condition's value, from 0 to 1, for each of its feature's numbers or codes."""
    return to_factor(condition).evaluate(values)


def lower_term(term: Term) -> list[ProductTerm]:
    """Return product terms whose sum is the output of `term`."""
    if term.kind == "linear":
        feature = term.conditions[0].feature
        slopes, missing_weights = term.weights
        is_missing = Step(feature=feature, threshold=-np.inf, below=0.0, above=0.0, missing=1.0)
        return [
            ProductTerm(slopes, (Identity(feature),)),
            ProductTerm(missing_weights, (is_missing,)),
        ]
    if term.kind == "lookup":
        return _lower_lookup(term.conditions[0], term.weights)
    if term.kind == "factor":
        factors = tuple(
            ByCategory(
                feature=condition.feature,
                codes=np.arange(len(profile)),
                values=profile,
                otherwise=0.0,
            )
            for condition, profile in zip(term.conditions, term.profiles, strict=True)
        )
        return [ProductTerm(term.weights[0], factors)]
    if term.kind == "tree":
        outcomes = [
            (to_factor(negate_condition(condition)), to_factor(condition))
            for condition in term.conditions
        ]
        return list(itertools.starmap(ProductTerm, iter_tree_leaves(term, outcomes)))
    signed = term.kind == "product"
    return [
        ProductTerm(
            term.weights[0], tuple([to_factor(condition, signed) for condition in term.conditions])
        )
    ]


def _lower_lookup(condition: Condition, weights: np.ndarray) -> list[ProductTerm]:
    """Return one product term per output or per category, whichever are fewer."""
    feature = condition.feature
    codes = np.asarray(condition.categories)
    if weights.shape[1] <= len(weights):
        return [
            ProductTerm(
                unit_vector,
                (
                    ByCategory(
                        feature=feature,
                        codes=codes,
                        values=column[:-1],
                        otherwise=float(column[-1]),
                    ),
                ),
            )
            for unit_vector, column in zip(np.eye(weights.shape[1]), weights.T, strict=True)
        ]
    cases = [
        *(condition._replace(categories=code) for code in codes[:, None]),
        condition._replace(negated=True),
    ]
    return [ProductTerm(row, (to_factor(case),)) for row, case in zip(weights, cases, strict=True)]
