"""Converting `TrainingStatistics` to and from the "statistics" record of a model file."""

from typing import Any

import numpy as np

from .._data.schema import Schema
from .effects_statistics import EffectStatistics, read_effect_statistics
from .json_fields import (
    ModelFileError,
    read_field,
    read_integer,
    read_number,
    read_number_list,
    require_valid,
)
from .statistics import Histogram, TrainingStatistics, ValueRange


def serialize_statistics(statistics: TrainingStatistics) -> dict[str, Any]:
    record: dict[str, Any] = {
        "ranges": [
            {"feature": feature, **value_range._asdict()}
            for feature, value_range in sorted(statistics.ranges.items())
        ],
        "histograms": [
            {"feature": feature, **_serialize_histogram(statistics.histograms[feature])}
            for feature in sorted(statistics.histograms)
        ],
        "score_histograms": list(map(_serialize_histogram, statistics.score_histograms)),
    }
    if statistics.effects is not None:
        record["effects"] = statistics.effects.to_record()
    return record


def _serialize_histogram(histogram: Histogram) -> dict[str, Any]:
    return {name: values.tolist() for name, values in histogram._asdict().items()}


def parse_statistics(record: dict[str, Any], schema: Schema, n_outputs: int) -> TrainingStatistics:
    ranges = {
        read_integer(item, "feature", 0, schema.n_features): _parse_range(item)
        for item in read_field(record, "ranges", list)
    }
    histograms = {
        read_integer(item, "feature", 0, schema.n_inputs): _parse_histogram(item)
        for item in read_field(record, "histograms", list)
    }
    score_histograms = tuple(map(_parse_histogram, read_field(record, "score_histograms", list)))
    require_valid(
        len(score_histograms) in (0, n_outputs), '"score_histograms" needs one item per output'
    )
    effects = None
    if "effects" in record:
        effects = _parse_effects(read_field(record, "effects", dict), schema, n_outputs)
    return TrainingStatistics(
        ranges=ranges, histograms=histograms, score_histograms=score_histograms, effects=effects
    )


def _parse_effects(record: dict[str, Any], schema: Schema, n_outputs: int) -> EffectStatistics:
    try:
        effects = read_effect_statistics(record, n_outputs)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ModelFileError(f'"effects" is damaged ({type(error).__name__}: {error})') from None
    for features in [*effects.shares.by_effect, *effects.totals]:
        require_valid(
            len(features) in (1, 2) and all(0 <= index < schema.n_features for index in features),
            'each of the "effects" needs one or two features',
        )
    return effects


def _parse_range(record: dict[str, Any]) -> ValueRange:
    minimum = read_number(record, "minimum")
    maximum = read_number(record, "maximum")
    require_valid(minimum <= maximum, 'the "minimum" of a range exceeds its "maximum"')
    return ValueRange(minimum, maximum, read_field(record, "is_whole", bool))


def _parse_histogram(record: Any) -> Histogram:
    edges = np.array(read_number_list(record, "edges"))
    codes = np.array(read_number_list(record, "codes"))
    require_valid(
        (edges[1:] > edges[:-1]).all() and (codes[1:] > codes[:-1]).all(),
        'the "edges" and "codes" of a histogram must increase',
    )
    counts = read_field(record, "counts", list)
    require_valid(
        len(counts) == len(edges) + len(codes) + 2
        and all(type(count) is int and 0 <= count < 2**40 for count in counts)
        and any(counts),
        'the "counts" of a histogram must be a row count for each bin',
    )
    return Histogram(edges, codes, np.array(counts, np.int64))
