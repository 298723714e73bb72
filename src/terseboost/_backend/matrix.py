"""The matrix operations that the solver uses, and their in-memory implementation."""

from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
import scipy.sparse as sp

from .._data.partitioning import Partitioning
from .._kernels.linear.sparse_products import add_sparse_product, compute_transposed_product
from .._threads import Threads

_BLOCK_ELEMENTS = 1 << 16  # fixed, so that sums do not depend on the number of threads
_MAX_GRAM_ELEMENTS = 1 << 25
# Sparse columns are densified if that multiplies the number of stored elements by at most this.
_MAX_FILL_RATIO = 3


class Matrix(Protocol):
    """A design matrix X. The solver uses Gram matrices for coordinate descent if `is_dense`.

    On a cluster, the rows are a worker's local rows, and sums over rows cover all workers.
    """

    shape: tuple[int, int]
    is_dense: bool

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        """Return `X @ weights`, of shape (rows, outputs)."""

    def multiply_transposed(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        """Return `X.T @ values`, of shape (columns, outputs). `squared` uses `X**2` for X."""

    def take(self, columns: np.ndarray, n_grams: int) -> "Matrix":
        """Return the sorted `columns`, in the best format for `n_grams` Gram matrices."""

    def get_dense_rows(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return `rows` of an all-dense or all-sparse matrix. The result may be a view."""

    def to_csc(self) -> Any:
        """Return the matrix as a CSC array."""


class StoredMatrix:
    """Dense columns, of floats or booleans, followed by sparse ones."""

    def __init__(
        self, dense: np.ndarray, sparse: Any, partitioning: Partitioning, threads: Threads
    ) -> None:
        self._dense = dense
        self._partitioning = partitioning
        self._threads = threads
        self._sparse = sparse if sparse is not None and sparse.shape[1] else None
        self.is_dense = self._sparse is None
        n_rows, n_dense = dense.shape
        self.shape = n_rows, n_dense + (0 if self.is_dense else sparse.shape[1])
        block_rows = max(256, _BLOCK_ELEMENTS // max(1, n_dense))
        self._blocks = [
            slice(start, start + block_rows) for start in range(0, n_rows or 1, block_rows)
        ]

    @cached_property
    def _csc(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return get_csc_arrays(self._sparse)

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        n_dense = self._dense.shape[1]
        allocate = np.empty if n_dense else np.zeros
        # The loss reads each output's scores contiguously. The sparse kernel needs C order.
        order: Literal["C", "F"] = "F" if self.is_dense else "C"
        out = allocate((self.shape[0], weights.shape[1]), order=order)

        def multiply_block(rows: slice) -> None:
            block = self._dense[rows].astype(float, copy=False)
            np.matmul(weights[:n_dense].T, block.T, out=out[rows].T)

        self._threads.map(multiply_block, self._blocks if n_dense else (), self._dense.size)
        if self._sparse is not None:
            add_sparse_product(*self._csc, np.ascontiguousarray(weights[n_dense:]), out)
        return out

    def multiply_transposed(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        n_dense = self._dense.shape[1]
        out = np.empty((self.shape[1], values.shape[1]))

        def multiply_block(rows: slice) -> np.ndarray:
            block = self._dense[rows]
            return values[rows].T @ (block * block if squared else block).astype(float, copy=False)

        if n_dense:
            first, *rest = self._threads.map(multiply_block, self._blocks, self._dense.size)
            out[:n_dense] = sum(rest, first).T
        if self._sparse is not None:
            indptr, rows, entries = self._csc
            entries = entries**2 if squared else entries
            values = np.ascontiguousarray(values)
            compute_transposed_product(indptr, rows, entries, values, out[n_dense:])
        return np.asarray(self._partitioning.communicator.sum(out))

    def take(self, columns: np.ndarray, n_grams: int) -> "StoredMatrix":
        n_rows, n_dense = self._dense.shape
        n_dense_selected = np.searchsorted(columns, n_dense)
        dense = (
            self._dense
            if n_dense_selected == n_dense
            else np.take(self._dense, columns[:n_dense_selected], axis=1)
        )
        sparse = None
        if self._sparse is not None and n_dense_selected < len(columns):
            takes_all_sparse = len(columns) - n_dense_selected == self._sparse.shape[1]
            sparse = (
                self._sparse
                if takes_all_sparse
                else self._sparse[:, columns[n_dense_selected:] - n_dense]
            )
        submatrix = StoredMatrix(dense, sparse, self._partitioning, self._threads)
        n_stored = self._partitioning.communicator.sum(
            dense.size + (0 if sparse is None else sparse.nnz)
        )
        gram_fits = n_grams * len(columns) ** 2 <= _MAX_GRAM_ELEMENTS
        if not gram_fits or self._partitioning.n_rows * len(columns) > _MAX_FILL_RATIO * n_stored:
            return StoredMatrix(
                np.empty((n_rows, 0)), submatrix.to_csc(), self._partitioning, self._threads
            )
        if sparse is None:
            return submatrix
        return StoredMatrix(
            np.hstack([dense, sparse.toarray(order="C")]), None, self._partitioning, self._threads
        )

    def get_dense_rows(self, rows: np.ndarray | slice) -> np.ndarray:
        if self._sparse is not None:
            return np.asarray(self._sparse[rows].toarray())
        return self._dense[rows] if isinstance(rows, slice) else self._dense.take(rows, axis=0)

    def to_csc(self) -> Any:
        if self._sparse is None:
            return sp.csc_array(self._dense, dtype=float)
        if not self._dense.shape[1]:
            return self._sparse
        return sp.hstack([sp.csc_array(self._dense, dtype=float), self._sparse], format="csc")


def get_csc_arrays(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (indptr, indices, data) of a CSC array, in the dtypes that the kernels expect."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data
