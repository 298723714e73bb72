"""Reading and validation of target and weight columns."""

import contextlib
import functools
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import RawColumn, any_true, is_number
from .diagnostics import WEIGHT_COLUMN, Template
from .files import TableReader

_UNLABELLED = Template("Dropped", "row", "without a target")
_WEIGHTED = Template("Used the file's sample weights for", "row")


def to_estimator_target(targets: pa.Table) -> Any:
    """Return a one-column table as a named series, and any other table unchanged."""
    return targets if targets.num_columns > 1 else nw.from_native(targets)[targets.column_names[0]]


def convert_to_rates(totals: Any, exposure: np.ndarray) -> Any:
    """Divide targets by their rows' exposure. A row with none has no weight, so its rate is 0."""
    table = totals.to_frame().to_native() if isinstance(totals, nw.Series) else totals
    rates = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not is_number(column):
            raise ValueError(f"--exposure divides the target, but {name!r} does not hold numbers.")
        values = column.to_numpy()
        if count := np.count_nonzero((np.abs(values) > 0) & (exposure == 0)):
            raise ValueError(
                f"{name!r} is not 0 in {count:,} of the rows whose exposure is 0, so they have no "
                "rate. Correct or remove them."
            )
        rates[name] = values / np.where(exposure > 0, exposure, 1)
    return to_estimator_target(pa.table(rates))


def try_cast_to_integer(column: Any) -> Any:
    """Cast integral floats to int64, so that the label 3 is not predicted as 3.0."""
    if pa.types.is_floating(column.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return pc.cast(column, pa.int64())
    return column


def drop_unlabelled_rows(
    file: TableReader, rows: pa.Table, targets: dict[str, Any], may_drop_all: bool = True
) -> tuple[pa.Table, dict[str, Any]]:
    """Return (rows, targets) without the rows in which every target is missing."""
    for name, values in targets.items():
        if pa.types.is_floating(values.type):
            error = Template(f"Target {name!r} has", "infinite value", is_error=True)
            file.get_column(rows, name).record_rows(error, pc.is_inf(values))
    missing_masks = (pc.is_null(values, nan_is_null=True) for values in targets.values())
    is_unlabelled = functools.reduce(pc.and_, missing_masks)
    if not any_true(is_unlabelled):
        return rows, targets
    if pc.all(is_unlabelled).as_py() and not may_drop_all:
        raise ValueError(f"No row of {file.path} has a value for {', '.join(map(repr, targets))}.")
    file.get_column(rows, next(iter(targets))).record_rows(_UNLABELLED, is_unlabelled)
    is_labelled = pc.invert(is_unlabelled)
    targets = {name: values.filter(is_labelled) for name, values in targets.items()}
    return rows.filter(is_labelled), targets


def resolve_weight_column(weight: str | None, exposure: str | None) -> str | None:
    if weight and exposure:
        raise ValueError(f"The exposure {exposure!r} is the sample weight. Remove --weight.")
    return weight or exposure


def read_weights(file: TableReader, rows: pa.Table, name: str | None) -> Any:
    """Return the weights in column `name`, or else an ARFF file's row weights, or None."""
    if name is None:
        if WEIGHT_COLUMN not in rows.column_names:
            return None
        column = RawColumn(rows, WEIGHT_COLUMN, file.diagnostics)
        column.record_rows(_WEIGHTED, is_weighted := pc.not_equal(column.values, 1))
        return column.values.fill_null(1).to_numpy() if any_true(is_weighted) else None
    column = file.get_column(rows, name)
    weights = file.value_reader.convert(column, "number").cast(pa.float64(), safe=False)
    is_valid = pc.and_(pc.is_finite(weights), pc.greater_equal(weights, 0)).fill_null(False)
    advice = "Each row needs a finite number of at least 0."
    error = Template(f"Column {name!r} has", "invalid weight", advice=advice, is_error=True)
    column.record_rows(error, pc.invert(is_valid))
    return weights.to_numpy()
