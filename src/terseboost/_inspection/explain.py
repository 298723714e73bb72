"""Additive attribution of scores to terms, or to features by exact Shapley values."""

from typing import NamedTuple

import numpy as np

from .._data.table import Table
from .._model.model import Model
from .._model.predictor import Predictor
from .._model.terms import Term
from .._threads import ONE_THREAD, Threads


class Explanation(NamedTuple):
    """`base + values.sum(axis=1)` is the scores."""

    values: np.ndarray  # (rows, features or terms, outputs)
    base: np.ndarray  # (outputs,)
    names: list[str]


def _compute_term_scores(model: Model, term: Term, table: Table) -> np.ndarray:
    scores = np.zeros((table.n_rows, model.outputs.count))
    Predictor([term], model.schema, model.outputs.count).add_scores(scores, table, ONE_THREAD)
    return scores


def explain_by_term(
    model: Model, table: Table, background: Table | None, names: list[str]
) -> Explanation:
    """Return each term's contribution, centred on its mean over `background` if that is given.

    `names` describes `model.terms`. An offset is an additional last term.
    """
    if model.offset_feature is not None:
        names = [*names, f"offset {model.schema.get_name(model.offset_feature)}"]
    values = np.empty((table.n_rows, len(model.scoring_terms), model.outputs.count))
    base = model.intercept
    for term_index, term in enumerate(model.scoring_terms):
        mean = 0.0
        if background is not None:
            mean = _compute_term_scores(model, term, background).mean(axis=0)
        values[:, term_index] = _compute_term_scores(model, term, table) - mean
        base = base + mean
    return Explanation(values=values, base=base, names=names)


def explain_by_feature(
    model: Model, table: Table, background: Table | None, threads: Threads
) -> Explanation:
    """Return each input's Shapley value, against `background` or the training reference."""
    schema = model.schema
    shapley = model.get_shapley_explainer(background, threads)
    values = np.zeros((table.n_rows, schema.n_inputs, model.outputs.count))

    def store_block(rows: slice, block_values: np.ndarray) -> None:
        n_rows = rows.stop - rows.start
        values[rows, shapley.features] = block_values[..., :n_rows].transpose(2, 0, 1)

    shapley.compute_by_block(table, threads, store_block)
    names = [schema.get_name(feature) for feature in range(schema.n_inputs)]
    return Explanation(values=values, base=model.intercept + shapley.base, names=names)
