"""Conditions and terms."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeVar

import numpy as np

Outcome = TypeVar("Outcome")
TermKind = Literal["product", "rule", "tree", "linear", "lookup", "factor"]
LINEAR_KINDS = ("linear", "lookup")
CONDITIONAL_KINDS = ("product", "rule", "tree")


class Condition(NamedTuple):
    """A test of one feature: `value >= threshold`, `value in categories`, or a ramp.

    A test's value is 1 where it holds, and else 0. A ramp's rises evenly from 0 at `threshold` to
    1 at `ramp_end`; both are finite. `missing` is the value of a threshold (False or True) or of a
    ramp (0 to 1) for a missing value. A missing value or an unseen category is never among the
    categories.
    """

    feature: int
    threshold: float = -np.inf
    missing: float = False
    categories: np.ndarray | None = None  # their codes in the schema
    negated: bool = False  # turns every value v into 1 - v, that for missing values too
    ramp_end: float | None = None


class Reference(NamedTuple):
    """A term's training statistics for Shapley values (see docs/model-format.md)."""

    means: tuple[float, ...]  # of the products of its factors
    importances: tuple[float, ...]  # its contribution to each feature's importance, by feature


class Term(NamedTuple):
    """One summand of the scores.

    A product adds its one row of `weights` where an even number of its conditions fail, and
    subtracts it elsewhere. A rule adds its row where all its conditions hold. With ramps, a rule
    adds its row times the product of its conditions' values v, and a product times that of 2v - 1.

    A tree has no ramps. It has a condition, a row of weights and two `children` for each
    node. Where the child is 0 the path ends: it adds the row if the condition holds, and
    subtracts it if not.

    The other kinds have one condition, which only names their feature and its categories. A linear
    term adds the value times its first row, or its second row if the value is missing. A lookup
    has a row for each category, and a last one for any other value.

    A factor term names two categorical features. It adds its row times a number for the category
    of each, from `profiles`; that number is 0 for any other value.
    """

    kind: TermKind
    conditions: tuple[Condition, ...]
    weights: np.ndarray  # (nodes, outputs)
    children: tuple[tuple[int, int], ...] = ()  # if the condition fails, and if it holds
    coverage: float = 1.0  # fraction of the training weight on which it adds its weights
    importance: float = 0.0  # its standard deviation in training, over all outputs
    profiles: tuple[np.ndarray, ...] = ()
    reference: Reference | None = None  # None for version 1 files and user-defined rules


def get_dominant_weights(term: Term) -> np.ndarray:
    """Return one weight per output; for a tree or a lookup, that of largest magnitude."""
    if term.kind not in ("tree", "lookup"):
        return np.asarray(term.weights[0])
    return np.take_along_axis(term.weights, np.abs(term.weights).argmax(axis=0)[None], axis=0)[0]


def iter_tree_leaves(
    term: Term, outcomes: Iterable[tuple[Outcome, Outcome]]
) -> Iterator[tuple[np.ndarray, tuple[Outcome, ...]]]:
    """Yield each leaf's (weights, path). `outcomes` has each node's (false, true) path items."""
    paths: dict[int, tuple[Outcome, ...]] = {0: ()}
    nodes = zip(term.children, outcomes, zip(-term.weights, term.weights, strict=True), strict=True)
    for node, (children, node_outcomes, weights) in enumerate(nodes):
        for side in 0, 1:
            if children[side]:
                paths[children[side]] = (*paths[node], node_outcomes[side])
            else:
                yield weights[side], (*paths[node], node_outcomes[side])


def negate_condition(condition: Condition) -> Condition:
    return condition._replace(negated=not condition.negated)


def convert_trees_to_rules(terms: Iterable[Term]) -> Iterator[Term]:
    """Yield terms that give the same scores, with a rule for each leaf of a tree."""
    for term in terms:
        if term.kind != "tree":
            yield term
            continue
        for weights, path in iter_tree_leaves(
            term, ((negate_condition(condition), condition) for condition in term.conditions)
        ):
            yield Term("rule", path, weights[None])


def to_category_indices(codes: np.ndarray) -> np.ndarray:
    """Convert category codes to row indices. NaN becomes -1, the row for missing values."""
    return np.where(np.isnan(codes), -1, codes).astype(np.intp)
