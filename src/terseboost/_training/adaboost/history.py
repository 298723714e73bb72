"""The completed rounds of the booster on all rows, and their conversion to terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.rows import RoundBatch, RowSets
from ..._data.binning import BinCondition
from ..._model.terms import Term, TermKind
from ..conditions import ConditionFactory


class Round(NamedTuple):
    term: Term  # without the conditions of `tests`
    tests: Sequence[BinCondition]  # converted on demand, as early stopping discards many rounds
    edge: float
    loss: float  # the weighted mean of exp(-label * score) after this round


class History:
    """`rounds` is always consistent, even after an interrupt."""

    def __init__(self, rows: RowSets) -> None:
        self._rows = rows
        self._make_condition = ConditionFactory(rows.binned)
        self.rounds: list[Round] = []

    def add_batch(self, batch: RoundBatch) -> None:
        fractions = self._rows.compute_weight_fractions(batch.leaves)  # (rounds, nodes, 2)
        mean_outputs = fractions[..., 1:] - fractions[..., :1]
        mean_votes = (mean_outputs * np.sign(batch.weights)).sum(axis=1)
        deviations = np.sqrt(np.maximum((1 - mean_votes**2).sum(axis=1), 0.0))
        importances = (np.abs(batch.weights[:, 0, 0]) * deviations).tolist()
        coverages = np.minimum(fractions[..., 1].sum(axis=1), 1.0).tolist()
        kind: TermKind = "tree" if batch.children else "product"
        terms = [
            Term(kind, (), weights, batch.children, coverage, importance)
            for weights, coverage, importance in zip(
                batch.weights.copy(), coverages, importances, strict=True
            )
        ]
        self.rounds += map(Round, terms, batch.tests, batch.edges.tolist(), batch.losses.tolist())

    def build_terms(self, start: int, stop: int) -> list[Term]:
        """Return the terms of the rounds from index `start` to before `stop`."""
        return [
            term._replace(conditions=tuple(map(self._make_condition, tests))) if tests else term
            for term, tests, _, _ in self.rounds[start:stop]
        ]
