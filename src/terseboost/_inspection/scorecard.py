"""Scorecards: a binary classifier or a survival model as whole points per range."""

import csv
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._data.schema import Outputs, Schema
from .._export.formats import export_model
from .._export.options import ExportOptions
from .._files import PathLike, open_atomic
from .._model.effects_features import EffectFeature, EffectFeatures, Range
from .._model.link import Link
from .._model.model import Model
from .._model.terms import Condition, Term
from .._threads import ONE_THREAD
from .effect import Effect
from .effects import build_effects
from .layout import Block, Document, TextTable, format_exact
from .risk_table import RiskScale, check_times
from .spreadsheet import escape_spreadsheet_formula

_MAX_POINTS = 1e9  # so that any sum of points is an exact integer in float64


class _Entry(NamedTuple):
    """The points for one range of a main effect, or one cell of a pair effect."""

    effect: Effect
    ranges: tuple[int, ...]  # an index for each axis
    points: int
    is_listed: bool

    @property
    def description(self) -> str:
        pairs = zip(self.effect.axes, self.ranges, strict=True)
        return " and ".join(axis.format_condition(index) for axis, index in pairs)


class Scorecard(Document):
    """Whole points per range of each effect. `str()` gives text, and a notebook shows HTML.

    Attributes
    ----------
    records : list of dicts
        Each has a "feature", a "range" as text, its bounds "at_least" and "below" (or None), and
        "points". The first record applies to all rows. A row is in exactly one range per effect.
    rounding_error : float
        The maximum difference between a row's points and its unrounded score on the same scale.
    risk_records : list of dicts
        For a survival model, the "risk" of the event by each "time" for some totals of "points".
    """

    def __init__(
        self,
        model: Model,
        base_points: float,
        base_odds: float,
        double_odds: float,
        favour: Any,
        times: Any = None,
    ) -> None:
        _check_scale(base_points, base_odds, double_odds)
        if (obstacle := find_scorecard_obstacle(model)) is not None:
            raise ValueError(obstacle)
        points_per_log_odds = double_odds / math.log(2)
        if model.baseline_hazard is None:
            if times is not None:
                raise ValueError(
                    f"times={times!r} needs a survival model, but this is a classifier."
                )
            model = _reorder_classes(model, favour)
            points_per_score = -points_per_log_odds * model.link.scale
            # Class weights move the model's odds away from the observed ones.
            log_odds_offset = model.link.offset - model.outputs.class_weight_shift
            intercept = base_points - points_per_log_odds * (math.log(base_odds) + log_odds_offset)
        else:
            if favour is not None:
                raise ValueError(f"favour={favour!r} needs classes, but this is a survival model.")
            points_per_score = points_per_log_odds
            intercept = 0.0

        effects = build_effects(model)
        intercept += points_per_score * effects.base.item()
        entries = []
        error_bounds = np.zeros(2)  # the minimum and maximum rounding error of a row
        for effect in effects:
            points = points_per_score * effect.columns["effect"][:, 0]
            intercept += points.min()
            points = points - points.min()
            error_bounds += np.percentile(points.round() - points, [0, 100])
            if points.round().any():
                entries += _list_entries(effect, points)
        # Centring the error bounds minimizes the worst-case error.
        intercept -= error_bounds.mean()
        intercept_points = 0
        self.rounding_error = float(np.ptp(error_bounds) / 2)
        self.risk_records: list[dict[str, float]] = []
        self._risk_scale = None
        if model.baseline_hazard is None:
            intercept_points = round(intercept)
            self.rounding_error += float(abs(intercept_points - intercept))
            description = _describe_odds(model, base_points, base_odds, double_odds)
        else:
            self._risk_scale = RiskScale(model.baseline_hazard, points_per_score, intercept)
            description = (
                "More points mean more risk: the hazard doubles every "
                f"{format_exact(double_odds)} points."
            )
        description += (
            " Rounding moves a row's total by at most "
            f"{math.ceil(100 * self.rounding_error) / 100} points."
        )
        self.records = [_build_record("", "every row", None, intercept_points)]
        self.records += map(_build_entry_record, entries)
        self._explained_model = _drop_pointless_terms(model, entries)
        self._points_model = _build_points_model(model.schema, intercept_points, entries)
        blocks: list[Block] = [description, _build_table(intercept_points, entries)]
        if self._risk_scale is not None:
            self._times = check_times(times, self._risk_scale.baseline)
            totals = self._risk_scale.choose_totals(_sum_highest_points(entries), self._times)
            self.risk_records = self._risk_scale.build_records(totals, self._times)
            blocks.append(self._risk_scale.build_table(totals, self._times))
        super().__init__(blocks)

    def points(self, X: Any) -> np.ndarray:
        """Return each row's total points, as integers."""
        table = self._points_model.read_input(X, "The scorecard")
        return self._points_model.compute_scores(table, ONE_THREAD)[:, 0].astype(np.int64)

    def risk(self, X: Any) -> np.ndarray:
        """Return the risk of the event that each row's points imply, of shape (rows, times)."""
        if self._risk_scale is None:
            raise ValueError("risk needs a survival model, but this scorecard is a classifier's.")
        return self._risk_scale.compute_risks(self.points(X), self._times)

    def to_csv(self, path: PathLike) -> None:
        """Write `records` as a CSV file, escaping text that a spreadsheet would evaluate."""
        rows: list[Any] = [self.records[0], *(record.values() for record in self.records)]
        with open_atomic(path) as file:
            csv.writer(file, lineterminator="\n").writerows(
                map(escape_spreadsheet_formula, row) for row in rows
            )

    def export(self, path: PathLike, to: str | None = None, **options: Any) -> None:
        """Write code that gives the points, with the arguments of an estimator's `export`.

        SQL has a column `points`, and its reasons are the features that lower them most or,
        for a survival model, that raise them most.
        """
        if to == "csv" or (to is None and Path(path).suffix.lower() == ".csv"):
            return self.to_csv(path)
        export_model(
            self._points_model,
            path,
            to,
            ExportOptions(**options, scorecard_classifier=self._explained_model),
        )


