"""64-bit hashes that depend only on the values, not on the worker or the storage format."""

import hashlib
from collections.abc import Iterable

import numpy as np

from .table import SparseTable, Table

_CHUNK_ROWS = 2048
_CHUNK_COLUMNS = 32


def mix_bits(bits: np.ndarray, salt: np.ndarray | int = 0) -> np.ndarray:
    """Apply a 64-bit mixing function, a different one for each `salt`. Zero maps to zero."""
    hashes = bits.view(np.uint64)
    hashes = hashes ^ (hashes >> np.uint64(32))
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(29)
    hashes *= (2 * np.array(salt, np.uint64, ndmin=1) + 1) * np.uint64(0xBF58476D1CE4E5B9)
    hashes ^= hashes >> np.uint64(32)
    return hashes


def hash_rows(table: Table, features: np.ndarray) -> np.ndarray:
    """Return a hash of each row's values in `features`."""
    hashes = np.zeros(table.n_rows, np.uint64)
    if isinstance(table, SparseTable):
        entries = table.values[:, features].tocoo()
        np.add.at(
            hashes, entries.row, mix_bits(entries.data.astype(float) + 0.0, features[entries.col])
        )
        return hashes
    for start in range(0, table.n_rows, _CHUNK_ROWS):
        stop = min(start + _CHUNK_ROWS, table.n_rows)
        for offset in range(0, len(features), _CHUNK_COLUMNS):
            chunk_features = features[offset : offset + _CHUNK_COLUMNS]
            values = table.get_block(chunk_features, start, stop) + 0.0  # converts -0.0 to 0.0
            hashes[start:stop] += mix_bits(values, chunk_features[:, None]).sum(axis=0)
    return hashes


def hash_strings(texts: Iterable[str]) -> np.ndarray:
    """Return a BLAKE2 hash of each string. The built-in `hash` differs between processes."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), np.uint64)
