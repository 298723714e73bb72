"""Read the training files on a Dask cluster's workers, with the result of a local read."""

import contextlib
import functools
import itertools
import logging
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import distributed
import joblib
import numpy as np
import pyarrow as pa
from dask.delayed import delayed

from .._data.partitioning import DelayedPartitions
from .._data.schema import Kind, Notation
from .._distributed.waiting import gather_results
from .._io import categories
from .._io.cells import RawColumn
from .._io.diagnostics import LOCATION_COLUMN, WEIGHT_COLUMN, Diagnostics
from .._io.files import DataFile, FilePart
from .._io.targets import (
    convert_to_rates,
    drop_unlabelled_rows,
    read_weights,
    to_estimator_target,
    try_cast_to_integer,
)
from .._io.training_input import (
    ColumnRoles,
    TrainingData,
    TypeInference,
    open_training,
    read_groups,
)
from .._io.type_inference import get_column_kind
from .._io.values import ValueReader

_TYPE_INFERENCE_ROWS = 100_000
_MAX_TARGET_VALUES = 1000  # distinct values kept to infer the task
_MERGE_FAN_IN = 8


@contextlib.contextmanager
def connect_to_cluster(scheduler: str | None, n_workers: int | None) -> Iterator[Any]:
    """Yield a Dask client of `scheduler`, or of `n_workers` new workers bound to loopback."""
    with contextlib.ExitStack() as stack:
        if n_workers is None:
            yield stack.enter_context(distributed.Client(scheduler))
        else:
            cluster = distributed.LocalCluster(
                n_workers=n_workers,
                threads_per_worker=max(1, joblib.cpu_count() // n_workers),
                host="127.0.0.1",
                security=True,  # without TLS keys, other local users could run code on the workers
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=0,  # a worker that paused for lack of memory would block the others
                silence_logs=logging.CRITICAL,
            )
            yield stack.enter_context(distributed.Client(stack.enter_context(cluster)))


class _PartitionStats(NamedTuple):
    """Statistics of one or more partitions, which the client merges over all rows."""

    n_rows: int
    category_counts: dict[str, categories.CategoryCounts | None]  # of the columns to normalize
    target_values: dict[str, list[Any]]
    float_targets: set[str]
    is_weighted: bool
    diagnostics: list[Any]


class _PartitionReader(NamedTuple):
    """Reads partitions with the column types that were inferred from the first rows."""

    data_file: DataFile
    roles: ColumnRoles
    notation: Notation
    column_kinds: dict[str, Kind]
    keep_na_columns: set[str]
    columns_to_normalize: Sequence[str]  # whose categories may have spelling variants

    def read_partition(self, partition: FilePart) -> tuple[pa.Table, _PartitionStats]:
        """Return the partition's typed columns and its statistics."""
        file = open_training(self.data_file, self.roles)
        value_reader = ValueReader(self.data_file.options, self.notation)
        file.value_reader = value_reader
        target_names = self.roles.targets

        def convert_column(rows: pa.Table, name: str) -> Any:
            values = RawColumn(rows, name, file.diagnostics)
            kind = self.column_kinds[name]
            if kind == "category":
                keep_na = name in self.keep_na_columns
                return categories.read_categories(values, value_reader, keep_na)
            return value_reader.convert(values, kind, ", or pass --categorical")

        rows = file.read(partition)
        y = {name: convert_column(rows, name) for name in target_names}
        rows, y = drop_unlabelled_rows(file, rows, y)
        feature_names = [name for name in self.column_kinds if name not in target_names]
        X = {name: convert_column(rows, name) for name in feature_names}
        weights = read_weights(file, rows, next(iter(self.roles.weight), None))
        internal_columns = {
            LOCATION_COLUMN: rows[LOCATION_COLUMN],
            WEIGHT_COLUMN: np.ones(len(rows)) if weights is None else weights,
        }
        table = pa.table(X | y | internal_columns | read_groups(file, rows, self.roles))
        y = {name: try_cast_to_integer(y[name]) for name in y}
        file.diagnostics.raise_errors()
        stats = _PartitionStats(
            n_rows=len(table),
            category_counts={
                name: categories.count_categories(RawColumn(table, name, file.diagnostics))
                for name in self.columns_to_normalize
            },
            target_values={name: y[name].unique()[:_MAX_TARGET_VALUES].to_pylist() for name in y},
            float_targets={name for name in y if pa.types.is_floating(y[name].type)},
            is_weighted=weights is not None,
            diagnostics=file.diagnostics.occurrences,
        )
        return table, stats

    def build_fit_arguments(
        self,
        spellings: dict[str, dict[str, str]],
        float_targets: set[str],
        partition: tuple[pa.Table, _PartitionStats],
    ) -> tuple[Any, ...]:
        """Return (X, y, sample_weight, groups) for a result of `read_partition`."""
        table, _ = partition
        diagnostics = Diagnostics(self.data_file.paths)
        columns = {name: table[name] for name in self.column_kinds}
        for name, replacements in spellings.items():
            columns[name] = categories.apply_spellings(
                RawColumn(table, name, diagnostics), replacements
            )
        y = {name: columns.pop(name) for name in self.roles.targets}
        y |= {name: try_cast_to_integer(y[name]) for name in y if name not in float_targets}
        groups = to_estimator_target(table.select(self.roles.groups)) if self.roles.groups else None
        return (
            pa.table(columns),
            to_estimator_target(pa.table(y)),
            table[WEIGHT_COLUMN].to_numpy(),
            groups,
        )


def _merge_stats(*partitions: _PartitionStats) -> _PartitionStats:
    category_counts = {}
    for name in partitions[0].category_counts:
        counts = (stats.category_counts[name] for stats in partitions)
        category_counts[name] = functools.reduce(categories.merge_category_counts, counts)
    target_values = {}
    for name in partitions[0].target_values:
        values = itertools.chain.from_iterable(stats.target_values[name] for stats in partitions)
        target_values[name] = list(dict.fromkeys(values))[:_MAX_TARGET_VALUES]
    return _PartitionStats(
        n_rows=sum(stats.n_rows for stats in partitions),
        category_counts=category_counts,
        target_values=target_values,
        float_targets={name for stats in partitions for name in stats.float_targets},
        is_weighted=any(stats.is_weighted for stats in partitions),
        diagnostics=[entry for stats in partitions for entry in stats.diagnostics],
    )


def _gather_stats(client: Any, partition_futures: list[Any]) -> _PartitionStats:
    """Merge the partitions' statistics by a tree reduction on the workers."""
    futures = client.map(operator.itemgetter(1), partition_futures)
    while len(futures) > 1:
        futures = [
            client.submit(_merge_stats, *futures[start : start + _MERGE_FAN_IN])
            for start in range(0, len(futures), _MERGE_FAN_IN)
        ]
    stats: _PartitionStats = gather_results(client, futures)[0]
    return stats


def read_on_cluster(
    client: Any, data_file: DataFile, roles: ColumnRoles, exposure_column: str | None
) -> TrainingData:
    """Return training data whose X, y, weights and groups are partitions on the workers."""
    data_file = data_file._replace(paths=[path.absolute() for path in data_file.paths])
    with open_training(data_file, roles) as file:
        partitions = list(file.iter_file_parts())
        inference = TypeInference(file, roles)
        sample = inference.build_training_data(
            file.read_concatenated(partitions, _TYPE_INFERENCE_ROWS)
        )
        column_kinds = {
            name: get_column_kind(table[name])
            for table in (sample.X, sample.targets)
            for name in table.column_names
        }
        reader = _PartitionReader(
            data_file=data_file,
            roles=inference.roles,
            notation=sample.notation,
            column_kinds=column_kinds,
            keep_na_columns=inference.na_category_columns,
            columns_to_normalize=[name for name in sample.spellings if name in column_kinds],
        )

        partition_futures = client.map(reader.read_partition, partitions, pure=False)
        stats = _gather_stats(client, partition_futures)
        file.diagnostics.occurrences[:] = (
            stats.diagnostics
        )  # these cover all rows, the sample included
        spellings = {
            name: inference.resolve_spellings(name, counts)
            for name, counts in stats.category_counts.items()
        }

    build_arguments = functools.partial(reader.build_fit_arguments, spellings, stats.float_targets)
    arguments = [delayed(future) for future in client.map(build_arguments, partition_futures)]
    X, y, weights, groups = (
        DelayedPartitions([block[index] for block in arguments]) for index in range(4)
    )
    if exposure_column:
        y = DelayedPartitions(list(map(delayed(convert_to_rates), y.delayed, weights.delayed)))
    # Task inference needs a table, so repeat each target's distinct values to a common length.
    length = min(stats.n_rows, _MAX_TARGET_VALUES)
    targets = {name: (values * length)[:length] for name, values in stats.target_values.items()}
    return sample._replace(
        X=X,
        y=y,
        weights=weights if stats.is_weighted else None,
        targets=pa.table(targets),
        n_rows=stats.n_rows,
        spellings=spellings,
        groups=groups if roles.groups else None,
        exposure=exposure_column,
    )