def find_scorecard_obstacle(model: Model) -> str | None:
    """Return why `model` cannot be a scorecard, or None if it can."""
    if model.outputs.task != "binary" and model.baseline_hazard is None:
        return (
            "A scorecard needs two classes or a survival model, but the task is "
            f"{model.outputs.task}."
        )
    if model.offset_feature is not None:
        return (
            "A scorecard has whole points for ranges, so it cannot add the offset "
            f'{model.schema.get_name(model.offset_feature)!r}. Use export("tables.xlsx"), or fit '
            "without offset_feature."
        )
    features = EffectFeatures(model.schema)
    for term_index, term in enumerate(model.terms):
        has_ramp = any(condition.ramp_end is not None for condition in term.conditions)
        if has_ramp or term.kind == "linear" or len(features.find_term_features(term)) > 2:
            return (
                "A scorecard needs terms that are piecewise constant in one or two features, but "
                f"term {term_index} is not. Fit a Terse model with ramps=False, and with "
                "max_effects or max_factors=1."
            )
    return None


def _list_entries(effect: Effect, points: np.ndarray) -> list[_Entry]:
    cells = itertools.product(*(range(len(axis.ranges)) for axis in effect.axes))
    return [
        _Entry(effect=effect, ranges=cell, points=round(value), is_listed=is_listed)
        for cell, value, is_listed in zip(cells, points.tolist(), effect.is_listed, strict=True)
    ]


def _sum_highest_points(entries: Sequence[_Entry]) -> int:
    groups = itertools.groupby(entries, key=lambda entry: entry.effect)
    return sum(max(entry.points for entry in group) for _, group in groups)


def _describe_odds(model: Model, base_points: float, base_odds: float, double_odds: float) -> str:
    good, bad = map(repr, model.outputs.labels.tolist())
    return (
        f"More points favour {good}. At {format_exact(base_points)} points its odds against "
        f"{bad} are {format_exact(base_odds)} to 1, and they double every "
        f"{format_exact(double_odds)} points."
    )


def _drop_pointless_terms(model: Model, entries: Sequence[_Entry]) -> Model:
    """Remove the terms that read a feature with 0 points everywhere, so that it is no reason."""
    features = EffectFeatures(model.schema)
    scored_features = {index for entry in entries for index in entry.effect.feature_indices}
    terms = (
        term
        for term in model.terms
        if scored_features.issuperset(features.find_term_features(term))
    )
    return replace(model, terms=tuple(terms))


