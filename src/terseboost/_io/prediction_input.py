"""Reading files for a fitted model, in the model's types and notation."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from .._data.schema import Schema
from .._model.model import Model
from .categories import CategoryMatcher, read_categories
from .cells import RawColumn
from .files import DataFile, TableReader
from .options import ReadContext
from .svmlight import SvmlightFile
from .targets import (
    convert_to_rates,
    drop_unlabelled_rows,
    read_weights,
    resolve_weight_column,
    to_estimator_target,
)
from .type_inference import infer_column


class LabelledData(NamedTuple):
    X: Any
    y: Any
    weights: Any = None
    segments: Any = None  # the column to group metrics by


class _FeatureReader:
    """Converts batches to X. Only `inputs` are parsed; other features are all missing."""

    def __init__(
        self, file: TableReader, schema: Schema, inputs: Collection[int], names: Sequence[str]
    ) -> None:
        self._file = file
        self._schema = schema
        self._model_names = list(map(schema.get_name, range(schema.n_inputs)))
        is_full = len(names) == schema.n_inputs
        if schema.names is None and is_full and set(names) != set(self._model_names):
            self._file_names = {feature: names[feature] for feature in inputs}  # by position
        else:
            matched = file.find(list(map(schema.get_name, sorted(inputs))))
            self._file_names = dict(zip(sorted(inputs), matched, strict=True))
        self._matchers = {
            feature: CategoryMatcher(schema.categories[feature], schema.spellings.get(feature, {}))
            for feature in schema.categories.keys() & inputs
        }

    def read(self, rows: pa.Table) -> pa.Table:
        reader = self._file.value_reader
        columns = [pa.nulls(len(rows), pa.float64())] * self._schema.n_inputs
        for feature, name in self._file_names.items():
            column = RawColumn(rows, name, self._file.diagnostics, self._model_names[feature])
            if feature in self._matchers:
                columns[feature] = self._matchers[feature].read(column, reader)
            else:
                columns[feature] = reader.convert(column, self._schema.get_kind(feature))
        return pa.table(columns, names=self._model_names)


def _open_reader(
    data: DataFile,
    model: Model,
    inputs: Collection[int],
    names: Sequence[str],
    has_targets: bool = True,
) -> TableReader:
    features = model.schema.names or ()
    unread = set(features).difference(names, map(model.schema.get_name, inputs))
    return TableReader(data, ReadContext([*features, *names], list(unread), model, has_targets))


def read_parts(data: DataFile, model: Model, keep: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """Yield (X, Arrow columns of `keep`) in batches of a few megabytes, for every data row."""
    if data.is_svmlight:
        if keep:
            raise ValueError("An svmlight file has no named columns for --keep.")
        parts = SvmlightFile(data, model.schema.notation).iter_batches(model.schema.n_inputs)
        yield from ((X, []) for X, _ in parts)
        return
    with _open_reader(data, model, model.input_features, keep, has_targets=False) as file:
        kept_names = file.find(keep)
        features = _FeatureReader(file, model.schema, model.input_features, file.names)
        for rows in file.iter_batches():
            X = features.read(rows)
            if not file.diagnostics.has_errors:  # after an error, only look for others
                yield X, [rows[name] for name in kept_names]


def read_labelled(
    data: DataFile,
    model: Model,
    targets: Sequence[str] = (),
    weight: str | None = None,
    exposure: str | None = None,
    by: str | None = None,
    inputs: Collection[int] | None = None,
    requires_weights: bool = False,
) -> LabelledData:
    """Read the rows that have a target. The column names and `inputs` default to the model's.

    The model's weight column may be absent, unless `requires_weights` is set.
    """
    outputs = model.outputs
    exposure = exposure or outputs.exposure
    duration = None
    if model.baseline_hazard is not None:  # its exposure is the follow-up time
        duration = exposure
        exposure = None
    weight = resolve_weight_column(weight, exposure)
    if data.is_svmlight:
        if weight or by:
            raise ValueError(f"An svmlight file has no named columns, such as {weight or by!r}.")
        X, y = SvmlightFile(data, model.schema.notation).read_all(model.schema.n_inputs, outputs)
        return LabelledData(X, to_estimator_target(y))
    targets = targets or model.target_names or ()
    role_names = [*targets, *filter(None, [weight or outputs.weight_column, duration])]
    inputs = model.input_features if inputs is None else inputs
    with _open_reader(data, model, inputs, [*role_names, *filter(None, [by])]) as file:
        if not targets:
            raise ValueError(
                f"Pass the true values' column as --target. {file.format_column_list()}"
            )
        reader = file.value_reader
        if weight is None and (saved := outputs.weight_column):
            if requires_weights or ReadContext(file.names).filter_names([saved]):
                weight = saved
            else:
                file.diagnostics.messages.add(f"Without the column {saved!r}, rows are unweighted.")
        names = [name for name in file.names if not ReadContext(role_names).filter_names([name])]
        features = _FeatureReader(file, model.schema, inputs, names)
        rows = file.read_all()
        y = {}
        for name in targets:
            column = file.get_column(rows, name)
            if outputs.task == "regression":
                y[name] = reader.convert(column, "number")
            else:
                y[name] = CategoryMatcher(outputs.labels.tolist(), {}).read(column, reader)
        rows, y = drop_unlabelled_rows(file, rows, y, may_drop_all=False)
        X = features.read(rows)
        weights = read_weights(file, rows, weight)
        if duration:
            y = {"event": y[targets[0]], "time": read_weights(file, rows, duration)}
        segments = None
        if by:
            column = file.get_column(rows, by)
            if (values := infer_column(column, reader, is_target=False)) is None:
                values = read_categories(column, reader, keeps_na=True)
            segments = to_estimator_target(pa.table({by: values}))
    y = to_estimator_target(pa.table(y))
    return LabelledData(X, convert_to_rates(y, weights) if exposure else y, weights, segments)
