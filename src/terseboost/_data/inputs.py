"""Converts the user's X to a table: infers the schema at fit and enforces it at prediction."""

import contextlib
import datetime as dt
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import scipy

from .._communicator import Communicator
from .column_checks import is_free_text
from .columns import Column
from .derived import complete_table
from .partitioning import Partitioning, WorkerInput, is_dask
from .schema import Category, Kind, Schema
from .table import DenseTable, SparseTable, Table, is_sparse, set_columns
from .unseen import UnseenCategoryCounter
from .worker_columns import merge_worker_columns

# Copying this many values takes about as long as the calls that convert one column.
_MAX_BULK_VALUES_PER_COLUMN = 20_000
_MAX_SMALL_FRAME_ROWS = 1000
_MIN_DENSIFIED_SHARE = 0.2  # of stored entries; sparse conversions then take as much memory


def as_array(values: Any) -> np.ndarray:
    """Convert `values` to an array, without casting numbers to text. Masked values become NaN."""
    if isinstance(values, np.ma.MaskedArray):
        is_numeric = values.dtype.kind in "biuf"
        return np.asarray(np.ma.filled(values.astype(float if is_numeric else object), np.nan))
    array = np.asarray(values)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        return np.asarray(values, object)
    return array


def as_frame(values: Any) -> "nw.DataFrame[Any] | None":
    """Wrap `values` as a narwhals data frame, or return None if it is not a data frame."""
    if isinstance(values, np.ndarray | list):
        return None
    duplicates = [
        label for label, count in Counter(_get_column_labels(values)).items() if count > 1
    ]
    if duplicates:
        raise ValueError(
            f"Several columns are named {duplicates[0]!r}. Rename or drop all but one."
        )
    frame = nw.from_native(values, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("Lazy frames are not supported. Call .collect() on the input first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def _get_column_labels(values: Any) -> Sequence[Any]:
    is_pandas = nw.dependencies.is_pandas_dataframe(values)  # others reject duplicate names
    return list(values.columns) if is_pandas else getattr(values, "column_names", [])


class _NamedRow(NamedTuple):
    """One row whose values have column names."""

    names: tuple[str, ...]
    values: np.ndarray  # object (1, len(names))


class InputData:
    """The user's X after shape validation: a data frame, a 2-D array or a CSC array."""

    def __init__(self, X: Any) -> None:
        partitioning = None
        if isinstance(X, WorkerInput):
            X, partitioning = X
        if is_dask(X):
            raise TypeError(
                "X must be in memory for this method, but it is a Dask collection. Call "
                ".compute() on it, or on a sample of it."
            )
        self.names: tuple[str, ...] | None = None
        if isinstance(X, _NamedRow):
            self.names, X = X
        self.values: Any = X if is_sparse(X) else as_frame(X)
        if self.values is None:
            self.values = as_array(X)
        self.is_frame = isinstance(self.values, nw.DataFrame)
        shape = self.values.shape
        if len(shape) != 2:
            advice = "np.reshape(X, (-1, 1)) is one column, and np.reshape(X, (1, -1)) is one row"
            if hasattr(X, "to_frame"):
                advice = "X.to_frame() is one column"
            raise ValueError(
                f"X must be a table of rows and columns but has shape {shape}. "
                f"Reshape your data: {advice}."
            )
        self.n_rows, self.n_features = shape
        self.partitioning = partitioning or Partitioning.from_row_count(self.n_rows)
        if not self.partitioning.n_rows or not self.n_features:
            empty_axis = "0 feature(s)" if self.partitioning.n_rows else "0 sample(s)"
            raise ValueError(
                f"X has {empty_axis} (shape={shape}) while a minimum of 1 is required."
            )
        if self.is_frame:
            self._column_labels = self.values.columns
            if any(isinstance(label, str) for label in self._column_labels):
                self.names = tuple(map(str, self._column_labels))
            elif set(self._column_labels) == set(range(self.n_features)):
                self._column_labels = sorted(
                    self._column_labels
                )  # pandas' default labels are positions
        elif self.values.dtype.kind == "c":
            raise ValueError("Complex data not supported. Pass the real and imaginary parts.")
        elif is_sparse(X):
            self.values = scipy.sparse.csc_array(X)
            if not self.values.has_canonical_format:
                self.values = self.values.copy()
                self.values.sum_duplicates()

    @property
    def is_numeric_array(self) -> bool:
        """Whether X is a single dense or sparse array with a numeric dtype."""
        return not self.is_frame and self.values.dtype.kind in "biuf"

    def convert_small_numeric_frame(self, n_read_columns: int) -> np.ndarray | None:
        """Return a numeric frame as an array, if that is faster than reading `n_read_columns`."""
        max_values = _MAX_BULK_VALUES_PER_COLUMN * n_read_columns
        if not self.is_frame or self._column_labels != self.values.columns:
            return None
        if self.n_rows > max(_MAX_SMALL_FRAME_ROWS, max_values // self.n_features):
            return None
        native = self.values.to_native()
        if nw.dependencies.is_pandas_dataframe(native) and all(
            isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(native.dtypes)
        ):
            return np.asarray(native.to_numpy())  # narwhals would inspect each column, and copy
        if not all(dtype.is_float() or dtype.is_integer() for dtype in self.values.schema.values()):
            return None
        values: np.ndarray = self.values.to_numpy()
        return values if values.dtype.kind in "iuf" else None

    def select(self, indices: Sequence[int]) -> Any:
        """Return the columns at `indices` as a frame of the input's library, an array or CSR."""
        if self.is_frame:
            labels = self.values.columns
            return self.values[
                :, [labels.index(self._column_labels[index]) for index in indices]
            ].to_native()
        selected = self.values[:, np.array(indices, np.intp)]
        return selected.tocsr() if is_sparse(selected) else selected

    def get_column(self, index: int, rows: np.ndarray | None = None) -> Column:
        name = f"x{index}" if self.names is None else self.names[index]
        if self.is_frame:
            values = self.values.get_column(self._column_labels[index])
        elif is_sparse(self.values):
            values = self.values[:, [index]].toarray()[:, 0]
        else:
            values = self.values[:, index]
        return Column(name, values if rows is None else values[rows])


def find_features(
    selector: Any, names: Sequence[str] | None, n_features: int, parameter_name: str
) -> list[int]:
    """Return the column indices that `selector` specifies by name, index or boolean mask."""
    if isinstance(selector, str):
        items = [selector]
    else:
        items = list(np.atleast_1d(np.asarray(selector, object)))
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_features:
            raise ValueError(
                f"{parameter_name} is a mask of {len(items)} values for {n_features} columns."
            )
        return np.flatnonzero(items).tolist()
    index_by_name = {name: index for index, name in enumerate(names or ())}
    indices = []
    for item in items:
        if item in index_by_name:
            indices.append(index_by_name[item])
        elif isinstance(item, int | np.integer) and 0 <= item < n_features:
            indices.append(int(item))
        else:
            name_hint = "a column's name or " if names else ""
            raise ValueError(
                f"{parameter_name} lists {item!r}, which is not a column of X. "
                f"Give {name_hint}a position from 0 to {n_features - 1}."
            )
    return indices


def read_per_feature_values(
    user_values: Any, schema: Schema, parameter_name: str
) -> np.ndarray | None:
    """Return one non-negative number per input, from a list or a dictionary (default 1)."""
    if user_values is None:
        return None
    if hasattr(user_values, "items"):
        user_values = dict(user_values.items())
        values = np.ones(schema.n_inputs, object)
        indices = find_features(list(user_values), schema.names, schema.n_inputs, parameter_name)
        values[indices] = list(user_values.values())
        user_values = values
    try:
        numbers = np.array(user_values, np.float64)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if numbers.shape != (schema.n_inputs,) or not ((numbers >= 0) & (numbers < np.inf)).all():
        raise ValueError(
            f"{parameter_name} must give a finite number of at least 0 for each of the "
            f"{schema.n_inputs} columns, as a list or as a dictionary by name."
        )
    return numbers


def read_training_table(
    source: InputData, categorical_features: Any, rows: np.ndarray | None, keep_order: bool = True
) -> Table:
    """Infer the schema from `rows` (None for all), and return those rows as a table."""
    declared: set[int] = set()
    if categorical_features is not None and not _is_from_dtype(categorical_features):
        declared.update(
            find_features(
                categorical_features, source.names, source.n_features, "categorical_features"
            )
        )
    kinds: dict[int, Kind] = {}
    categories: dict[int, tuple[Category, ...]] = {}
    ordered = set()
    free_text = set()
    communicator = source.partitioning.communicator
    features = (
        range(source.n_features)
        if communicator.any(not source.is_numeric_array)
        else sorted(declared)
    )
    columns = {feature: source.get_column(feature, rows) for feature in features}
    for feature, column in merge_worker_columns(columns, declared, communicator).items():
        kind = "category" if feature in declared else column.infer_kind()
        if kind != "number":
            kinds[feature] = kind
        if kind == "category":
            column.is_ordered &= keep_order
            categories[feature] = column.get_categories()
            if column.is_ordered:
                ordered.add(feature)
            elif feature not in declared and is_free_text(
                columns[feature], categories[feature], communicator
            ):
                free_text.add(feature)
                categories[feature] = ()
                communicator.warn(
                    f"Column {column.name!r} looks like free text, so it is ignored. Drop it, "
                    "extract features from it, or list it in categorical_features.",
                    UserWarning,
                )
    schema = Schema(
        n_features=source.n_features,
        names=source.names,
        kinds=kinds,
        categories=categories,
        ordered=frozenset(ordered),
        redacted=frozenset(free_text),
        utc_offsets={
            feature: _find_utc_offset(columns[feature], communicator)
            for feature, kind in kinds.items()
            if kind == "date"
        },
    )
    table = _encode_table(source, schema, columns, rows)
    features_with_missing = communicator.combine(
        frozenset(table.find_features_with_missing()), frozenset.union
    )
    return replace(table, schema=replace(schema, features_with_missing=features_with_missing))


def _find_utc_offset(column: Column, communicator: Communicator) -> int | None:
    """Return the most common UTC offset of a date column, or None if it has no time zone."""
    counts = communicator.sum(column.count_utc_offsets())
    if None in counts and len(counts) > 1:
        raise ValueError(
            f"Column {column.name!r} mixes times with and without a time zone. Give all of them a "
            "time zone, or none."
        )
    return max(sorted(counts), key=counts.get, default=None)


def _is_from_dtype(categorical_features: Any) -> bool:
    return isinstance(categorical_features, str) and categorical_features == "from_dtype"


def match_columns(
    source: InputData, schema: Schema, estimator_name: str, inputs: Collection[int] | None = None
) -> Sequence[int]:
    """Return each input's column index in `source`, by name if both have names.

    If `inputs` is given, any other named column may be absent, and then has the index -1.
    """
    if source.names is not None and schema.names is not None:
        index_by_name = {name: index for index, name in enumerate(source.names)}
        required = schema.names if inputs is None else map(schema.get_name, sorted(inputs))
        missing_names = [name for name in required if name not in index_by_name]
        if missing_names:
            listed_names = ", ".join(map(repr, missing_names[:5]))
            suffix = f" and {len(missing_names) - 5} more" if len(missing_names) > 5 else ""
            raise ValueError(
                f"X lacks the column(s) {listed_names}{suffix}, which it had during fit. "
                "Add them, with missing values if they are unknown."
            )
        return [index_by_name.get(name, -1) for name in schema.names]
    if source.n_features != schema.n_inputs:
        raise ValueError(
            f"X has {source.n_features} features, but {estimator_name} is expecting "
            f"{schema.n_inputs} features as input. Pass the columns of the fit, in their order."
        )
    return range(schema.n_inputs)


def restore_categories(
    source: InputData, schema: Schema, estimator_name: str, inputs: Collection[int] | None = None
) -> Schema:
    """Return `schema` with the categories that `source` has in its redacted features.

    A fit that continues from a loaded model needs them. Only `inputs` are read, if that is given.
    """
    indices = match_columns(source, schema, estimator_name, inputs)
    features = [key for key in sorted(schema.redacted) if inputs is None or key in inputs]
    columns = {feature: source.get_column(indices[feature]) for feature in features}
    communicator = source.partitioning.communicator
    categories = dict(schema.categories)
    ordered = set(schema.ordered)
    redacted = set(schema.redacted)
    for feature, column in merge_worker_columns(columns, set(features), communicator).items():
        column.is_ordered &= feature in ordered
        if not column.is_ordered:
            ordered.discard(feature)
        values = column.get_categories()
        if column.is_ordered or not is_free_text(columns[feature], values, communicator):
            categories[feature] = tuple(dict.fromkeys([*categories[feature], *values]))
            redacted.remove(feature)
    return replace(
        schema, categories=categories, ordered=frozenset(ordered), redacted=frozenset(redacted)
    )


def densify_if_faster(X: Any) -> Any:
    """Convert a sparse X with many stored entries to an array. Return other X as it is."""
    if is_sparse(X) and X.nnz > _MIN_DENSIFIED_SHARE * math.prod(X.shape):
        return X.toarray()
    return X


def convert_row_to_frame(X: Any, schema: Schema) -> Any:
    """Convert one row, as a dictionary or a pandas series, to a table. Return other X as it is."""
    if isinstance(X, Mapping) and not is_sparse(X):  # SciPy's DOK arrays are dictionaries
        return _convert_dictionary(X, schema)
    if not nw.dependencies.is_pandas_series(X):
        return X
    if schema.names is None:
        is_row = len(X) == schema.n_inputs > 1
    else:
        is_row = not X.index.intersection(schema.names).empty
    return X.to_frame().T if is_row else X


def _convert_dictionary(row: Mapping[Any, Any], schema: Schema) -> _NamedRow:
    """Convert a dictionary from column name to value. Dates may be ISO 8601 text, as in JSON."""
    if schema.names is None:
        raise ValueError(
            "X is a dictionary, but the model was fitted without column names. Pass a row as "
            f"[[...]] with {schema.n_inputs} values, or fit on a data frame."
        )
    values = {str(name): value for name, value in row.items()}
    for feature, kind in schema.input_schema.kinds.items():
        name = schema.names[feature]
        if kind == "date" and isinstance(values.get(name), str):
            # `Column` rejects other text, unless the model does not read this column.
            with contextlib.suppress(ValueError):
                values[name] = dt.datetime.fromisoformat(values[name])
    return _NamedRow(tuple(values), np.fromiter(values.values(), object, len(values))[None])


def read_table(
    source: InputData,
    schema: Schema,
    estimator_name: str,
    unseen: UnseenCategoryCounter | None = None,
    inputs: Collection[int] | None = None,
) -> Table:
    """Convert `source` to a table with the fitted `schema`, counting categories in `unseen`.

    If `inputs` is given, other columns are not parsed, and their values are unspecified.
    """
    indices = match_columns(source, schema, estimator_name, inputs)
    input_schema = schema.input_schema
    features = range(schema.n_inputs) if inputs is None else inputs
    typed_features = sorted(feature for feature in input_schema.kinds if feature in features)
    if (
        not typed_features
        and (values := source.convert_small_numeric_frame(len(features))) is not None
    ):
        is_in_order = list(indices) == list(range(source.n_features))
        table: Table = DenseTable(input_schema, values if is_in_order else values[:, indices])
        return complete_table(table, schema, inputs)
    columns = {
        feature: source.get_column(indices[feature])
        for feature in (typed_features if source.is_numeric_array else sorted(features))
    }
    table = _encode_table(source, input_schema, columns, None)
    for feature, column in columns.items():
        if unseen is not None and column.unseen_summary and feature not in schema.redacted:
            unseen.add(feature, *column.unseen_summary)
    return complete_table(table, schema, inputs)


def _encode_table(
    source: InputData, schema: Schema, columns: Mapping[int, Column], rows: np.ndarray | None
) -> Table:
    """Build a table of `rows` from `source`, encoding `columns` as numbers or category codes.

    Other columns are those of a numeric array, or else all missing.
    """
    encoded = {}
    for feature, column in columns.items():
        if feature in schema.categories:
            encoded[feature] = column.as_codes(schema.codes[feature])
        else:
            encoded[feature] = column.as_numbers(schema.get_kind(feature))
        if feature in schema.utc_offsets:
            column.check_time_zone(was_zoned=schema.utc_offsets[feature] is not None)
    if is_sparse(source.values):
        matrix = source.values if rows is None else source.values[rows]
        return set_columns(SparseTable(schema, matrix), schema, encoded)
    if source.is_numeric_array:
        if not encoded:
            return DenseTable(schema, source.values, rows)
        values = source.values if rows is None else source.values[rows]
        return set_columns(DenseTable(schema, values), schema, encoded)
    all_missing = np.broadcast_to(np.nan, source.n_rows if rows is None else len(rows))
    return DenseTable(
        schema, [encoded.get(feature, all_missing) for feature in range(schema.n_features)]
    )
