"""Vectorized operations on per-row arrays, which are padded to a multiple of `LANES` rows."""

import numpy as np

from ..jit import helper
from ..vectors import count_bits, load, splat, store, sum_lanes, to_bits

LANES = 16
_FLOAT32_SUM_BLOCKS = 64  # vectors summed in float32 before adding to the float64 total
# For each byte value, the indices of its set bits, followed by those of its clear bits.
_SET_BITS = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1 == 0, kind="stable").astype("u4")


@helper
def fill(values: np.ndarray, value: float) -> None:
    for index in range(values.size):
        values[index] = value


@helper
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return the dot product of two float32 arrays as a float64."""
    total = 0.0
    n_blocks = left.size // LANES
    for start in range(0, n_blocks, _FLOAT32_SUM_BLOCKS):
        partial_sum = splat(0, np.float32, LANES)
        stop = start + _FLOAT32_SUM_BLOCKS
        for block in range(start, stop if stop < n_blocks else n_blocks):
            partial_sum += load(left, block, LANES) * load(right, block, LANES)
        total += sum_lanes(partial_sum)
    return total


@helper
def find_nonzero(values: np.ndarray, out: np.ndarray) -> int:
    """Write the indices of the nonzero `values` to `out`, ascending, and return their count."""
    count = 0
    for block in range(values.size // 8):
        bits = to_bits(abs(load(values, block, 8)) > 0)
        store(out[count:], 0, load(_SET_BITS, bits, 8) + 8 * block)
        count += count_bits(bits)
    return count
