"""The evidence for each range of an effect: rows, exposure, observed and predicted means."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._communicator import SINGLE_PROCESS, Communicator
from .._data.table import Table
from .._data.targets import to_label_signs
from .._model.effects_features import EffectFeature, Partition
from .._model.effects_statistics import RangeTotals
from .._model.model import Model
from .._threads import ONE_THREAD, Threads


class Observations(NamedTuple):
    """Rows with the model's predictions. For two classes, both are of the second class."""

    table: Table
    weights: np.ndarray  # (rows,)
    predicted: np.ndarray  # (rows, outputs) probabilities, values or expected events
    observed: np.ndarray | None = None  # (rows, outputs); NaN where a target is missing


def compute_predicted_means(model: Model, scores: np.ndarray) -> np.ndarray:
    """Return the probability or the value of each output; NaN for a survival model."""
    if model.baseline_hazard is not None:  # expected events depend on each row's time
        return np.full(scores.shape, np.nan)
    if model.outputs.task == "regression":
        return model.link.compute_values(scores)
    return model.link.compute_probabilities(scores)


def observe_rows(
    model: Model,
    table: Table,
    weights: np.ndarray,
    targets: np.ndarray | None = None,
    threads: Threads = ONE_THREAD,
) -> Observations:
    """Score `table`. `targets` are encoded as `Dataset.y`; for survival, as (event, time) rows."""
    scores = model.compute_scores(table, threads)
    predicted = compute_predicted_means(model, scores)
    if targets is None:
        return Observations(table, weights, predicted)
    if model.baseline_hazard is not None:
        observed = targets[:, :1]
        predicted = model.baseline_hazard.evaluate(targets[:, 1:]) * np.exp(scores)
    elif model.outputs.task == "regression":  # several quantile levels share one target
        observed = np.broadcast_to(targets, scores.shape)
    else:
        signs = to_label_signs(targets, model.outputs.count)
        observed = np.where(signs == 0, np.nan, signs > 0)
    return Observations(table, weights, predicted, observed)


def locate_cells(partitions: Sequence[Partition], table: Table) -> np.ndarray:
    """Return each row's range or, for two partitions, its cell in C order."""
    columns = EffectFeature.read_all([partition.feature for partition in partitions], table)
    indices = tuple(map(Partition.locate, partitions, columns))
    return indices[0] if len(indices) == 1 else indices[0] * len(partitions[1]) + indices[1]


def average_by_cell(
    cells: np.ndarray, n_cells: int, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the weighted means of the finite `values` (rows, columns) per cell, or else NaN."""
    means = np.empty((n_cells, values.shape[1]))
    for index, column in enumerate(values.T):
        is_finite = np.isfinite(column)
        sums = np.bincount(cells, np.where(is_finite, column, 0) * weights, n_cells)
        means[:, index] = _divide(sums, np.bincount(cells, is_finite * weights, n_cells))
    return means


def _divide(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(sums / np.where(weights > 0, weights, np.nan))


def sum_by_range(
    effect_partitions: Sequence[Sequence[Partition]],
    observations: Observations,
    communicator: Communicator = SINGLE_PROCESS,
) -> list[RangeTotals]:
    """Return the totals of each effect, given the partitions of its features."""
    table, weights, predicted, observed = observations
    n_outputs = predicted.shape[1]
    is_known = ~np.isnan(predicted if observed is None else observed)
    known_weights = is_known * weights[:, None]
    addends = [weights, *(np.where(is_known, predicted, 0) * known_weights).T]
    if observed is not None:
        addends += list((np.where(is_known, observed, 0) * known_weights).T)
    has_unknown = communicator.any(not is_known.all())
    if has_unknown:
        addends += list(known_weights.T)
    local_sums = []
    for partitions in effect_partitions:
        cells = locate_cells(partitions, table)
        n_cells = math.prod(map(len, partitions))
        local_sums.append(np.array([np.bincount(cells, a, n_cells) for a in [None, *addends]]).T)
    totals = []
    for sums in communicator.sum_each(*local_sums):
        means = np.full((len(sums), 2 * n_outputs), np.nan)
        n_means = n_outputs * (1 if observed is None else 2)
        denominators = (
            np.tile(sums[:, 2 + n_means :], n_means // n_outputs) if has_unknown else sums[:, 1:2]
        )
        means[:, :n_means] = _divide(sums[:, 2 : 2 + n_means], denominators)
        totals.append(
            RangeTotals(
                row_counts=sums[:, 0].astype(np.int64),
                weights=sums[:, 1],
                observed=means[:, n_outputs:],
                predicted=means[:, :n_outputs],
            )
        )
    return totals


def compute_weight_of_evidence(totals: RangeTotals) -> tuple[np.ndarray, float]:
    """Return each range's log(share of positives / share of negatives), and information value.

    `totals.observed` is the rate of the positive class. A range that lacks one class has half of an
    average row added to both, so that its weight of evidence is finite.
    """
    rates = totals.observed[:, 0]
    counts = np.array([rates, 1 - rates]) * totals.weights
    class_totals = np.nansum(counts, axis=1, keepdims=True)
    if not class_totals.all():
        return np.full(len(rates), np.nan), np.nan
    half_row = 0.5 * totals.weights.sum() / totals.row_counts.sum()
    positives, negatives = (counts + half_row * (counts == 0).any(axis=0)) / class_totals
    weight_of_evidence = np.log(positives / negatives)
    return weight_of_evidence, float(np.nansum((positives - negatives) * weight_of_evidence))
