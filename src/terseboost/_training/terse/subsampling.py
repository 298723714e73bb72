"""The rows that the teacher trains on at one time: all of them, or a subsample of a large table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.bin_encoder import BinEncoder
from ..._backend.binned_rows import BinnedColumns, BinnedRows
from ..._backend.factory import create_term_rows
from ..._backend.term_rows import TermRows
from ..._data.dataset import Dataset
from ..._data.hashing import mix_bits
from ..._threads import Threads
from ..validation import Fold
from . import hyperparameters as hp
from .objectives import Objective
from .row_data import RowData


class TrainingSubsample(NamedTuple):
    """Distinct rows, sorted by their hashes and replicated on every worker.

    Training therefore does not depend on the order, partitions or storage of the rows, nor on
    whether they were repeated or weighted.
    """

    rows: TermRows
    row_data: RowData
    sample_weight: np.ndarray
    training_weights: np.ndarray  # (runs, rows): the part of `sample_weight` that each run fits
    validation_weights: np.ndarray  # (runs, rows)

    @property
    def targets(self) -> np.ndarray:
        return self.row_data.targets

    @property
    def loss_weights(self) -> np.ndarray:
        """Sample weights times class weights, as (1 or outputs, rows)."""
        return np.asarray(self.row_data.class_weights * self.sample_weight)


class _Part(NamedTuple):
    """One worker's rows of a subsample."""

    binned: BinnedRows
    row_data: RowData
    weights: np.ndarray  # (1 + 2 × runs, rows): sample, training and validation weights


class Subsampler:
    def __init__(
        self,
        data: Dataset,
        folds: Sequence[Fold | None],
        validation_data: Dataset | None,
        columns: BinnedColumns,
        objective: Objective,
        seed: int,
        threads: Threads,
    ) -> None:
        """There is one boosting run for each fold. A run whose fold is None trains on all rows."""
        self._data = data
        self._validation_data = validation_data
        self._columns = columns
        self._objective = objective
        self._seed = seed
        self._threads = threads
        self._encoder = BinEncoder(columns)
        self._all_binned: BinnedRows | None = None
        self._drawn_row_count = 0
        self.n_runs = len(folds)
        self.communicator = data.communicator
        self.total_weight = float(data.communicator.sum(data.weights.sum()))
        row_count = data.partitioning.n_rows
        self.is_subsampled = row_count > hp.SUBSAMPLE_ROWS
        # The expected number of a subsample's rows that the previous subsample lacked.
        self.new_row_count = hp.SUBSAMPLE_ROWS * max(1 - hp.SUBSAMPLE_ROWS / row_count, 0)
        self._training_masks = np.zeros((len(folds), data.n_rows), np.uint8)
        self._validation_masks = np.zeros((len(folds), data.n_rows), np.uint8)
        for run_index, fold in enumerate(folds):
            if fold is None:
                self._training_masks[run_index] = 1
            else:
                self._training_masks[run_index, fold[0]] = 1
                self._validation_masks[run_index, fold[1]] = 1
        weights = self._draw_weights(data, hp.SUBSAMPLE_ROWS, stream=0)
        self._validation_weights = weights * self._validation_masks.any(axis=0)

    def _draw_weights(self, data: Dataset, sample_size: float, stream: int) -> np.ndarray:
        """Return importance weights for a sample that favours rare classes; 0 if not drawn."""
        base_probability = sample_size / data.partitioning.n_rows
        if base_probability >= 1:
            return data.weights
        strata = self._objective.get_strata(data)
        if strata is None:
            strata = np.zeros(data.n_rows, np.uint8)
            probabilities = np.array([base_probability])
        else:
            local_sizes = np.bincount(strata, minlength=max(self._objective.n_outputs, 2))
            sizes = np.maximum(data.communicator.sum(local_sizes), 1)
            quota = hp.MIN_CLASS_FRACTION * sample_size / len(sizes)
            probabilities = np.clip(quota / sizes, base_probability, 1)
        uniform_draws = data.partitioning.draw_uniform(np.random.default_rng([self._seed, stream]))
        rows = np.flatnonzero(uniform_draws < probabilities.max())
        rows = rows[uniform_draws[rows] < probabilities[strata[rows]]]
        weights = np.zeros(data.n_rows)
        weights[rows] = data.weights[rows] * base_probability / probabilities[strata[rows]]
        return weights

    def _make_part(
        self,
        data: Dataset,
        rows: np.ndarray,
        weights: np.ndarray,
        all_binned: BinnedRows | None = None,
    ) -> _Part:
        selected = data.take(rows) if data.communicator.any(len(rows) < data.n_rows) else data
        if all_binned is None:
            binned = BinnedRows.from_table(selected.table, self._columns, self._threads)
        else:
            binned = all_binned.take(rows)
        return _Part(binned, self._objective.encode_rows(selected), weights)

    def _draw_training_part(self, iteration: int) -> _Part:
        data = self._data
        sample_weight = self._draw_weights(data, hp.SUBSAMPLE_ROWS, stream=1 + iteration)
        rows = np.flatnonzero((sample_weight > 0) | (self._validation_weights > 0))
        weights = np.vstack(
            [
                sample_weight[rows],
                self._training_masks[:, rows] * sample_weight[rows],
                self._validation_masks[:, rows] * self._validation_weights[rows],
            ]
        )
        # Binning all rows once pays when earlier draws have binned half as many.
        if self._all_binned is None and 2 * self._drawn_row_count > data.n_rows:
            self._all_binned = BinnedRows.from_table(data.table, self._columns, self._threads)
        self._drawn_row_count += len(rows)
        return self._make_part(data, rows, weights, self._all_binned)

    def _draw_validation_part(self, data: Dataset) -> _Part:
        validation_weight = self._draw_weights(data, hp.SUBSAMPLE_ROWS / 2, stream=0)
        rows = np.flatnonzero(validation_weight)
        is_validation_weight = np.arange(1 + 2 * self.n_runs) > self.n_runs
        return self._make_part(data, rows, np.outer(is_validation_weight, validation_weight[rows]))

    def draw(self, iteration: int) -> TrainingSubsample:
        """Return the subsample for a boosting iteration. The validation rows never change."""
        local_parts = [self._draw_training_part(iteration)]
        if self._validation_data is not None:
            local_parts.append(self._draw_validation_part(self._validation_data))
        parts = [part for parts in self.communicator.gather(local_parts) for part in parts]
        binned = BinnedRows.concatenate([part.binned for part in parts])
        row_data = RowData.concatenate([part.row_data for part in parts])
        weights = np.hstack([part.weights for part in parts])

        rng = np.random.default_rng(self._seed)
        hashes = mix_bits(binned.hash_rows(rng) + row_data.hash_rows(rng))
        _, distinct_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        binned = binned.take(distinct_rows)
        weights = binned.pad_rows(np.array([np.bincount(inverse, row) for row in weights]))
        return TrainingSubsample(
            rows=create_term_rows(binned, self._encoder),
            row_data=row_data.take(distinct_rows).apply(binned.pad_rows),
            sample_weight=weights[0],
            training_weights=weights[1 : 1 + self.n_runs],
            validation_weights=weights[1 + self.n_runs :],
        )
