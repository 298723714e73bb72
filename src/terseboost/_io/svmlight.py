"""Reading svmlight files, which hold a sparse matrix and its targets."""

import bisect
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy

from .._data.schema import Notation, Outputs
from .files import DataFile

_PART_BYTES = 1 << 24


def _format_label(label: float) -> str:
    return str(int(label)) if label.is_integer() else repr(label)


class SvmlightFile:
    def __init__(self, data: DataFile, saved_notation: Notation) -> None:
        self.path: Path = data.paths[0]
        user_zero_based = data.options.zero_based
        self.zero_based = saved_notation.zero_based if user_zero_based is None else user_zero_based

    def _try_parse(self, lines: list[bytes]) -> Any:
        """Return (X, labels per row), or the exception if `lines` are invalid."""
        from sklearn.datasets import load_svmlight_file  # a slow import

        try:
            text = io.BytesIO(b"".join(lines))
            return load_svmlight_file(text, multilabel=True, zero_based=self.zero_based)
        except (ValueError, OverflowError) as error:
            return error

    def _make_error(self, lines: list[bytes], lines_before: int, error: Exception) -> ValueError:
        """Build an error that names the first invalid line, found by bisection."""

        def is_prefix_invalid(n_lines: int) -> bool:
            return isinstance(self._try_parse(lines[:n_lines]), Exception)

        line = lines_before + bisect.bisect(range(len(lines)), False, lo=1, key=is_prefix_invalid)
        hint = " If features count from 0, pass --zero-based." if "index 0" in str(error) else ""
        return ValueError(f"Cannot read line {line} of {self.path} as svmlight: {error}{hint}")

    def iter_batches(self, n_features: int | None = None) -> Iterator[tuple[Any, list[Any]]]:
        """Yield matrices with each row's labels. Features beyond `n_features` are dropped."""
        with io.BufferedReader(pa.input_stream(str(self.path))) as file:
            lines_before = 0
            while lines := file.readlines(_PART_BYTES):
                if isinstance(parsed := self._try_parse(lines), Exception):
                    raise self._make_error(lines, lines_before, parsed)
                X = scipy.sparse.csr_array(parsed[0])
                labels = parsed[1]
                X.resize((X.shape[0], n_features or X.shape[1]))
                lines_before += len(lines)
                if labels:
                    yield X, labels

    def read_all(
        self, n_features: int | None = None, outputs: Outputs | None = None
    ) -> tuple[Any, pa.Table]:
        """Return X and y. Several labels become a column each: those of `outputs`, if given."""
        batches = list(self.iter_batches(n_features))
        if not batches:
            raise ValueError(f"{self.path} is empty.")
        for X, _ in batches:
            X.resize((X.shape[0], max(batch.shape[1] for batch, _ in batches)))
        X = scipy.sparse.vstack([X for X, _ in batches])
        labels = [row for _, rows in batches for row in rows]
        if all(len(row) == 1 for row in labels) and (outputs is None or outputs.flat):
            return X, pa.table({"target": np.array(labels)[:, 0]})
        label_sets = [set(map(_format_label, row)) for row in labels]
        names = sorted(set().union(*label_sets), key=float)
        if outputs is not None:
            names = list(outputs.names or map(str, range(outputs.count)))
        return X, pa.table({name: [int(name in row) for row in label_sets] for name in names})
