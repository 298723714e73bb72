"""The per-row values that travel with binned features through subsampling and deduplication."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class RowData(NamedTuple):
    """Arrays whose last axis is the rows.

    Every method covers every field, so a new field cannot be left out of the hash by which
    equal rows are merged.
    """

    targets: np.ndarray  # (outputs, rows), in training units
    class_weights: np.ndarray  # (1 or outputs, rows); 0 for a missing target
    offset: np.ndarray  # (1, rows): added to the boosted scores

    @classmethod
    def concatenate(cls, parts: Sequence["RowData"]) -> "RowData":
        return cls(*(np.hstack(arrays) for arrays in zip(*parts, strict=True)))

    def apply(self, function: Callable[[np.ndarray], np.ndarray]) -> "RowData":
        return RowData(*map(function, self))

    def take(self, rows: np.ndarray) -> "RowData":
        return self.apply(lambda array: array[:, rows])

    def hash_rows(self, rng: np.random.Generator) -> np.ndarray:
        """Return a uint64 for each row: a random linear combination of its float32 bits."""
        bits = np.vstack(self).astype(np.float32).view(np.uint32)
        return np.asarray(rng.integers(2**64, size=len(bits), dtype=np.uint64) @ bits)
