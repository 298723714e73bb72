"""Conversion of training files to the X and y of an estimator."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .._data.schema import Notation
from .._model.model import Model
from . import categories, type_inference
from .cells import RawColumn, is_text
from .files import DataFile, TableReader
from .numerals import parse_sentinels
from .options import ReadContext
from .svmlight import SvmlightFile
from .targets import drop_unlabelled_rows, read_weights, to_estimator_target, try_cast_to_integer

_SAMPLE_ROWS = 10_000  # rows inspected for missing-value markers and examples


class ColumnRoles(NamedTuple):
    """The column names that the user assigned to each role."""

    targets: Sequence[str] = ()
    weight: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignore: Sequence[str] = ()
    groups: Sequence[str] = ()


class ColumnReading(NamedTuple):
    """How a feature, target or row ID column was read."""

    example: Any  # the first value that is not missing, as the file has it
    value: Any  # that value after conversion, as an Arrow scalar
    note: str


class TrainingData(NamedTuple):
    X: Any
    y: Any
    weights: Any
    targets: pa.Table  # all of y, or enough values to infer the task
    n_rows: int
    row_ids: Sequence[str] = ()  # columns that were dropped as row IDs
    notation: Notation = Notation()
    spellings: Mapping[str, Mapping[str, str]] = {}  # by column name
    groups: Any = None
    exposure: str | None = None  # the column that y was divided by
    weight_column: str | None = None
    readings: Mapping[str, ColumnReading] = {}  # by column name, in the file's order
    features: Any = None  # X, or its first rows if X is on a cluster

    def store_notation(self, model: Model) -> Model:
        """Return `model` with what is needed to read later files like this data."""
        schema = model.schema
        spellings = {}
        for feature, values in schema.input_schema.categories.items():
            known = set(values)
            changes = sorted(self.spellings.get(schema.get_name(feature), {}).items())
            if kept := {old: new for old, new in changes if new in known and old not in known}:
                spellings[feature] = kept
        missing_values = dict(schema.missing_values)
        sentinels = parse_sentinels(self.notation.missing, self.notation.decimal).to_pylist()
        for feature in range(schema.n_inputs) if sentinels else ():
            if schema.get_kind(feature) == "number":
                numbers = {*sentinels, *missing_values.get(feature, ())}
                missing_values[feature] = tuple(sorted(numbers))
        schema = replace(
            schema, spellings=spellings, notation=self.notation, missing_values=missing_values
        )
        weight_column = None if self.weight_column == self.exposure else self.weight_column
        outputs = replace(model.outputs, exposure=self.exposure, weight_column=weight_column)
        return replace(model, schema=schema, outputs=outputs)


def open_training(data: DataFile, roles: ColumnRoles) -> TableReader:
    return TableReader(data, ReadContext(list(itertools.chain(*roles)), roles.ignore))


def read_training(data: DataFile, roles: ColumnRoles) -> TrainingData:
    if not data.is_svmlight:
        with open_training(data, roles) as file:
            return TypeInference(file, roles).build_training_data(file.read_all())
    if any(roles[1:]):
        raise ValueError("An svmlight file has no column names for options to refer to.")
    svmlight_file = SvmlightFile(data, Notation())
    X, y = svmlight_file.read_all()
    y = pa.table(list(map(try_cast_to_integer, y.columns)), names=y.column_names)
    notation = Notation(zero_based=svmlight_file.zero_based)
    return TrainingData(X, to_estimator_target(y), None, y, n_rows=len(y), notation=notation)


def read_groups(file: TableReader, rows: pa.Table, roles: ColumnRoles) -> dict[str, Any]:
    """Return the group column by name, if any. Its values are IDs, so they are not parsed."""
    columns = (RawColumn(rows, name, file.diagnostics) for name in roles.groups)
    reader = file.value_reader
    return {raw.name: categories.read_categories(raw, reader, keeps_na=True) for raw in columns}


class TypeInference:
    """Infers the column types of a training file, and records the decisions."""

    def __init__(self, file: TableReader, roles: ColumnRoles) -> None:
        if not roles.targets:
            raise ValueError(f"Pass the column to predict as --target. {file.format_column_list()}")
        self._file = file
        self.roles = ColumnRoles(*map(file.find, roles))
        self.na_category_columns: set[str] = set()
        self._spellings: dict[str, dict[str, str]] = {}
        self._readings: dict[str, ColumnReading] = {}

    def build_training_data(self, rows: pa.Table) -> TrainingData:
        """Convert the columns of `rows`, dropping unlabelled rows and row ID columns."""
        file = self._file
        roles = self.roles
        self._head = rows.slice(0, _SAMPLE_ROWS)
        n_rows = len(rows)
        y = {name: self._convert(RawColumn(rows, name, file.diagnostics)) for name in roles.targets}
        rows, y = drop_unlabelled_rows(file, rows, y, may_drop_all=False)
        n_dropped_rows = n_rows - len(rows)
        weight_column = next(iter(roles.weight), None)
        weights = read_weights(file, rows, weight_column)
        groups = read_groups(file, rows, roles)
        excluded = {name for name in file.unnamed if rows[name].null_count == len(rows)}
        excluded.update(roles.targets, roles.weight, roles.ignore, roles.groups)
        names = [name for name in file.names if name not in excluded]
        # Each column's text is freed as soon as it has its type.
        pending = {name: RawColumn(rows, name, file.diagnostics) for name in names}
        del rows

        def convert_feature(name: str) -> Any:
            column = self._convert(pending.pop(name))
            if name in roles.categorical or name in roles.numeric:
                return column
            is_id = type_inference.is_row_id(column, name, name in file.index_names, n_dropped_rows)
            return None if is_id else column

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            columns = zip(names, pool.map(convert_feature, names), strict=True)
            X = pa.table({name: column for name, column in columns if column is not None})
        row_ids = sorted(set(names).difference(X.column_names))
        if not X.num_columns:
            hint = f" Pass --numeric or --categorical to keep {row_ids[0]!r}." if row_ids else ""
            raise ValueError(f"{file.path} has no feature column besides the target.{hint}")
        targets = pa.table({name: try_cast_to_integer(column) for name, column in y.items()})
        notation = replace(
            file.value_reader.get_notation(),
            separator=file.separator,
            headerless_columns=() if file.has_header else tuple(file.names),
        )
        return TrainingData(
            X=X,
            y=to_estimator_target(targets),
            weights=weights,
            targets=targets,
            n_rows=len(targets),
            row_ids=row_ids,
            notation=notation,
            spellings=self._spellings,
            groups=to_estimator_target(pa.table(groups)) if groups else None,
            weight_column=weight_column,
            readings={name: self._readings[name] for name in file.names if name in self._readings},
            features=X,
        )

    def _convert(self, raw: RawColumn) -> Any:
        """Convert `raw` to its declared or inferred type, and record its reading."""
        reader = self._file.value_reader
        if raw.name in self.roles.categorical:
            column = None
        elif raw.name in self.roles.numeric:
            column = type_inference.convert_to_numbers(raw, reader)
        else:
            column = type_inference.infer_column(raw, reader, raw.name in self.roles.targets)
        if column is None:
            column = self._convert_to_categories(raw)
        row = max(0, pc.index(column[:_SAMPLE_ROWS].is_valid(), True).as_py())
        note = raw.diagnostics.column_notes.get(raw.name, "")
        self._readings[raw.name] = ColumnReading(raw.values[row], column[row], note)
        return column

    def _convert_to_categories(self, raw: RawColumn) -> Any:
        reader = self._file.value_reader
        name = raw.name
        if not is_text(raw.values):
            return categories.read_categories(raw, reader, keeps_na=True)
        is_literal = name in self.roles.categorical or self._file.is_typed
        is_target = name in self.roles.targets
        if keeps_na := is_literal or categories.is_na_a_category(
            raw, self._head, reader, is_target
        ):
            self.na_category_columns.add(name)
        raw = raw.replace_values(categories.read_categories(raw, reader, keeps_na))
        self._spellings[name] = self.resolve_spellings(name, categories.count_categories(raw))
        return categories.apply_spellings(raw, self._spellings[name])

    def resolve_spellings(self, name: str, counts: Counter[str] | None) -> dict[str, str]:
        """Return the map from variant to canonical spelling for the column `name`."""
        counts = counts or Counter()
        changes = categories.find_canonical_spellings(counts, name in self.roles.categorical)
        if name in self._file.binary_names:  # as `predict` in Python names such cells
            changes |= {str(text.encode()): changes.get(text, text) for text in counts}
        return changes


def assign_user_item_roles(data: DataFile, roles: ColumnRoles) -> ColumnRoles:
    """Return `roles` with the two remaining columns, user and item, declared categorical."""
    if data.is_svmlight or not roles.targets:
        raise ValueError("--method matrix needs a table of user, item and a --target column.")
    file = open_training(data, roles)
    non_id_names = file.find([*roles.targets, *roles.weight, *roles.ignore, *roles.groups])
    ids = [name for name in file.names if name not in non_id_names]
    if len(ids) != 2:
        raise ValueError(
            f"--method matrix needs two columns of IDs, but {file.path} has {len(ids)}. "
            f"Exclude the others with --ignore. {file.format_column_list()}"
        )
    return roles._replace(categorical=ids)
