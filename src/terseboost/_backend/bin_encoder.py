"""Converting binned rows to the kernels' `BinnedData`, in fine and in coarse bins."""

import numpy as np

from .._kernels.terse.binned_data import (
    FIRST_BIN,
    FIRST_ENTRY,
    KIND,
    MAX_CENTERED_VALUE,
    N_BINS,
    NOMINAL,
    STOP_ENTRY,
    ZERO_BIN,
    BinnedData,
    lookup_codes,
)
from .._kernels.vectors import allocate_aligned
from .binned_rows import BinnedColumns, BinnedRows

_N_COARSE_BINS = 32
# With more dense columns, each is used too rarely for its `centered_values` to save time.
_MAX_CENTERED_COLUMNS = 100


def _map_codes(table: np.ndarray, fields: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Replace each of `codes` (columns, rows) with its entry in `table` (all columns' bins,)."""
    out = allocate_aligned(codes.shape, table.dtype)
    lookup_codes(table, fields, codes, out)
    return out


class BinEncoder:
    """Per-bin lookup tables that convert any `BinnedRows` of the same columns to `BinnedData`."""

    def __init__(self, columns: BinnedColumns) -> None:
        self._columns = columns
        fields = columns.fields
        # These arrays have one element per fine bin, including each column's missing-value bin.
        bin_columns = np.repeat(np.arange(len(fields)), fields[:, N_BINS] + 1)
        first_bins, n_bins, kinds = fields[bin_columns][:, [FIRST_BIN, N_BINS, KIND]].T
        bin_indices = np.arange(len(bin_columns)) - first_bins
        is_missing_bin = bin_indices == n_bins
        centered_means = columns.means - columns.means[first_bins + n_bins // 2]
        self._centered_means = centered_means.clip(-MAX_CENTERED_VALUE, MAX_CENTERED_VALUE).astype(
            np.float32
        )
        self._centered_means[is_missing_bin & (kinds != NOMINAL)] = np.nan

        # Coarse bins are narrower towards the tails, to resolve rare events.
        quantiles = bin_indices / n_bins
        warped = np.round(_N_COARSE_BINS / 2 * (quantiles + np.arccos(1 - 2 * quantiles) / np.pi))
        is_boundary = (n_bins <= _N_COARSE_BINS) | (kinds == NOMINAL) | is_missing_bin
        is_boundary |= (bin_indices == 0) | (np.diff(warped, prepend=-1) > 0)
        coarse_ids = np.cumsum(is_boundary) - 1  # numbered across all columns
        self.fine_bins = bin_indices[is_boundary]
        self._coarse_codes = (coarse_ids - coarse_ids[first_bins]).astype(np.uint16)
        self._coarse_fields = fields.copy()
        self._coarse_fields[:, FIRST_BIN] = coarse_ids[fields[:, FIRST_BIN]]
        for field in N_BINS, ZERO_BIN:
            self._coarse_fields[:, field] = self._coarse_codes[
                fields[:, FIRST_BIN] + fields[:, field]
            ]
        weights = columns.weights + 1e-300
        weight_fractions = weights / np.bincount(coarse_ids, weights)[coarse_ids]
        self._coarse_edges = columns.edges[is_boundary]
        offsets = columns.means - self._coarse_edges[coarse_ids]
        self._coarse_means = self._coarse_edges + np.bincount(
            coarse_ids, offsets * weight_fractions
        )

    def encode_fine(self, rows: BinnedRows) -> BinnedData:
        """Return `rows` in fine bins, padded to `rows.n_padded` rows."""
        columns = self._columns
        fields = columns.fields.copy()
        fields[columns.n_dense :, FIRST_ENTRY] = rows.sparse.indptr[:-1]
        fields[columns.n_dense :, STOP_ENTRY] = rows.sparse.indptr[1:]
        codes = np.zeros((columns.n_dense, rows.n_padded), np.uint16)
        codes[:, : rows.n_rows] = rows.dense
        codes_to_center = codes if len(codes) <= _MAX_CENTERED_COLUMNS else codes[:0]
        return BinnedData(
            columns=fields,
            edges=columns.edges,
            means=columns.means,
            codes=codes,
            entry_rows=rows.sparse.indices.astype(np.uint32),
            entry_codes=rows.sparse.data - np.uint16(1),
            centered_values=_map_codes(self._centered_means, fields, codes_to_center),
        )

    def encode_coarse(self, fine: BinnedData) -> BinnedData:
        """Return the rows of `fine` in coarse bins."""
        entry_fields = [FIRST_ENTRY, STOP_ENTRY]
        fields = self._coarse_fields.copy()
        fields[:, entry_fields] = fine.columns[:, entry_fields]
        entry_counts = np.diff(fields[:, entry_fields]).ravel()
        entry_first_bins = fine.columns[:, FIRST_BIN].repeat(entry_counts)
        return fine._replace(
            columns=fields,
            edges=self._coarse_edges,
            means=self._coarse_means,
            codes=_map_codes(self._coarse_codes, fine.columns, fine.codes),
            entry_codes=self._coarse_codes[entry_first_bins + fine.entry_codes],
        )
