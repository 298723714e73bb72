"""Aligns X and the other per-row arguments into common partitions on the cluster."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from dask.delayed import delayed

from .._data.inputs import as_array
from .._data.partitioning import DelayedPartitions, is_dask
from .lazy import rechunk_full_rows
from .waiting import gather_results, wait_for_futures

_CHUNK_ELEMENTS = 1 << 16


class Partitions(NamedTuple):
    """Each future is a tuple with the same rows of every argument in `names`, X first."""

    names: Sequence[str]
    futures: Sequence[Any]
    sizes: np.ndarray
    empty_partition: tuple[Any, ...]  # used by a worker that holds no partition


def _stack_column_major(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate arrays in Fortran order, which binning reads, in cache-sized chunks."""
    chunk_rows = 1 + _CHUNK_ELEMENTS // max(1, math.prod(parts[0].shape[1:]))
    blocks = [
        part[start : start + chunk_rows]
        for part in parts
        for start in range(0, len(part) or 1, chunk_rows)
    ]
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    return np.concatenate(blocks, out=np.empty(shape, np.result_type(*parts), order="F"))


def concatenate_parts(parts: Sequence[Any]) -> Any:
    """Concatenate arrays, sparse arrays, series or data frames along the rows."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if sp.issparse(first):
        return sp.vstack(parts, format="csr")
    if isinstance(first, np.ndarray):
        return _stack_column_major([as_array(part) for part in parts])
    if isinstance(first, pa.Table):
        return pa.concat_tables(parts, promote_options="permissive")
    if isinstance(first, nw.Series):
        return nw.from_native(concatenate_parts([part.to_frame().to_arrow() for part in parts]))[
            first.name
        ]
    from dask.dataframe.dispatch import concat

    # `ignore_order` merges categoricals that differ, but also drops the order of those that agree.
    merged = concat(list(parts), ignore_order=True)
    if first.ndim == 1:
        is_ordered = _is_ordered_in_all([part.dtype for part in parts])
        return merged.astype(first.dtype) if is_ordered else merged
    for label, *dtypes in zip(first.columns, *(part.dtypes for part in parts), strict=True):
        if _is_ordered_in_all(dtypes):
            merged[label] = merged[label].astype(dtypes[0])
    return merged


def _is_ordered_in_all(dtypes: Sequence[Any]) -> bool:
    """Return whether all of `dtypes` are the same ordered categorical type."""
    return all(getattr(dtype, "ordered", False) and dtype == dtypes[0] for dtype in dtypes)


def _get_row_indexer(values: Any) -> Any:
    return values.tocsr() if sp.issparse(values) else getattr(values, "iloc", values)


def _slice_rows(values: Any, start: int, stop: int) -> Any:
    return _get_row_indexer(values)[start:stop]


def _count_rows(values: Any) -> int:
    return int(values.shape[0])


def _make_tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _make_empty_partition(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return zero-row copies of `parts`. A view would keep and serialize the whole partition."""
    no_indices = np.zeros(0, np.intp)
    return tuple(
        part.take(no_indices) if isinstance(part, pa.Table) else _get_row_indexer(part)[no_indices]
        for part in parts
    )


def _to_pandas_or_array(values: Any) -> Any:
    native = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame | nw.Series):
        return native.to_pandas()
    return values if sp.issparse(values) else as_array(values)


def _to_delayed_blocks(values: Any) -> list[Any]:
    if isinstance(values, DelayedPartitions):
        return list(values.delayed)
    if not is_dask(values):
        return [delayed(_to_pandas_or_array(values), traverse=False)]
    # If optimized separately, X and y could each run their own shuffle and differ in row order.
    if hasattr(values, "chunks"):
        return list(rechunk_full_rows(values).to_delayed(optimize_graph=False).ravel())
    return list(values.to_delayed(optimize_graph=False))


def _align_partitions(
    blocks: Sequence[Any], sizes: np.ndarray, target_sizes: np.ndarray
) -> list[Any]:
    """Repartition `blocks`, with row counts `sizes`, into delayed blocks of `target_sizes`."""
    if np.array_equal(sizes, target_sizes):
        return [delayed(block) for block in blocks]
    starts = np.append(0, np.cumsum(sizes)).tolist()
    partitions = []
    for start, stop in itertools.pairwise(np.append(0, np.cumsum(target_sizes)).tolist()):
        overlapping = range(
            np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, stop)
        )
        slices = [
            delayed(_slice_rows)(blocks[index], max(start - starts[index], 0), stop - starts[index])
            for index in overlapping
        ]
        partitions.append(delayed(concatenate_parts)(slices))
    return partitions


def create_partitions(client: Any, values: Mapping[str, Any]) -> Partitions:
    """Compute `values` on the cluster, partitioned like the first. Drop empty partitions."""
    name, X = next(iter(values.items()))
    if getattr(X, "ndim", 2) != 2:
        raise ValueError(
            f"{name} must be a table of rows and columns but has {X.ndim} dimension(s)."
        )
    blocks = [_to_delayed_blocks(argument) for argument in values.values()]
    block_futures = client.compute(
        [block for argument_blocks in blocks for block in argument_blocks], optimize_graph=False
    )
    counts = gather_results(client, client.map(_count_rows, block_futures))
    bounds = list(
        itertools.pairwise(
            np.append(0, np.cumsum([len(argument_blocks) for argument_blocks in blocks]))
        )
    )
    sizes = [np.array(counts[start:stop]) for start, stop in bounds]
    if not sizes[0].any():
        raise ValueError(f"{name} has 0 sample(s) while a minimum of 1 is required.")
    for argument_name, argument_sizes in zip(values, sizes, strict=True):
        if argument_sizes.sum() != sizes[0].sum():
            raise ValueError(
                f"{argument_name} has {argument_sizes.sum()} rows, but {name} has {sizes[0].sum()}."
            )
    aligned = [
        _align_partitions(block_futures[start:stop], argument_sizes, sizes[0])
        for (start, stop), argument_sizes in zip(bounds, sizes, strict=True)
    ]
    nonempty_indices = np.flatnonzero(sizes[0])
    futures = client.compute(
        [delayed(_make_tuple)(*(parts[index] for parts in aligned)) for index in nonempty_indices]
    )
    wait_for_futures(client, futures)
    (empty_partition,) = gather_results(client, [client.submit(_make_empty_partition, futures[0])])
    return Partitions(
        names=list(values),
        futures=futures,
        sizes=sizes[0][nonempty_indices],
        empty_partition=empty_partition,
    )