def _build_range_conditions(feature: EffectFeature, value_range: Range) -> list[Condition]:
    """Return conditions whose conjunction selects exactly `value_range`."""

    def test_categories(column: int, codes: Any, negated: bool = False) -> Condition:
        return Condition(column, categories=np.array(codes, np.int32), negated=negated)

    if value_range.kind == "categories":
        return [test_categories(feature.index, value_range.codes)]
    if feature.n_categories is not None:
        return [test_categories(feature.index, range(feature.n_categories), negated=True)]
    conditions = []
    if value_range.kind == "interval":
        if value_range.low > -np.inf or value_range.high == np.inf:
            conditions.append(Condition(feature.index, value_range.low))
        if value_range.high < np.inf:
            conditions.append(
                Condition(feature.index, value_range.high, missing=True, negated=True)
            )
        return conditions
    if value_range.kind == "missing":
        conditions.append(Condition(feature.index, negated=True))
    if feature.code_feature is not None:
        codes = range(len(feature.special_values))
        if value_range.kind == "special":
            code = feature.special_values.index(value_range.low)
            return [test_categories(feature.code_feature, [code])]
        conditions.append(test_categories(feature.code_feature, codes, negated=True))
    return conditions


def _build_points_model(schema: Schema, intercept_points: int, entries: list[_Entry]) -> Model:
    """Return a regression model whose prediction is a row's total points."""
    rules = []
    for entry in entries:
        conditions = []
        for axis, index in zip(entry.effect.axes, entry.ranges, strict=True):
            conditions += _build_range_conditions(axis.partition.feature, axis.ranges[index])
        if entry.points:
            rules.append(Term("rule", tuple(conditions), np.array([[float(entry.points)]])))
    outputs = Outputs("regression", 1, np.zeros(0), ("points",))
    intercept = np.array([float(intercept_points)])
    return Model(schema, outputs, intercept, tuple(rules), Link("identity"))


def _build_entry_record(entry: _Entry) -> dict[str, Any]:
    value_range = entry.effect.axes[0].ranges[entry.ranges[0]]
    is_interval = len(entry.ranges) == 1 and value_range.kind == "interval"
    interval = value_range if is_interval else None
    return _build_record(entry.effect.name, entry.description, interval, entry.points)


def _build_record(
    name: str, description: str, interval: Range | None, points: int
) -> dict[str, Any]:
    return {
        "feature": name,
        "range": description,
        "at_least": interval.low if interval and interval.low > -np.inf else None,
        "below": interval.high if interval and interval.high < np.inf else None,
        "points": points,
    }


def _check_scale(base_points: Any, base_odds: Any, double_odds: Any) -> None:
    for name, value, lower_bound in (
        ("base_points", base_points, -_MAX_POINTS),
        ("base_odds", base_odds, 0),
        ("double_odds", double_odds, 0),
    ):
        if not (isinstance(value, Real) and lower_bound < float(value) < _MAX_POINTS):
            raise ValueError(
                f"{name} must be a number above {format_exact(lower_bound)} and below "
                f"{format_exact(_MAX_POINTS)}, but it is {value!r}."
            )


def _reorder_classes(model: Model, label: Any) -> Model:
    """Return a model with the same probabilities whose first class is `label`.

    By default, that is the negative class.
    """
    outputs = model.outputs
    first, second = outputs.labels.tolist()
    if label is None:
        label = second if outputs.positive_index == 0 else first
    outputs = replace(outputs, positive_index=1, threshold=None)
    if label in (first, str(first)):
        return replace(model, outputs=outputs)
    if label not in (second, str(second)):
        raise ValueError(f"The points can favour {first!r} or {second!r}, but not {label!r}.")
    return replace(
        model,
        outputs=replace(
            outputs, labels=outputs.labels[::-1], class_weight_shift=-outputs.class_weight_shift
        ),
        intercept=-model.intercept,
        terms=tuple(term._replace(weights=-term.weights) for term in model.terms),
        link=model.link._replace(offset=-model.link.offset),
    )


def _build_table(intercept_points: int, entries: list[_Entry]) -> TextTable:
    rows = [[f"{intercept_points:,}", "every row"]] if intercept_points else []
    rows += [[f"{entry.points:,}", entry.description] for entry in entries if entry.is_listed]
    return TextTable(title="", header=["points", "where"], rows=rows, alignment="><")
