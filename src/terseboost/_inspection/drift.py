"""Compares the distributions of new rows with the histograms that a model stores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data.table import Table
from .._data.unseen import UnseenCategoryCounter
from .._model.histograms import (
    build_score_histograms,
    compute_feature_statistics,
    count_rows,
    get_input_values,
    split_features,
)
from .._model.input_monitor import get_value_limits
from .._model.model import Model
from .._model.statistics import Histogram, TrainingStatistics
from .._threads import Threads
from .layout import Block, TextTable, format_count

DEFAULT_MAX_PSI = 0.25
_MIN_SHARE = 1e-4  # the floor of a bin's share, which keeps the logarithm finite
# Without drift, rows * PSI is about chi-squared with one degree of freedom per bin.
_CHI_SQUARED_CRITICAL_VALUE = 40
_SHARE_FIELDS = ("missing_share", "unseen_share", "out_of_range_share")


class Drift(NamedTuple):
    """A record for each input that the model reads, in column order, then one for the score."""

    records: list[dict[str, Any]]
    n_rows: int

    def get_psi_limit(self, max_psi: float = DEFAULT_MAX_PSI) -> float:
        """Return `max_psi`, or the PSI that sampling noise can reach in so few rows."""
        return max(max_psi, _CHI_SQUARED_CRITICAL_VALUE / self.n_rows)

    def find_drifted(self, max_psi: float = DEFAULT_MAX_PSI) -> list[dict[str, Any]]:
        """Return the records whose PSI exceeds the limit."""
        return [record for record in self.records if record["psi"] > self.get_psi_limit(max_psi)]


def compute_psi(expected_counts: np.ndarray, actual_counts: np.ndarray) -> float:
    """Return the population stability index of two histograms with the same bins."""
    expected = np.maximum(expected_counts / expected_counts.sum(), _MIN_SHARE)
    actual = np.maximum(actual_counts / actual_counts.sum(), _MIN_SHARE)
    return float(np.sum((actual - expected) * np.log(actual / expected)))


def measure_drift(
    model: Model, batches: Iterable[Any], threads: Threads, reference: Any = None
) -> Drift:
    """Compare the rows in `batches` with the training rows, or with the rows of `reference`."""
    if reference is None:
        statistics = _get_saved_statistics(model)
    else:
        statistics = _compute_reference_statistics(model, reference, threads)
    inputs = sorted(model.input_features)
    counts = {feature: np.zeros_like(statistics.histograms[feature].counts) for feature in inputs}
    score_counts = [np.zeros_like(histogram.counts) for histogram in statistics.score_histograms]
    out_of_range_counts = dict.fromkeys(inputs, 0)
    unseen = UnseenCategoryCounter()
    n_rows = 0
    for X in batches:
        table = model.read_batch(X, "the model", unseen)
        n_rows += table.n_rows
        for feature, values, is_special in _iter_input_values(table, inputs):
            counts[feature] += _count_like(statistics.histograms[feature], values)
            minimum, maximum = get_value_limits(statistics, feature)
            is_outside = ((values < minimum) | (values > maximum)) & ~is_special
            out_of_range_counts[feature] += int(is_outside.sum())
        for output, scores in enumerate(model.compute_scores(table, threads).T):
            score_counts[output] += _count_like(statistics.score_histograms[output], scores)
    if not n_rows:
        raise ValueError("There are no rows to check for drift.")

    records: list[dict[str, Any]] = []
    for feature in inputs:
        actual_counts = _move_unseen(counts[feature], unseen.get_count(feature))
        records.append(
            {
                "feature": feature if model.schema.names is None else model.schema.names[feature],
                "psi": compute_psi(statistics.histograms[feature].counts, actual_counts),
                "missing_share": int(actual_counts[-1]) / n_rows,
                "unseen_share": unseen.get_count(feature) / n_rows,
                "out_of_range_share": out_of_range_counts[feature] / n_rows,
            }
        )
    expected_counts = [histogram.counts for histogram in statistics.score_histograms]
    score_psi = max(map(compute_psi, expected_counts, score_counts))
    records.append({"feature": None, "psi": score_psi, **dict.fromkeys(_SHARE_FIELDS, 0.0)})
    return Drift(records, n_rows)


def has_drift_statistics(model: Model) -> bool:
    """Return whether `measure_drift` works without `reference`."""
    statistics = model.statistics
    if statistics is None or not statistics.score_histograms:
        return False
    return model.input_features <= statistics.histograms.keys()


def _get_saved_statistics(model: Model) -> TrainingStatistics:
    if model.statistics is None or not has_drift_statistics(model):
        raise ValueError(
            "This model has no training histograms: its file is older than format version 3, or it "
            "was edited and not refitted. Pass reference rows, as in reference=X_train or "
            "--reference train.csv, or refit the model."
        )
    return model.statistics


def _compute_reference_statistics(
    model: Model, reference: Any, threads: Threads
) -> TrainingStatistics:
    unseen = UnseenCategoryCounter()
    table = model.read_batch(reference, "the model", unseen)
    scores = model.compute_scores(table, threads)
    statistics = compute_feature_statistics(table, table, model.input_features)
    for feature, histogram in statistics.histograms.items():
        histogram.counts[:] = _move_unseen(histogram.counts, unseen.get_count(feature))
    return replace(statistics, score_histograms=build_score_histograms(scores))


def _iter_input_values(
    table: Table, inputs: list[int]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    for features in split_features(inputs, table.n_rows):
        yield from zip(features, *get_input_values(table, features), strict=True)


def _count_like(histogram: Histogram, values: np.ndarray) -> np.ndarray:
    return count_rows(values, histogram.edges, histogram.codes)


def _move_unseen(counts: np.ndarray, n_unseen: int) -> np.ndarray:
    """Move unseen categories, which a table stores as missing, to the bin of rare categories."""
    counts = counts.copy()
    counts[0] += n_unseen
    counts[-1] -= n_unseen
    return counts


def format_drift(drift: Drift, max_psi: float = DEFAULT_MAX_PSI) -> Sequence[Block]:
    """Return a verdict and a table, with the score first and then the inputs by falling PSI."""
    limit = drift.get_psi_limit(max_psi)
    *input_records, score_record = drift.records
    rows = []
    for record in [score_record, *sorted(input_records, key=lambda record: -record["psi"])]:
        name = "(score)"
        shares = ["", "", ""]
        if record is not score_record:
            feature = record["feature"]
            name = feature if isinstance(feature, str) else f"x{feature}"
            shares = [f"{record[field]:.1%}" for field in _SHARE_FIELDS]
        rows.append([name, f"{record['psi']:.3f}", *shares, "yes" if record["psi"] > limit else ""])
    n_drifted = sum(record["psi"] > limit for record in input_records)
    verdict = (
        f"In {format_count(drift.n_rows, 'row')}, {n_drifted:,} of "
        f"{format_count(len(input_records), 'feature')} drifted, and the score "
        f"{'drifted' if score_record['psi'] > limit else 'did not drift'}. "
        f"Drift is a population stability index (PSI) above {limit:.3g}"
    )
    verdict += "." if limit == max_psi else f", raised from {max_psi:g} for so few rows."
    header = ["feature", "PSI", "missing", "unseen", "out of range", "drift"]
    return [verdict, TextTable(title="", header=header, rows=rows, alignment="<>>>><")]
