"""One effect of a model: its values, ranges, evidence and records."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._data.schema import TIME_KINDS
from .._data.table import Table
from .._data.thresholds import choose_threshold
from .._model.effects import EffectFunction, sum_effects
from .._model.effects_features import EffectFeature, Partition, build_interval_partition, find_knots
from .._model.effects_statistics import RangeTotals
from .._model.model import Model
from .bands import BandEstimator
from .condition_formatting import get_output_names, is_multiplicative, to_multipliers
from .evidence import (
    Observations,
    average_by_cell,
    compute_weight_of_evidence,
    locate_cells,
    sum_by_range,
)
from .shapes import Axis

_SPLIT_LEVELS = np.linspace(0.1, 0.9, 9)
_MIN_SPLIT_SHARE = 0.04  # of the rows, between a split and the next knot


class EvidenceSource(NamedTuple):
    """The rows that the effects of one model are compared with."""

    observations: Observations
    bands: BandEstimator | None
    split_ranges: bool  # whether to split a main effect's sloped ranges at the rows' deciles


def get_positive_sign(model: Model) -> float:
    """Return -1 if higher scores make the positive class less probable, or else 1."""
    return -1.0 if model.outputs.task == "binary" and model.outputs.positive_index == 0 else 1.0


def squeeze_single_output(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1] == 1 else values


class Effect:
    """A feature's centred partial dependence, or a pair's less its two main effects.

    Attributes
    ----------
    features : tuple of str or int
        One or two column names, or indices if the columns have no names.
    variance_share : float
        The effect's variance as a fraction of the score's.
    records : list of dicts
        One for each range, or pair of ranges, and output. A data frame accepts them.
    information_value : float or None
        For a main effect on two classes, if its ranges have observed rates.
    """

    def __init__(
        self,
        model: Model,
        function: EffectFunction,
        variance_share: float,
        saved_totals: RangeTotals | None = None,
        source: EvidenceSource | None = None,
    ) -> None:
        schema = model.schema
        self.model = model
        self.function = function
        self.variance_share = variance_share
        self.feature_indices = function.feature_indices
        names = [schema.get_name(index) for index in self.feature_indices]
        self.features = tuple(
            index if schema.names is None and index < schema.n_inputs else name
            for index, name in zip(self.feature_indices, names, strict=True)
        )
        self.name = " and ".join(names)
        self.special_values = tuple(feature.special_values for feature in function.features)
        self._sign = get_positive_sign(model)
        self._saved_totals = saved_totals
        self._source = source

    def __repr__(self) -> str:
        return f"Effect(features={self.features!r}, variance_share={self.variance_share:.3g})"

    def evaluate(self, X: Any) -> np.ndarray:
        """Return this effect's part of each row's score: (rows,), or (rows, outputs) if several."""
        table = self.model.read_input(X, "The effect")
        return squeeze_single_output(sum_effects([self.function], table, self.model.outputs.count))

    def read_values(self, table: Table) -> np.ndarray:
        """Return the features' values, with special values restored: (features, rows)."""
        return EffectFeature.read_all(self.function.features, table)

    def compute_grid(self, *grids: np.ndarray) -> np.ndarray:
        """Return the effect toward the positive class, of shape (*grid sizes, outputs)."""
        return self._sign * self.function.compute_grid([np.asarray(g, float) for g in grids])

    def compute_band(self, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the 90% band (lower, upper) around `compute_grid`, or None if there is none."""
        margins = self._compute_margins(np.asarray(grid, float))
        if margins is None:
            return None
        values = self.compute_grid(grid)
        return values + margins[0], values + margins[1]

    def _compute_margins(self, *arguments: Any) -> tuple[np.ndarray, np.ndarray] | None:
        if self._source is None or self._source.bands is None or len(self.features) > 1:
            return None
        lower, upper = self._source.bands.compute_margins(self.feature_indices[0], *arguments)
        return (lower, upper) if self._sign > 0 else (-upper, -lower)

    @cached_property
    def thresholds(self) -> tuple[np.ndarray, ...]:
        """Per feature, the values at which the effect may jump."""
        return tuple(find_knots(bases)[0] for bases in self.function.bases)

    @cached_property
    def knots(self) -> tuple[np.ndarray, ...]:
        """Per feature, the thresholds and ramp ends."""
        return tuple(find_knots(bases)[1] for bases in self.function.bases)

    @cached_property
    def _model_partitions(self) -> tuple[Partition, ...]:
        return self.function.build_partitions()

    @cached_property
    def _training_totals(self) -> RangeTotals | None:
        """The saved totals, unless they are for other ranges, as in a damaged file."""
        totals = self._saved_totals
        n_cells = np.prod([len(partition) for partition in self._model_partitions])
        return totals if totals is not None and len(totals.weights) == n_cells else None

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        partitions = list(self._model_partitions)
        training_counts: list[np.ndarray | None] = [None] * len(partitions)
        if self._training_totals is not None:
            counts = self._training_totals.row_counts.reshape(len(partitions[0]), -1)
            training_counts = [counts.sum(axis=1), counts.sum(axis=0)][: len(partitions)]
        if self._source is not None and self._source.split_ranges and len(partitions) == 1:
            partitions = [self._split_sloped_ranges(partitions[0], self._source.observations.table)]
        return tuple(
            Axis(self.model, *arguments)
            for arguments in zip(partitions, self.thresholds, training_counts, strict=True)
        )

    def _split_sloped_ranges(self, partition: Partition, table: Table) -> Partition:
        """Add knots at the deciles within sloped ranges, so that evidence can test the slope."""
        [values] = self.read_values(table)
        is_sloped = np.asarray(self.function.expand([partition])[:, 1:].any(axis=(1, 2)))
        is_number = partition.locate(values) <= len(partition.knots)
        numbers = np.sort(values[is_number & np.isfinite(values)])
        if not (is_sloped.any() and len(numbers)):
            return partition
        is_time = self.model.schema.get_kind(partition.feature.index) in TIME_KINDS
        knots = partition.knots
        deciles = np.quantile(numbers, _SPLIT_LEVELS, method="nearest")
        for decile in deciles[is_sloped[partition.locate(deciles)]].tolist():
            rank = np.searchsorted(numbers, decile)
            knot_ranks = np.array([0, *np.searchsorted(numbers, knots), len(numbers)])
            margin = int(np.abs(knot_ranks - rank).min())
            if margin >= max(_MIN_SPLIT_SHARE * len(numbers), 1):
                low, high = numbers[rank - 1 - margin // 8], numbers[rank + margin // 8]
                knots = np.union1d(knots, [choose_threshold(float(low), float(high), is_time)])
        return build_interval_partition(partition.feature, knots)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """Polynomials toward the positive class: (ranges, powers) per feature, then outputs."""
        return self._sign * self.function.expand([axis.partition for axis in self.axes]) + 0.0

    def compute_in_ranges(self, *points: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return the effect at (range indices, values) of each feature: (*sizes, outputs).

        Unlike `compute_grid`, it gives the limit from within a range at its upper bound.
        """
        result = self.coefficients
        for position, (axis, (indices, values)) in enumerate(zip(self.axes, points, strict=True)):
            result = np.moveaxis(result, (position, position + 1), (0, 1))
            powers = axis.compute_powers(values, indices, result.shape[1])
            result = np.moveaxis(np.einsum("rp,rp...->r...", powers, result[indices]), 0, position)
        return result

    @cached_property
    def totals(self) -> RangeTotals | None:
        """The evidence in each range or cell: from the given rows, or else from training."""
        totals = self._training_totals
        if self._source is not None:
            partitions = [axis.partition for axis in self.axes]
            [totals] = sum_by_range([partitions], self._source.observations)
        if totals is None or self._sign > 0:
            return totals
        return totals._replace(observed=1 - totals.observed, predicted=1 - totals.predicted)

    @cached_property
    def is_listed(self) -> np.ndarray:
        """Per range or cell, whether it is possible by the training rows or holds a given row."""
        is_possible = self.axes[0].is_possible
        if len(self.axes) == 2:
            is_possible = np.outer(is_possible, self.axes[1].is_possible).ravel()
        return is_possible if self.totals is None else is_possible | (self.totals.row_counts > 0)

    @cached_property
    def _weight_of_evidence(self) -> tuple[np.ndarray, float] | None:
        is_applicable = self.model.outputs.task == "binary" and len(self.features) == 1
        if not is_applicable or self.totals is None or np.isnan(self.totals.observed).all():
            return None
        return compute_weight_of_evidence(self.totals)

    @property
    def information_value(self) -> float | None:
        return None if self._weight_of_evidence is None else self._weight_of_evidence[1]

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The numeric fields of `records`, for every range or cell: (cells, outputs or 1)."""
        columns = self._compute_effect_columns()
        if is_multiplicative(self.model):
            columns["multiplier"] = to_multipliers(columns["effect"])
        if (totals := self.totals) is not None:
            columns["row_count"] = totals.row_counts[:, None]
            columns["exposure"] = totals.weights[:, None]
            for name, means in ("observed", totals.observed), ("predicted", totals.predicted):
                if not np.isnan(means).all():
                    columns[name] = means
        if self._weight_of_evidence is not None:
            columns["weight_of_evidence"] = self._weight_of_evidence[0][:, None]
        return columns

    def _compute_effect_columns(self) -> dict[str, np.ndarray]:
        n_outputs = self.model.outputs.count
        ends = [axis.get_finite_ends() for axis in self.axes]
        indices = [np.arange(len(axis.ranges)) for axis in self.axes]
        midpoints = [firsts / 2 + lasts / 2 for firsts, lasts in ends]
        effects = self.compute_in_ranges(*zip(indices, midpoints, strict=True))
        effects = effects.reshape(-1, n_outputs)
        values = midpoints[0][:, None]
        margins = None
        if self._source is not None:
            table, weights, *_ = self._source.observations
            cells = locate_cells([axis.partition for axis in self.axes], table)
            row_values = self.read_values(table)[0]
            row_effects = self._sign * sum_effects([self.function], table, n_outputs)
            means = np.column_stack([row_effects, row_values])
            means = average_by_cell(cells, len(effects), means, weights)
            effects = np.where(np.isnan(means[:, :-1]), effects, means[:, :-1])
            if len(self.axes) == 1:
                values = np.where(np.isnan(means[:, -1:]), values, means[:, -1:])
                margins = self._compute_margins(row_values, cells, len(effects))
        if len(self.axes) == 2:
            return {"effect": effects}
        [axis] = self.axes
        is_number = np.array([[r.kind in ("interval", "special")] for r in axis.ranges])
        scales = np.array([[r.scale] for r in axis.ranges])
        columns = {
            "value": np.where(is_number, values, np.nan),
            "effect": effects,
            "effect_start": self.compute_in_ranges((indices[0], ends[0][0])),
            "effect_end": self.compute_in_ranges((indices[0], ends[0][1])),
            "slope": self.coefficients[:, 1:].sum(axis=1) / scales,
        }
        if margins is not None:
            columns["lower"] = effects + margins[0]
            columns["upper"] = effects + margins[1]
        return columns

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        outputs = self.model.outputs
        output_fields: list[dict[str, Any]] = [{"output": n} for n in get_output_names(outputs)]
        if outputs.task == "binary":
            output_fields = [{"output": str(outputs.labels[outputs.positive_index])}]
        elif outputs.count == 1:
            output_fields = [{}]
        suffixes = [""] if len(self.axes) == 1 else ["_1", "_2"]
        range_fields = list(map(self._describe_ranges, self.axes, self.features, suffixes))
        shape = len(self.is_listed), outputs.count
        columns = [
            np.broadcast_to(column, shape)[self.is_listed] for column in self.columns.values()
        ]
        numbers = zip(*(column.ravel().tolist() for column in columns), strict=True)
        names = list(self.columns)
        records = []
        for fields in itertools.compress(itertools.product(*range_fields), self.is_listed):
            description = fields[0] | fields[-1]
            for output_field in output_fields:
                record = description | output_field
                record.update(zip(names, next(numbers), strict=True))
                records.append(record)
        return records

    def _describe_ranges(self, axis: Axis, feature: Any, suffix: str) -> Sequence[dict[str, Any]]:
        categories = self.model.schema.categories.get(axis.feature, ())
        descriptions = []
        for index, value_range in enumerate(axis.ranges):
            is_interval = value_range.kind == "interval"
            fields = {
                "feature": feature,
                "range": axis.format_condition(index),
                "label": axis.format_label([index]),
                "at_least": value_range.low if is_interval and value_range.low > -np.inf else None,
                "below": value_range.high if is_interval and value_range.high < np.inf else None,
                "categories": [categories[code] for code in value_range.codes] or None,
                "special_value": value_range.low if value_range.kind == "special" else None,
                "is_missing": value_range.kind == "missing",
            }
            descriptions.append({name + suffix: value for name, value in fields.items()})
        return descriptions
