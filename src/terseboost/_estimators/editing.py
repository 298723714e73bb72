"""Editing a fitted Terse model, and stating it as a scorecard."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._distributed.lazy import compute_dask_collections
from .._inspection.layout import format_count
from .._inspection.scorecard import Scorecard
from .._inspection.term_formatting import format_term
from .._model.editing import add_rule_categories, read_rule
from .._model.model import Model
from .._model.terms import Term
from .._training.terse.monotone import get_required_sign
from .base import Estimator
from .terse_config import get_monotone_signs


class EditableEstimator(Estimator):
    form: str
    monotonic_cst: Any

    @property
    def edits_(self) -> list[str]:
        """Each change since the fit, in words. They are saved with the model."""
        return list(self._fitted_model.edits)

    def scorecard(
        self,
        base_points: float = 600,
        base_odds: float = 50,
        double_odds: float = 20,
        favour: Any = None,
        times: Any = None,
    ) -> Scorecard:
        """Return whole points for each range of each effect.

        It needs two classes or a survival model, and a fit with `ramps=False` whose terms read at
        most two features. More points favour the negative class, or the one in `favour`. Its odds
        are `base_odds` at `base_points`, and double with every `double_odds` points. For a survival
        model the hazard doubles instead, and a table has the risk of the event by each of `times`.
        The result prints, and has `records`, `rounding_error`, `points(X)`, `to_csv(path)` and
        `export(path, ...)`; for survival also `risk_records` and `risk(X)`.
        """
        return Scorecard(self._fitted_model, base_points, base_odds, double_odds, favour, times)

    def without_terms(self, positions: Any) -> Self:
        """Return a fitted copy without some terms, given by the "term" field of `terms()`.

        The intercept and the other weights stay as they are until `refit`.
        """
        model = self._fitted_model
        dropped = []
        for position in positions if np.iterable(positions) else [positions]:
            is_integer = isinstance(position, int | np.integer) and not isinstance(position, bool)
            if not (is_integer and 0 <= position < len(model.terms)):
                raise ValueError(
                    f"The model has no term {position!r}. It has {len(model.terms):,}, which count "
                    'from 0, as in the "term" field of terms().'
                )
            dropped.append(position)
        edits = [
            f"removed [{format_term(model, model.terms[index])}]" for index in sorted({*dropped})
        ]
        return self._copy_with_edits(model.drop_terms(dropped), *edits)

    def with_rule(self, conditions: Any) -> Self:
        """Return a fitted copy with a new last term, whose weight is 0 until `refit`.

        Conditions are written as in the model file, with the features' names:
        `[{"feature": "age", "at_least": 30}, {"feature": "plan", "in": ["gold"]}]`. A missing
        value fails a condition on numbers unless that has `"missing": True`. A rule that no
        weight could keep within `monotonic_cst`, such as a range of a constrained feature, is
        refused.
        """
        model = self._fitted_model
        model = replace(model, schema=add_rule_categories(conditions, model.schema))
        weights = np.zeros((1, model.outputs.count))
        rule = Term("rule", read_rule(conditions, model.schema), weights, coverage=0.0)
        offset = model.offset_feature
        if offset is not None and any(condition.feature == offset for condition in rule.conditions):
            raise ValueError(
                f"A rule cannot read the offset column {model.schema.get_name(offset)!r}."
            )
        self._get_required_signs([rule])
        added = f"added [{format_term(model, rule)}]"
        return self._copy_with_edits(replace(model, terms=(*model.terms, rule)), added)

    def refit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Return a fitted copy with the same terms, whose weights are corrected on these rows.

        The intercept and added rules are fitted afresh. Any other weight moves only if the rows
        significantly contradict it, so an unedited model stays as it is on its training rows. With
        a numeric `alpha`, all weights minimise the penalised loss instead. A term that the rows
        would turn against `monotonic_cst` gets the weight 0, with a warning. Explanations then
        compare with these rows. Dask collections are read into memory.
        """
        signs = self._get_required_signs(self._fitted_model.terms)
        X, y, sample_weight = compute_dask_collections(X, y, sample_weight)
        model = self._refit_model(self._fitted_model, X, y, sample_weight)
        zeroed = [
            index
            for index, term in enumerate(model.terms)
            if signs[index] and not term.weights.any()
        ]
        if zeroed:
            listed = "; ".join(
                f"{index} [{format_term(model, model.terms[index], 8)}]" for index in zeroed
            )
            warnings.warn(
                f"The monotone constraints leave {format_count(len(zeroed), 'term')} "
                "with a weight of 0 "
                f"on these rows, which may be dropped: {listed}.",
                UserWarning,
                stacklevel=3,
            )
        return self._copy_with_edits(model, f"refitted on {format_count(np.shape(y)[0], 'row')}")

    def _refit_model(self, model: Model, X: Any, y: Any, sample_weight: Any) -> Model:
        """Return the model with weights that are learned from these rows."""
        raise NotImplementedError

    def _get_required_signs(self, terms: Iterable[Term]) -> list[int]:
        """Return the sign that each term's weights must have, or 0. Refuse a term with none."""
        model = self._fitted_model
        signs = []
        constraints = get_monotone_signs(self, model.schema, model.outputs)
        for term in terms:
            if (sign := get_required_sign(term, constraints, model.schema)) is None:
                features = {condition.feature for condition in term.conditions}
                names = " and ".join(
                    repr(model.schema.get_name(feature))
                    for feature in sorted(features)
                    if constraints[feature]
                )
                raise ValueError(
                    f"No weight for [{format_term(model, term)}] keeps the model monotone in "
                    f"{names}. A rule's conditions on such features must all move the score the "
                    "same way, so a range takes a rule for each bound."
                )
            signs.append(sign)
        return signs

    def _copy_with_edits(self, model: Model, *edits: str) -> Self:
        edited = copy.copy(self)
        edited._set_model(replace(model, edits=(*self._fitted_model.edits, *edits)))
        return edited
