"""Training or validation rows, with their targets and weights."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._communicator import Communicator
from .partitioning import Partitioning
from .table import DenseTable, Table

_MAX_TOTAL_REPEATS = 2**18  # more would leave too little fixed-point precision per repeat


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    y: np.ndarray  # from `encode_classes` or `encode_values`
    weights: np.ndarray  # the sample weights; all positive
    partitioning: Partitioning
    class_weights: np.ndarray | None = None  # (n_rows,), or (n_rows, n_outputs) if multilabel
    offset: np.ndarray | None = None  # (n_rows,), added to the score; see `split_offset`
    has_counts: bool = False  # whether the weights are known to count independent rows
    weight_scale: float = 1.0  # the user's sample weights are `weights` times this

    @property
    def n_rows(self) -> int:
        """The number of rows on this worker."""
        return len(self.weights)

    @property
    def communicator(self) -> Communicator:
        return self.partitioning.communicator

    def take(self, rows: np.ndarray) -> Self:
        class_weights = None if self.class_weights is None else self.class_weights[rows]
        return type(self)(
            table=self.table.take(rows),
            y=self.y[rows],
            weights=self.weights[rows],
            partitioning=self.partitioning.take(rows),
            class_weights=class_weights,
            offset=None if self.offset is None else self.offset[rows],
            has_counts=self.has_counts,
            weight_scale=self.weight_scale,
        )

    def drop_table(self) -> Self:
        """Return a copy with an empty table, to free the copy made of sparse input."""
        return replace(self, table=DenseTable(self.table.schema, np.empty((0, 0))))

    def compute_loss_weights(self) -> np.ndarray:
        """Return sample weight times class weight, as (n_rows, 1) or (n_rows, n_outputs)."""
        return self._apply_class_weights(self.weights)

    @property
    def _has_frequency_weights(self) -> bool:
        """Whether the sample weights are integers with a sum small enough to act as repeats."""
        if self.communicator.sum(self.weights.sum()) > _MAX_TOTAL_REPEATS:
            return False
        return not self.communicator.any((self.weights != np.floor(self.weights)).any())

    def get_repeat_counts(self) -> np.ndarray:
        """Return each row's repeat count: its frequency weight, or else 1.

        Kernels quantize a row's values before multiplying by this count, so a frequency weight is
        exactly equivalent to duplicated rows.
        """
        if self._has_frequency_weights:
            return self.weights.astype(np.int32)
        return np.ones(self.n_rows, np.int32)

    def normalize_weights(self) -> Self:
        """Rescale non-frequency weights to mean 1, since their sum is not a sample size."""
        if self.has_counts:
            return self
        if self._has_frequency_weights or not self.communicator.any((self.weights != 1).any()):
            return self
        mean = self.communicator.sum(self.weights.sum()) / self.partitioning.n_rows
        return replace(self, weights=self.weights / mean, weight_scale=self.weight_scale * mean)

    def compute_weights_per_repeat(self) -> np.ndarray:
        """Return the loss weights divided by the repeat counts."""
        return self._apply_class_weights(self.weights / self.get_repeat_counts())

    def _apply_class_weights(self, weights: np.ndarray) -> np.ndarray:
        if self.class_weights is None:
            return weights[:, None]
        if self.class_weights.ndim == 2:
            return weights[:, None] * self.class_weights
        return weights[:, None] * self.class_weights[:, None]
