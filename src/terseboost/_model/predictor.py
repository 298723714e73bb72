"""Evaluating terms on a table."""

import sys
from collections.abc import Sequence
from typing import cast

import numpy as np

from .._data.schema import Schema
from .._data.table import SparseTable, Table
from .._kernels.model.predict import (
    BLOCK_ROWS,
    MIN_BLOCK_ROWS,
    N_CONDITION_FIELDS,
    N_RAMP_FIELDS,
    NODE_GROUP_SIZE,
    PRODUCT,
    RULE,
    TREE,
    WORD_BITS,
    PackedTerms,
    add_scores_by_block,
    add_scores_by_row,
)
from .._kernels.vectors import allocate_aligned_zeros
from .._threads import Threads
from .linear import LinearTerms
from .lowering import Ramp, to_factor
from .terms import CONDITIONAL_KINDS, Condition, Term

_KIND_CODES = {"product": PRODUCT, "rule": RULE, "tree": TREE}
_MAX_BLOCK_ELEMENTS = 1 << 16
_MAX_BLOCK_OPERATIONS = 1 << 26  # bounds the delay of KeyboardInterrupt


class _ColumnLayout:
    """Assigns conditions to the kernel's input columns.

    A numeric feature has one column. A categorical feature has one per WORD_BITS conditions, with a
    table from category code to a bit mask of the conditions that contain the category.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.features: list[int] = []
        self.tables: list[np.ndarray] = []
        self._current_column: dict[int, tuple[int, int]] = {}  # by feature: (column, used bits)

    def add(self, condition: Condition) -> tuple[int, int]:
        """Register `condition` and return its (column, bit mask). The mask is 0 if numeric."""
        feature = condition.feature
        codes = condition.categories
        column, n_bits = self._current_column.get(feature, (0, WORD_BITS))
        if n_bits == WORD_BITS:
            column = len(self.features)
            n_bits = 0
            size = 0 if codes is None else len(self._schema.categories[feature]) + 1
            self.features.append(feature)
            self.tables.append(np.zeros(size, np.int32))
        self._current_column[feature] = column, n_bits + (codes is not None)
        if codes is None:
            return column, 0
        self.tables[column][1:][codes] |= 1 << n_bits
        return column, 1 << n_bits


def _pack_ramp(ramp: Ramp) -> tuple[float, ...]:
    """Return the kernel's record of a ramp: (origin, slope, minimum, missing)."""
    slope = min(abs(ramp.above - ramp.below) / (ramp.end - ramp.start), sys.float_info.max)
    if ramp.below < ramp.above:
        return ramp.start, slope, ramp.below, ramp.missing
    return ramp.end, -slope, ramp.above, ramp.missing


