"""The model: a schema, an intercept and terms."""

import re
from collections.abc import Container
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._data.derived import complete_rows
from .._data.inputs import InputData, convert_row_to_frame, densify_if_faster, read_table
from .._data.offset import read_offset
from .._data.schema import Outputs, Schema
from .._data.table import DenseTable, Table, is_contiguous_float64
from .._data.unseen import UnseenCategoryCounter
from .._threads import Threads
from .input_monitor import MIN_MONITORED_ROWS, InputLimits, InputMonitor, build_input_limits
from .link import Link
from .predictor import Predictor
from .shapley import ShapleyExplainer, has_reference
from .statistics import TrainingStatistics
from .survival import BaselineHazard
from .terms import Condition, Reference, Term


class Size(NamedTuple):
    """Measures of a model's size."""

    terms: int
    # Every occurrence, plus one per derived feature of two inputs. A lookup counts its distinct
    # weights.
    conditions: int
    features: int  # distinct inputs that the terms read
    numbers: int  # every stored threshold, end of a ramp, listed category and weight


@dataclass(frozen=True, eq=False)
class Model:
    """An additive model: scores are `intercept` plus the sum of the terms' outputs."""

    schema: Schema
    outputs: Outputs
    intercept: np.ndarray  # (outputs,)
    terms: tuple[Term, ...]
    link: Link
    edits: tuple[str, ...] = ()  # what was changed after the fit, as text
    offset_feature: int | None = None  # an input that is added to the score; no term reads it
    offset_reference: Reference | None = None  # set by `attach_training_statistics`
    baseline_hazard: BaselineHazard | None = None  # if set, the score is a log hazard ratio
    statistics: TrainingStatistics | None = None  # None for files of versions 1 and 2

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in fields(self))  # no caches

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.terms, self.schema, self.outputs.count)

    @cached_property
    def _input_limits(self) -> InputLimits:
        return build_input_limits(self.statistics, self.schema, self.input_features)

    def create_monitor(self) -> InputMonitor:
        """Return a monitor for the batches of one call, as used in `read_input`."""
        return InputMonitor(self.schema, self._input_limits)

    def read_input(self, X: Any, estimator_name: str) -> Table:
        """Convert X to a table and warn of suspicious values. `estimator_name` is for messages."""
        monitor = self.create_monitor()
        table = self.read_batch(X, estimator_name, monitor.unseen)
        monitor.add(table)
        monitor.warn(self.input_features)
        return table

    def read_batch(self, X: Any, estimator_name: str, unseen: UnseenCategoryCounter) -> Table:
        """Convert X to a table without warning. Only `input_features` are parsed."""
        source = InputData(densify_if_faster(convert_row_to_frame(X, self.schema)))
        table = read_table(source, self.schema, estimator_name, unseen, self.input_features)
        if self.offset_feature is not None:
            read_offset(table, self.offset_feature)
        return table

    def make_initial_scores(self, n_rows: int) -> np.ndarray:
        """Return a new (n_rows, outputs) array filled with the intercept."""
        return self.intercept[None].repeat(n_rows, axis=0)

    def try_score_small_batch(self, X: Any) -> np.ndarray | None:
        """Return the scores if X is a small float64 array that needs no conversion, else None."""
        schema = self.schema
        if (
            not is_contiguous_float64(X)
            or X.shape[1:] != self._raw_row_shape
            or not self._predictor.is_small_batch(len(X))
        ):
            return None
        if schema.derived or schema.missing_values:
            X = complete_rows(X, schema, self.input_features)
        scores = self.intercept[None].copy() if len(X) == 1 else self.make_initial_scores(len(X))
        self._predictor.add_small_batch(scores, X)
        if self.offset_feature is not None:
            offset = X[:, [self.offset_feature]]
            if not np.isfinite(offset).all():
                return None  # `read_input` raises the error
            scores += offset
        if len(X) >= MIN_MONITORED_ROWS:
            monitor = self.create_monitor()
            monitor.add(DenseTable(schema, X))
            monitor.warn(self.input_features)
        return scores

    @cached_property
    def _raw_row_shape(self) -> tuple[int] | None:
        """The shape of a row of X, or None if an input needs encoding."""
        if self.input_features.isdisjoint(self.schema.kinds):
            return (self.schema.n_inputs,)
        return None

    def compute_scores(self, table: Table, threads: Threads) -> np.ndarray:
        """Return the raw scores, of shape (rows, outputs)."""
        scores = self.make_initial_scores(table.n_rows)
        self._predictor.add_scores(scores, table, threads)
        if self.offset_feature is not None:
            scores[:, 0] += read_offset(table, self.offset_feature)
        return scores

    @cached_property
    def scoring_terms(self) -> tuple[Term, ...]:
        """`terms`, followed by the offset as a linear term. That term is 0 for a missing offset."""
        if self.offset_feature is None:
            return self.terms
        offset_term = Term(
            kind="linear",
            conditions=(Condition(self.offset_feature),),
            weights=np.array([[1.0], [0.0]]),
            reference=self.offset_reference,
        )
        return (*self.terms, offset_term)

    @cached_property
    def features(self) -> frozenset[int]:
        """The indices of the features that the terms use, derived ones included."""
        return frozenset(condition.feature for term in self.terms for condition in term.conditions)

    @cached_property
    def input_features(self) -> frozenset[int]:
        """The indices of the inputs that scoring needs, the offset included."""
        inputs = frozenset().union(*map(self.schema.get_inputs, self.features))
        return inputs if self.offset_feature is None else inputs | {self.offset_feature}

    def drop_terms(self, indices: Container[int]) -> "Model":
        """Return the model without the terms at `indices`, and the statistics that they affect."""
        terms = tuple(term for index, term in enumerate(self.terms) if index not in indices)
        statistics = self.statistics
        if statistics is not None:
            statistics = replace(statistics, score_histograms=(), effects=None)
        return replace(self, terms=terms, statistics=statistics)

    def drop_unused_derived(self) -> "Model":
        """Return the model without the derived features that no term reads, renumbering the rest.

        "code" features stay, since they define the special values. If a feature is dropped, so are
        the effect statistics.
        """
        schema = self.schema
        kept = {
            feature: derived
            for feature, derived in enumerate(schema.derived, schema.n_inputs)
            if feature in self.features or derived.kind == "code"
        }
        if len(kept) == len(schema.derived):
            return self
        new_indices = {feature: index for index, feature in enumerate(kept, schema.n_inputs)}

        def renumber(condition: Condition) -> Condition:
            if condition.feature not in new_indices:
                return condition
            return condition._replace(feature=new_indices[condition.feature])

        terms = tuple(
            term._replace(conditions=tuple(map(renumber, term.conditions))) for term in self.terms
        )
        statistics = self.statistics
        if statistics is not None:
            ranges = {
                new_indices.get(feature, feature): value_range
                for feature, value_range in statistics.ranges.items()
                if feature < schema.n_inputs or feature in kept
            }
            statistics = replace(statistics, ranges=ranges, effects=None)
        schema = schema.replace_derived(list(kept.values()))
        return replace(self, schema=schema, terms=terms, statistics=statistics)

    @cached_property
    def size(self) -> Size:
        conditions = [condition for term in self.terms for condition in term.conditions]
        n_linear_terms = sum(term.kind == "linear" for term in self.terms)  # they have no threshold
        n_numbers = (
            self.intercept.size + sum(term.weights.size for term in self.terms) - n_linear_terms
        )
        n_numbers += sum(1 if c.categories is None else len(c.categories) for c in conditions)
        n_numbers += sum(c.ramp_end is not None for c in conditions)
        n_numbers += sum(len(profile) - 1 for term in self.terms for profile in term.profiles)
        lookups = [term.weights for term in self.terms if term.kind == "lookup"]
        n_conditions = (
            len(conditions) - n_linear_terms + sum(len(np.unique(w, axis=0)) - 1 for w in lookups)
        )
        n_conditions += sum(len(self.schema.get_inputs(feature)) - 1 for feature in self.features)
        return Size(
            terms=len(self.terms),
            conditions=n_conditions,
            features=len(self.input_features - {self.offset_feature}),
            numbers=n_numbers,
        )

    @cached_property
    def _shapley(self) -> ShapleyExplainer:
        return ShapleyExplainer(self.scoring_terms, self.schema, self.outputs.count)

    def get_shapley_explainer(self, background: Table | None, threads: Threads) -> ShapleyExplainer:
        """Return an explainer whose reference is `background`, or the training rows if None."""
        if background is None:
            return self._shapley
        return ShapleyExplainer(
            self.scoring_terms, self.schema, self.outputs.count, background, threads
        )

    @property
    def target_names(self) -> tuple[str, ...] | None:
        """The columns of y. A list of quantile levels names its outputs such as "price q0.9"."""
        names = self.outputs.names
        if names and self.link.kind == "quantile" and not self.outputs.flat:
            return (re.sub(r" q[\d.e-]+$", "", names[0]),)
        return names

    @property
    def explained_output(self) -> int | None:
        """The output that reasons explain by default, or None for each row's highest score."""
        if self.outputs.task in ("multiclass", "multilabel"):
            return None
        if self.link.kind == "quantile":
            return self.outputs.count // 2
        return 0

    def compute_feature_importances(self) -> np.ndarray:
        """Return each input's mean absolute Shapley value in training, scaled to sum to 1.

        Without a reference, each term's variance is shared among its conditions. A derived
        feature's importance is split equally between its inputs.
        """
        importances = np.zeros(self.schema.n_features)
        max_importance = max((abs(term.importance) for term in self.terms), default=0) or 1.0
        has_shapley_values = has_reference(self.terms)
        for term in self.scoring_terms:
            features = [condition.feature for condition in term.conditions]
            if not has_shapley_values:
                for feature in features:
                    importances[feature] += (term.importance / max_importance) ** 2 / len(features)
            elif term.reference is not None:
                importances[sorted(set(features))] += term.reference.importances
        for feature, derived in enumerate(self.schema.derived, self.schema.n_inputs):
            importances[list(derived.inputs)] += importances[feature] / len(derived.inputs)
        importances = importances[: self.schema.n_inputs]
        return importances / (importances.sum() or 1.0)
