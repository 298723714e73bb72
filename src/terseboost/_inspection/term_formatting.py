"""Text descriptions of a model's terms."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data.schema import TIME_KINDS
from .._model.model import Model
from .._model.terms import Term, convert_trees_to_rules, get_dominant_weights
from .condition_formatting import (
    format_condition,
    format_conjunction,
    format_effect,
    format_ramp_range,
    format_slope,
    format_value,
    get_output_names,
    is_multiplicative,
    to_multipliers,
)

IndexedTerm = tuple[int, Term]  # a term and its index in `model.terms`

_KIND_LEGENDS = {
    "rule": "A rule's effect applies to the rows that it describes.",
    "product": "A product's effect applies to the rows that it describes, and the opposite effect "
    "to all others.",
    "tree": "A tree has the effect of the one case that fits a row.",
    "linear": "A linear term's effect applies once for each unit of its feature.",
    "lookup": "A lookup has the effect of the row's category.",
    "factor": "A factor's effect is scaled by two learned numbers, which are 0 for an unknown ID.",
}
_RAMP_LEGEND = (
    'A ramp goes "from" one value "to" another, and gives a share of the effect that grows evenly '
    'from none to all, or shrinks from all to none if it is "in full at first". The shares of '
    "several ramps multiply."
)


def format_legend(terms: Iterable[Term]) -> str:
    """Return a paragraph that explains the kinds of term and condition in `terms`."""
    terms = list(terms)
    kinds = {term.kind for term in terms}
    sentences = [text for kind, text in _KIND_LEGENDS.items() if kind in kinds]
    if any(condition.ramp_end is not None for term in terms for condition in term.conditions):
        sentences.append(_RAMP_LEGEND)
    return " ".join(sentences)


def format_term(model: Model, term: Term, max_categories: int | None = None) -> str:
    """Describe `term`, listing at most `max_categories` categories in each set."""
    schema = model.schema
    if term.kind == "tree":
        return "; ".join(
            f"if {format_term(model, leaf, max_categories)}: "
            f"{format_effect(model, leaf.weights[0])}"
            for leaf in convert_trees_to_rules([term])
        )
    if term.kind == "factor":
        names = (schema.get_name(condition.feature) for condition in term.conditions)
        return " times ".join(f"a number for each {name}" for name in names)
    if term.kind == "linear":
        return _format_linear_term(model, term)
    if term.kind == "lookup":
        return _format_lookup_term(model, term, max_categories)
    if term.kind == "rule" or len(term.conditions) < 2:
        return _format_rule(model, term, max_categories)
    parts = [format_condition(model, condition, max_categories) for condition in term.conditions]
    if len(parts) == 2:
        return f"both or neither of: {parts[0]}; {parts[1]}"
    # A product is positive when an even number of its conditions are false.
    *counts, last_count = range(len(parts) % 2, len(parts) + 1, 2)
    return f"exactly {', '.join(map(str, counts))} or {last_count} of: {'; '.join(parts)}"


def _format_rule(model: Model, term: Term, max_categories: int | None) -> str:
    schema = model.schema
    ramps = [condition for condition in term.conditions if condition.ramp_end is not None]
    non_ramps = [condition for condition in term.conditions if condition.ramp_end is None]
    conjunction = format_conjunction(model, non_ramps, max_categories)
    if not ramps:
        return conjunction
    if len(ramps) == 1 and model.outputs.count == 1 and term.weights.any():
        ramp = ramps[0]
        assert ramp.ramp_end is not None
        score_change = term.weights.item()
        if term.kind == "product":  # goes from -weight to +weight
            score_change *= 2
        if ramp.negated:  # the effect is whole at the lower end, so it shrinks as the value rises
            score_change = -score_change
        slope = format_slope(model, ramp.feature, score_change, ramp.ramp_end - ramp.threshold)
        ramp_range = format_ramp_range(model, ramp, is_descending=False)
        text = f"{slope} of {schema.get_name(ramp.feature)}, {ramp_range}"
        if ramp.negated:
            text = f"in full at first, then {text}"
    else:
        text = "as " + " and ".join(format_condition(model, ramp, None) for ramp in ramps)
    return text if conjunction == "always" else f"{text}, where {conjunction}"


def _format_linear_term(model: Model, term: Term) -> str:
    schema = model.schema
    feature = term.conditions[0].feature
    unit = "second" if schema.get_kind(feature) in TIME_KINDS else "unit"
    text = f"for each {unit} of {schema.get_name(feature)}"
    if schema.had_missing_values(feature):
        text += f" (if missing: {format_effect(model, term.weights[1])})"
    return text


def _format_lookup_term(model: Model, term: Term, max_categories: int | None) -> str:
    schema = model.schema
    feature = term.conditions[0].feature
    codes = term.conditions[0].categories
    assert codes is not None
    order = np.argsort(-np.abs(term.weights[:-1]).max(axis=1), kind="stable")
    entries = []
    for index in order[:max_categories]:
        category = format_value(schema, feature, codes[index])
        entries.append(f"{category}: {format_effect(model, term.weights[index])}")
    if len(order) > len(entries):
        entries.append(f"{len(order) - len(entries):,} more")
    default_label = "missing or other" if schema.had_missing_values(feature) else "other"
    entries.append(f"{default_label}: {format_effect(model, term.weights[-1])}")
    return f"by {schema.get_name(feature)}: {'; '.join(entries)}"


def sort_terms_by_importance(model: Model) -> list[IndexedTerm]:
    return sorted(enumerate(model.terms), key=lambda pair: -pair[1].importance)


def build_term_records(model: Model) -> list[dict[str, Any]]:
    """Return a JSON-serializable record for each term, in decreasing order of importance."""
    names = get_output_names(model.outputs)
    suffixes = [""] if len(names) == 1 else [f"_{name}" for name in names]

    def build_effect_fields(term: Term) -> dict[str, float]:
        columns = {"effect": get_dominant_weights(term)}
        if is_multiplicative(model):
            columns["multiplier"] = to_multipliers(get_dominant_weights(term))
        return {
            name + suffix: value
            for name, values in columns.items()
            for suffix, value in zip(suffixes, values.tolist(), strict=True)
        }

    return [
        {
            "term": term_index,
            "kind": term.kind,
            "description": format_term(model, term),
            "coverage": term.coverage,
            "importance": term.importance,
            **build_effect_fields(term),
        }
        for term_index, term in sort_terms_by_importance(model)
    ]
