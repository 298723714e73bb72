"""Operations on Dask collections that need no cluster. Dask is imported on first use."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._data.inputs import InputData
from .._data.partitioning import Partitioning, WorkerInput, is_dask


def compute_dask_collections(*values: Any) -> tuple[Any, ...]:
    """Return `values` with every Dask collection computed."""
    if not any(map(is_dask, values)):
        return values
    from dask.base import compute

    return tuple(compute(*values))


def make_empty_input(X: Any) -> InputData:
    """Return an input with the columns of `X` and no rows, without computing `X`."""
    if hasattr(X, "columns"):
        from dask.dataframe.dispatch import make_meta

        return InputData(WorkerInput(make_meta(X), Partitioning.from_row_count(1)))
    return InputData(
        WorkerInput(np.empty((0, *X.shape[1:]), X.dtype), Partitioning.from_row_count(1))
    )


def rechunk_full_rows(array: Any) -> Any:
    """Rechunk `array` so that each block spans all columns."""
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def iter_partitions(X: Any) -> Iterator[Any]:
    """Yield the non-empty partitions of a Dask collection one at a time, or else X itself."""
    if not is_dask(X):
        yield X
        return
    for partition in _to_delayed_partitions(X):
        rows = partition.compute()
        if rows.shape[0]:
            yield rows


def _to_delayed_partitions(X: Any) -> Any:
    return X.to_delayed() if hasattr(X, "columns") else rechunk_full_rows(X).to_delayed().ravel()


def _apply_if_nonempty(
    partition: Any, function: Callable[[Any], np.ndarray], empty_result: np.ndarray
) -> np.ndarray:
    return function(partition) if partition.shape[0] else empty_result


def map_rows(function: Callable[[Any], np.ndarray], X: Any, empty_result: np.ndarray) -> Any:
    """Apply `function` lazily to each partition. `empty_result` is its value for no rows."""
    import dask.array as da
    from dask.delayed import delayed

    # As a graph node, `function` is serialized once per worker instead of once per partition.
    delayed_function = delayed([function], traverse=False)[0]
    # Dask fails to optimise some graphs in which `map_partitions` turns a frame into an array.
    partitions = _to_delayed_partitions(X)
    sizes = [np.nan] * len(partitions) if hasattr(X, "columns") else X.chunks[0]
    results = [
        da.from_delayed(
            delayed(_apply_if_nonempty)(partition, delayed_function, empty_result),
            (size, *empty_result.shape[1:]),
            meta=empty_result,
        )
        for partition, size in zip(partitions, sizes, strict=True)
    ]
    return da.concatenate(results, allow_unknown_chunksizes=True)
