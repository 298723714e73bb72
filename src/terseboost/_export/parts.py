"""The lowered model that all exporters start from."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data.schema import Category, DerivedFeature, Outputs, Schema
from .._model.link import compute_score_cutoff
from .._model.lowering import ByCategory, ProductTerm, lower_term
from .._model.model import Model
from .._model.terms import Term
from .levels import Levels, build_levels

_CUTOFF_TOLERANCE = 1e-12  # relative; it covers the order in which a score is summed
_MAX_CUTOFF = 1e300


class LoweredModel(NamedTuple):
    """A model as an intercept plus product terms."""

    intercept: np.ndarray  # includes the terms that have no conditions
    product_terms: list[ProductTerm]
    features: list[int]  # sorted indices of the features that any term uses, derived ones included
    inputs: list[int]  # sorted indices of the inputs behind `features`, and of the offset
    levels: dict[int, Levels]  # for each categorical feature in `features` or `inputs`
    derived: dict[int, DerivedFeature]  # for each derived feature in `features`

    def list_cross_pairs(self, feature: int) -> list[tuple[int, int]]:
        """Return, for each level of a "cross", its index in the levels of each of the inputs."""
        derived = self.derived[feature]
        left, right = (self.levels[index].codes for index in derived.inputs)
        pairs = (derived.values[code] for code in self.levels[feature].codes.tolist())
        return [(int(left.searchsorted(i)), int(right.searchsorted(j))) for i, j in pairs]


def lower_model(model: Model, terms: Sequence[Term] | None = None) -> LoweredModel:
    """Lower `terms`, by default `model.terms`, and move the constant ones into the intercept."""
    schema = model.schema
    terms = model.terms if terms is None else terms
    product_terms = [product_term for term in terms for product_term in lower_term(term)]
    intercept = model.intercept + sum(term.weights for term in product_terms if not term.factors)
    product_terms = [product_term for product_term in product_terms if product_term.factors]
    features = sorted({factor.feature for term in product_terms for factor in term.factors})
    inputs = {index for feature in features for index in schema.get_inputs(feature)}
    if model.offset_feature is not None:
        inputs.add(model.offset_feature)
    return LoweredModel(
        intercept=intercept,
        product_terms=product_terms,
        features=features,
        inputs=sorted(inputs),
        levels=_collect_levels(schema, product_terms),
        derived={
            feature: derived for feature in features if (derived := schema.get_derived(feature))
        },
    )


def _collect_levels(schema: Schema, product_terms: list[ProductTerm]) -> dict[int, Levels]:
    """Return the categories that the terms list, directly or within a "cross"."""
    codes_by_feature: dict[int, set[int]] = defaultdict(set)
    for product_term in product_terms:
        for factor in product_term.factors:
            if isinstance(factor, ByCategory):
                codes_by_feature[factor.feature].update(factor.codes.tolist())
    for feature, codes in list(codes_by_feature.items()):
        derived = schema.get_derived(feature)
        if derived is not None and derived.kind == "cross":
            for side, index in enumerate(derived.inputs):
                codes_by_feature[index].update(derived.values[code][side] for code in codes)
    return {
        feature: build_levels(schema, feature, np.array(list(codes), np.intp))
        for feature, codes in sorted(codes_by_feature.items())
    }


def get_python_labels(outputs: Outputs) -> list[Category]:
    """Return the class labels as Python scalars, with dates and durations as strings."""
    labels = outputs.labels
    return list(labels.astype(str).tolist() if labels.dtype.kind in "Mm" else labels.tolist())


def compute_export_cutoff(model: Model) -> float:
    """Return the score above which an export predicts the second of two labels.

    A threshold often equals the probability of some rows. Those must stay positive even if the
    export rounds their score differently, so the cutoff moves slightly toward the negative class.
    """
    cutoff = compute_score_cutoff(model.link, model.outputs)
    if model.outputs.threshold is None:
        return cutoff
    cutoff = min(max(cutoff, -_MAX_CUTOFF), _MAX_CUTOFF)
    margin = _CUTOFF_TOLERANCE * max(1.0, abs(cutoff))
    return cutoff - margin if model.outputs.positive_index else cutoff + margin


def describe_outputs(model: Model, scorecard_classifier: Model | None = None) -> list[str]:
    """Return sentences for an export's header comment, on what the prediction means.

    They are single lines of ASCII. The caller must still escape its language's comment delimiters.
    """
    outputs = model.outputs
    lines = []
    if scorecard_classifier is not None and scorecard_classifier.outputs.task == "binary":
        label = get_python_labels(scorecard_classifier.outputs)[0]
        lines.append(f"Higher points favour the class {label!a}.")
    if outputs.task == "binary":
        labels = get_python_labels(outputs)
        lines.append(f"The positive class is {labels[outputs.positive_index]!a}.")
        if outputs.threshold is None:
            lines.append(f"The class {labels[1]!a} is predicted where the score is above 0.")
        else:
            lines.append(f"It is predicted where its probability is at least {outputs.threshold}.")
            lines.append(f"A higher score favours the class {labels[1]!a}.")
    if model.baseline_hazard is not None:
        lines.append("The prediction is the log hazard ratio.")
    if model.offset_feature is not None:
        name = model.schema.get_name(model.offset_feature)
        lines.append(f"The offset {name!a} is added to the score, and must not be missing.")
    return lines
