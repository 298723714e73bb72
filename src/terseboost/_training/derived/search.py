"""Finds the derived features that lower a pilot model's loss on held-out rows."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..._data.dataset import Dataset
from ..._data.schema import DerivedFeature, Outputs, Schema
from ..._threads import ONE_THREAD, Threads, limit_blas_threads
from . import hyperparameters as hp
from .arithmetic import find_arithmetic_features
from .basis import build_main_effect, build_trend
from .calendar_parts import build_calendar_basis, find_calendar_parts, is_date_useful
from .columns import rank_columns
from .crosses import add_cross_values, find_crosses
from .parameters import SearchConstraints
from .pilot import PilotModel
from .sample import RowSampler, Sample


class SearchResult(NamedTuple):
    features: tuple[DerivedFeature, ...] = ()
    redundant_inputs: tuple[int, ...] = ()  # dates that terms should read only by calendar parts


def find_derived_features(
    data: Dataset,
    outputs: Outputs,
    loss: str,
    kinds: Collection[str],
    monotone_signs: np.ndarray,
    excluded_inputs: Collection[int] = (),
    interaction_sets: Sequence[Collection[int]] | None = None,
    is_quick: bool = False,
    threads: Threads = ONE_THREAD,
) -> SearchResult:
    """Return the features of these `kinds` to add to `data`. Every worker must call this.

    No feature reads one of `excluded_inputs`, and the two inputs of a feature lie within one of
    `interaction_sets`, unless that is None.
    """
    constraints = SearchConstraints(kinds, monotone_signs, excluded_inputs, interaction_sets)
    schema = data.table.schema
    if not constraints.has_candidates(schema):
        return SearchResult()
    effort = hp.QUICK if is_quick else hp.FULL
    result = SearchResult()
    with limit_blas_threads():
        sampler = RowSampler(data, outputs)
        row_count = effort.row_count / math.sqrt(sampler.output_count)
        if "cross" in kinds and _count_identifier_columns(schema) > 1:
            row_count *= hp.IDENTIFIER_ROW_MULTIPLE
        sample = sampler.draw(int(row_count))
        if data.communicator.rank == 0 and sample.n_rows >= hp.MIN_ROWS:
            result = _search_sample(sample, schema, loss, constraints, effort, threads)
    result = data.communicator.broadcast(result)
    features = [
        add_cross_values(feature, data) if feature.kind == "cross" else feature
        for feature in result.features
    ]
    return result._replace(
        features=tuple(item for item in features if item.kind != "cross" or item.values)
    )


def _count_identifier_columns(schema: Schema) -> int:
    return sum(len(values) >= hp.MIN_IDENTIFIER_CATEGORIES for values in schema.categories.values())


def _search_sample(
    sample: Sample,
    schema: Schema,
    loss: str,
    constraints: SearchConstraints,
    effort: hp.SearchEffort,
    threads: Threads,
) -> SearchResult:
    pilot = PilotModel(loss, sample.targets, sample.weights, sample.offset, threads)
    if not pilot.outputs:
        return SearchResult()
    columns = rank_columns(pilot, sample, schema, effort.column_count)
    categories = list(columns.categorical.values())
    dates = {
        feature: values
        for feature, values in columns.numeric.items()
        if schema.get_kind(feature) == "date"
    }
    # A date starts as a linear trend: a more flexible effect would absorb its seasons.
    bases = {
        feature: build_trend(values) if feature in dates else build_main_effect(values)
        for feature, values in columns.numeric.items()
    }
    pilot.add_features(list(bases.values()), categories)
    calendar_parts = find_calendar_parts(pilot, dates, schema, constraints, effort)
    if dates:
        pilot.add_features(list(map(build_main_effect, dates.values())))
    arithmetic_features = find_arithmetic_features(
        pilot, columns.numeric, columns.correlated_pairs, schema, constraints, effort
    )
    crosses = find_crosses(pilot, columns.categorical, schema, constraints, effort)

    # Beside a yearly part, a raw date can fit the same seasons, but only for the training years.
    redundant_inputs: list[int] = []
    calendar_bases = [build_calendar_basis(part, dates[part.inputs[0]]) for part in calendar_parts]
    seasonal = [part.inputs[0] for part in calendar_parts if part.part in ("month", "day_of_year")]
    for date in dict.fromkeys(seasonal):
        reduced = PilotModel(loss, sample.targets, sample.weights, sample.offset, threads)
        other_bases = [
            bases[feature] for feature in bases if feature not in (date, *redundant_inputs)
        ]
        reduced.add_features(other_bases + calendar_bases, categories)
        if not is_date_useful(reduced, dates[date]):
            redundant_inputs.append(date)
    return SearchResult((*calendar_parts, *arithmetic_features, *crosses), tuple(redundant_inputs))
