"""Computes the `TrainingStatistics` of a fitted model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._data.dataset import Dataset
from .._data.derived import align_derived_features
from .._data.offset import restore_offset
from .._inspection.effect_statistics import compute_effect_statistics
from .._model.effects_statistics import EffectStatistics
from .._model.histograms import (
    MAX_DETAILED_FEATURES,
    build_score_histograms,
    compute_feature_statistics,
)
from .._model.model import Model
from .._model.shapley import has_reference
from .._threads import Threads
from .reference import add_reference_statistics, sample_rows

_MAX_SAMPLE_ROWS = 1 << 14
_MIN_SAMPLE_ROWS = 1 << 11
_MAX_SAMPLE_ELEMENTS = 1 << 21
_MAX_EFFECT_ROWS = 4096
_MIN_EFFECT_ROWS = 512


def attach_training_statistics(
    model: Model, data: Dataset, threads: Threads, is_selected: bool = True
) -> Model:
    """Return `model` with `statistics` and `offset_reference`, and no unused derived feature."""
    return attach_statistics_to_models([model], data, threads, 0 if is_selected else None)[0]


def attach_statistics_to_models(
    models: Sequence[Model], data: Dataset, threads: Threads, selected_index: int | None
) -> list[Model]:
    """Attach statistics to models with one schema and offset, summarizing each feature once.

    Every worker must pass the same models. Ranges are exact, and histograms come from a sample of
    the rows. Models other than `selected_index` use smaller samples for their scores and effects.
    The weights of `data` must be the user's, not normalized, since their sums are reported.
    """
    first = models[0]
    data = replace(data, table=align_derived_features(data.table, first.schema))
    data = restore_offset(data, first.offset_feature)
    offset_reference = None
    if first.offset_feature is not None:
        [offset_term] = add_reference_statistics(first.scoring_terms[-1:], data, threads)
        offset_reference = offset_term.reference
    features = frozenset().union(*(model.features | model.input_features for model in models))
    small_sample = sample = _sample_repeated_rows(data, _MIN_SAMPLE_ROWS)
    if selected_index is not None:
        affordable_rows = _MAX_SAMPLE_ELEMENTS // (len(features) + first.outputs.count)
        sample_size = min(max(affordable_rows, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
        sample = _sample_repeated_rows(data, sample_size)
    shared = compute_feature_statistics(data.table, sample.table, features, data.communicator)
    results = []
    for index, model in enumerate(models):
        is_selected = index == selected_index
        # The scores and the effects use one `Model` object, which caches its predictor.
        model = replace(
            model,
            statistics=shared.select_features(model.features | model.input_features),
            offset_reference=offset_reference,
        ).drop_unused_derived()
        assert model.statistics is not None
        table = align_derived_features(
            (sample if is_selected else small_sample).table, model.schema
        )
        statistics = replace(
            model.statistics,
            score_histograms=build_score_histograms(
                model.compute_scores(table, threads), data.communicator
            ),
            effects=_compute_effects(model, data, threads, is_selected),
        )
        results.append(replace(model, statistics=statistics))
    return results


def _compute_effects(
    model: Model, data: Dataset, threads: Threads, is_selected: bool
) -> EffectStatistics | None:
    if not has_reference(model.terms) or len(model.features) > MAX_DETAILED_FEATURES:
        return None
    data = replace(data, table=align_derived_features(data.table, model.schema))
    sample = sample_rows(data, _MAX_EFFECT_ROWS if is_selected else _MIN_EFFECT_ROWS)
    return compute_effect_statistics(model, data, sample, threads, is_selected)


def _sample_repeated_rows(data: Dataset, sample_size: int) -> Dataset:
    """Sample at most `sample_size` rows, counting a frequency weight as repeated rows."""
    repeat_counts = data.get_repeat_counts()
    if data.communicator.any((repeat_counts > 1).any()):
        data = data.take(np.arange(data.n_rows).repeat(repeat_counts))
    return sample_rows(data, sample_size)
