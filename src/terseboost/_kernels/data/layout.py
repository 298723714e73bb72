"""Memory layout of binned rows and their histograms.

A *row set* is a bitset: an int64 array with one bit per row, and zeros after the last row.

A *histogram* is int32 of shape (chunks, slots, lanes). A slot is one bin of one column, and a chunk
is `lanes` outputs. Integer sums are exact, so they do not depend on the row order, the storage
format or the thread count.
"""

from typing import NamedTuple

import numpy as np

# The maximum number of columns in a dense tile. The CPU pipelines a row's additions to different
# columns. Their bins are interleaved with this stride, so each column's offset is a constant.
TILE_WIDTH = 16

# Fields of `Layout.columns`.
FIRST_SLOT = 0
N_BINS = 1  # excluding the missing-value bin
HAS_MISSING = 2  # if true, bin N_BINS holds the missing values
IS_NOMINAL = 3
ZERO_BIN = 4  # the bin that a sparse column does not store
MOST_FREQUENT_BIN = 5  # by sample weight
FEATURE = 6  # the column's index in the input table

# Fields of `Layout.tiles`.
FIRST_COLUMN = 0
TOTAL_SLOT = 1  # holds the sum over all rows; the slots of the tile's columns follow it


def count_bitset_words(n_rows: int) -> int:
    """Return the number of words in a row set: at least 1, so that word 0 is always readable."""
    return max(1, -(-n_rows // 64))


def pack_row_set(mask: np.ndarray) -> np.ndarray:
    """Pack a boolean mask into a row set."""
    padded = np.zeros(count_bitset_words(len(mask)) * 64, bool)
    padded[: len(mask)] = mask
    return np.packbits(padded, bitorder="little").view(np.int64)


class Layout(NamedTuple):
    """Binned columns, dense before sparse, partitioned into tiles.

    A column is sparse if it is mostly zero or has too many bins for a byte. A tile's histogram fits
    in the CPU cache and is built by one thread.
    """

    columns: np.ndarray  # int64 (columns, fields)
    tiles: np.ndarray  # int64 (tiles + 1, fields); the last row holds the end offsets
    codes: np.ndarray  # uint8 (words of a row set, dense columns, 64 rows): each row's bin
    row_start: np.ndarray  # int64 (sparse tiles, rows + 1) into `row_slots`
    row_slots: np.ndarray  # uint32: the slots of each row in each sparse tile