class Predictor:
    """Evaluates terms with the kernel. The summation order does not depend on the batch size."""

    def __init__(self, terms: Sequence[Term], schema: Schema, n_outputs: int) -> None:
        linear_terms = [term for term in terms if term.kind not in CONDITIONAL_KINDS]
        self._linear = LinearTerms(linear_terms, schema) if linear_terms else None
        terms = [term for term in terms if term.kind in CONDITIONAL_KINDS]
        condition_records: list[tuple[float, ...]] = []
        columns = _ColumnLayout(schema)
        thresholds = []
        term_records = []
        ramps = []
        ramp_columns = []
        ramp_offsets = [0]
        for term in terms:
            first_condition = len(condition_records)
            for node, condition in enumerate(term.conditions):
                children = term.children[node] if term.children else (0, 0)
                column, bit = columns.add(condition)
                if condition.ramp_end is not None:
                    ramp = cast(Ramp, to_factor(condition, signed=term.kind == "product"))
                    ramps.append(_pack_ramp(ramp))
                    ramp_columns.append(column)
                    continue
                condition_records.append(
                    (column, condition.missing, bit, *children, -int(condition.negated))
                )
                thresholds.append(condition.threshold)
            term_records.append((_KIND_CODES[term.kind], len(condition_records) - first_condition))
            ramp_offsets += [len(ramps)] * len(term.weights)
        self._column_features = np.array(columns.features, np.intp)
        self._features, self._column_indices = np.unique(self._column_features, return_inverse=True)
        table_sizes = np.array([len(table) for table in columns.tables], np.int64)
        self._packed = PackedTerms(
            terms=np.array(term_records, np.int64).reshape(-1, 2),
            conditions=np.array(condition_records, np.int64).reshape(-1, N_CONDITION_FIELDS),
            thresholds=np.array(thresholds, np.float64),
            tables=np.where(table_sizes > 0, np.cumsum(table_sizes) - table_sizes, -1),
            words=np.concatenate([np.zeros(0, np.int32), *columns.tables]),
            weights=np.concatenate([*(term.weights for term in terms), np.zeros((0, n_outputs))]),
            first_ramps=np.array(ramp_offsets, np.int64),
            ramp_columns=np.array(ramp_columns, np.int64),
            ramps=np.array(ramps, np.float64).reshape(-1, N_RAMP_FIELDS),
        )
        self._arrays = tuple(self._packed)
        vector_operations = self._packed.weights.size + len(condition_records) + 4 * len(ramps)
        self._operations_per_row = 1 + vector_operations / 8 + len(table_sizes)
        max_rows = min(
            _MAX_BLOCK_ELEMENTS / (len(self._features) + 1),
            _MAX_BLOCK_OPERATIONS / self._operations_per_row,
        )
        self._block_size = BLOCK_ROWS * max(4, int(max_rows) // BLOCK_ROWS)
        self._scratch_size = BLOCK_ROWS * (NODE_GROUP_SIZE + n_outputs + len(table_sizes))
        self._scratch_pool: list[tuple[np.ndarray, ...]] = []  # idle scratch buffers

    def add_scores(self, scores: np.ndarray, table: Table, threads: Threads) -> None:
        """Add the terms' outputs on the table's rows to `scores` (rows, outputs)."""
        if self._linear is not None:
            self._linear.add_scores(scores, table)
        if not len(self._packed.terms):
            return
        table, features = table.select_features(self._features)
        n_rows = len(scores)
        block_size = self._block_size
        float_rows = table.get_contiguous_rows()

        def score_rows(start: int) -> None:
            block_scores = scores[start : start + block_size]
            if float_rows is not None:
                self._run_kernel(
                    float_rows[start : start + block_size],
                    self._column_features,
                    float_rows.shape[1],
                    block_scores,
                )
            elif isinstance(table, SparseTable):
                rows = np.ascontiguousarray(
                    table.values[start : start + block_size].toarray(), float
                )
                self._run_kernel(rows, self._column_indices, len(features), block_scores)
            else:
                values = table.get_block(features, start, start + len(block_scores))
                self._run_kernel(values, self._column_indices * len(block_scores), 1, block_scores)

        threads.map(
            score_rows,
            range(0, n_rows, block_size),
            self._operations_per_row * (n_rows - block_size),
        )

    def is_small_batch(self, n_rows: int) -> bool:
        """Return whether `add_small_batch` can score `n_rows` rows."""
        return self._linear is None and 0 < n_rows <= self._block_size

    def add_small_batch(self, scores: np.ndarray, rows: np.ndarray) -> None:
        """Add the outputs for a contiguous float64 array that has a column for each feature."""
        self._run_kernel(rows, self._column_features, rows.shape[1], scores)

    def _run_kernel(
        self, values: np.ndarray, offsets: np.ndarray, row_stride: int, scores: np.ndarray
    ) -> None:
        """Add to `scores`; column j of row i is `values.flat[offsets[j] + i * row_stride]`."""
        flat_values = values.ravel()
        flat_values.setflags(write=False)  # one kernel specialization serves read-only input too
        try:
            scratch = self._scratch_pool.pop()
        except IndexError:
            scratch = (
                allocate_aligned_zeros((self._scratch_size,), np.float64),
                allocate_aligned_zeros((BLOCK_ROWS * len(offsets),), np.int32),
                np.zeros((len(self._packed.weights), 2), np.int64),
            )
        kernel = add_scores_by_row if len(scores) < MIN_BLOCK_ROWS else add_scores_by_block
        kernel(self._arrays, flat_values, offsets, row_stride, scores, *scratch)
        self._scratch_pool.append(scratch)
