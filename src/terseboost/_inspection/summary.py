"""The model summary: the meaning of the scores, then the effects or the terms."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .._model.model import Model
from .._model.shapley import has_reference
from .._model.terms import get_dominant_weights
from .condition_formatting import (
    format_effect,
    format_weight,
    get_output_names,
    is_multiplicative,
    to_multipliers,
)
from .effect import get_positive_sign
from .effect_tables import build_effect_tables
from .effects import EffectList, build_effects
from .layout import (
    Block,
    Document,
    TextTable,
    format_count,
    format_rounded,
    format_share,
    format_signed,
)
from .term_formatting import IndexedTerm, format_legend, format_term, sort_terms_by_importance

DEFAULT_TOP_TERMS = 30
_MAX_AUTO_EFFECTS = 24  # with top="auto", a model with more effects shows `_TRUNCATED_EFFECTS`
_TRUNCATED_EFFECTS = 12
# These two limits do not apply when `top` is None.
_MAX_CATEGORIES = 8  # per category set
_MAX_CATEGORIES_SMALL_MODEL = 25  # per category set, if the model has at most `top` terms
_MAX_TARGET_NAMES = 8
_MAX_EFFECT_COLUMNS = 4  # more outputs share one column


def summarize_model(model: Model, top: int | Literal["auto"] | None = "auto") -> Document:
    """Describe the `top` strongest effects, or all of them in full if `top` is None."""
    # Partial dependence needs training means, and says nothing about pairs of IDs.
    if not has_reference(model.terms) or any(term.kind == "factor" for term in model.terms):
        return list_terms(model, DEFAULT_TOP_TERMS if top == "auto" else top)
    effects = build_effects(model)
    if top == "auto":
        top = len(effects) if len(effects) <= _MAX_AUTO_EFFECTS else _TRUNCATED_EFFECTS
    shown = effects[:top]
    blocks: list[Block] = [" ".join(build_introduction(model, effects))]
    if effects:
        blocks.append(" ".join(describe_effects(effects, len(shown))))
    for effect in shown:
        blocks += build_effect_tables(effect, is_complete=top is None)
    if effects:
        blocks.append(" ".join(_build_effect_legend(effects, len(shown), top is None)))
    return Document(blocks)


def list_terms(model: Model, top: int | None = DEFAULT_TOP_TERMS) -> Document:
    """Describe the `top` most important terms individually, as they are stored."""
    top_terms = sort_terms_by_importance(model)[:top]
    blocks: list[Block] = [" ".join(build_introduction(model))]
    if top_terms:
        blocks += _build_term_blocks(model, top_terms, _get_max_categories(model, top))
    return Document(blocks + _build_truncation_note(model, top_terms))


def _get_max_categories(model: Model, top: int | None) -> int | None:
    if top is None:
        return None
    return _MAX_CATEGORIES_SMALL_MODEL if len(model.terms) <= top else _MAX_CATEGORIES


def build_introduction(model: Model, effects: EffectList | None = None) -> list[str]:
    """Return sentences on the model's target and size, its edits, its scores and their start.

    They introduce `effects` or, if that is None, the terms as they are stored.
    """
    size = model.size
    terms = format_count(size.terms, "term")
    conditions = format_count(size.conditions, "condition")
    features = format_count(size.features, "feature")
    sentences = [f"A model of {describe_target(model)}: {terms} with {conditions} on {features}."]
    if model.edits:
        sentences.append(f"It was edited after its fit: {'; '.join(model.edits)}.")
    sign = 1.0 if effects is None else get_positive_sign(model)
    sentences.append(_describe_scores(model, sign))
    if model.outputs.task == "binary" and model.outputs.class_weight_shift:
        shift = format_signed(sign * model.outputs.class_weight_shift, 3)
        sentences.append(f"class_weight has moved these log odds by {shift}.")
    sentences.append(_describe_start(model, effects))
    if model.offset_feature is not None:
        name = model.schema.get_name(model.offset_feature)
        if is_multiplicative(model):
            sentences.append(f"The offset {name} multiplies it too, by exp({name}).")
        else:
            sentences.append(f"The offset {name} is {'added' if sign > 0 else 'subtracted'} too.")
    return sentences


def describe_effects(effects: EffectList, n_shown: int) -> list[str]:
    """Return sentences on how many effects there are, and what the `n_shown` strongest omit."""
    n_pairs = sum(len(effect.features) == 2 for effect in effects)
    counts = format_count(len(effects) - n_pairs, "main effect")
    if n_pairs:
        counts += f" and {format_count(n_pairs, 'pair effect')}"
    unexplained_share = effects.get_unexplained_share(n_shown)
    sentences = []
    if n_shown == len(effects) and not effects.has_remainder:
        sentences.append(f"It is exactly {counts}: 0% of the score's variance is unexplained.")
    else:
        remainder = ", and a remainder from terms that read three or more features"
        sentences.append(f"It has {counts}{remainder if effects.has_remainder else ''}.")
        subject = "These effects leave"
        if n_shown < len(effects):
            subject = f"The {n_shown:,} strongest, below, leave"
        if np.isnan(unexplained_share):
            sentences.append(f"{subject} some of the score's variance unexplained.")
        else:
            share = format_share(unexplained_share)
            sentences.append(f"{subject} {share} of the score's variance unexplained.")
    if not effects.is_measured:
        sentences.append(
            "The shares of variance are estimates, since this model has no current training "
            "statistics; get_effects(X) measures them."
        )
    return sentences


def _build_effect_legend(effects: EffectList, n_shown: int, is_complete: bool) -> list[str]:
    model = effects.model
    shown = effects[:n_shown]
    sentences = ["A main effect is the feature's whole effect, averaged over the other features."]
    if any(len(effect.features) == 2 for effect in shown):
        verb = "multiplies" if is_multiplicative(model) else "adds to"
        sentences.append(
            f"A pair effect {verb} the main effects of both features. Its grid is headed "
            '"rows \\ columns".'
        )
        conditions = (condition for term in model.terms for condition in term.conditions)
        if any(condition.ramp_end is not None for condition in conditions):
            sentences.append("It changes gradually between the single values that it lists.")
    if any(effect.totals is not None for effect in shown):
        sentences.append("Rows are shares of the training rows.")
    if model.outputs.count == 1 and any("observed" in effect.columns for effect in shown):
        subject = "the mean of the target"
        if model.outputs.task == "binary":
            label = model.outputs.labels.tolist()[model.outputs.positive_index]
            subject = f"the rate of {label!r}"
        elif model.baseline_hazard is not None:
            subject = "the rate of the event during follow-up"
        sentences.append(f"Observed is {subject} in those rows, and predicted is the model's.")
    if len(effects) > 1:
        sentences.append("Shares of the variance need not sum to 100%, as effects are correlated.")
    if not is_complete:
        sentences.append("summary(top=None), or show --top 0, has every effect and range.")
    if effects.has_remainder:
        sentences.append("terms(), or show --terms, lists the terms.")
    return sentences


def describe_target(model: Model) -> str:
    names = model.target_names
    if model.baseline_hazard is not None and names is None:
        return "the time to the event"
    if names is None:
        return "the target"
    text = (
        ", ".join(names) if len(names) <= _MAX_TARGET_NAMES else format_count(len(names), "target")
    )
    if model.baseline_hazard is not None:
        unit = f" ({model.outputs.exposure})" if model.outputs.exposure else ""
        return f"the time to {text}{unit}"
    if model.outputs.exposure:
        text += f" per unit of {model.outputs.exposure}"
    return text


def _describe_scores(model: Model, sign: float) -> str:
    """Say what `sign` times the scores mean."""
    outputs = model.outputs
    link = model.link
    if model.baseline_hazard is not None:
        return "Effects are hazard ratios: they multiply the hazard of the event at every time."
    unit = "log odds"
    if link.scale != 1:
        unit += f" once multiplied by {format_rounded(link.scale)}"
    if link.offset:
        unit += f" and moved by {format_signed(sign * link.offset)}"
    if outputs.task == "binary":
        labels = list(map(repr, outputs.labels.tolist()))
        other, favoured = labels if sign > 0 else labels[::-1]
        rule = f"a score above 0 predicts {favoured}"
        if outputs.threshold is not None:
            threshold = format_rounded(outputs.threshold)
            rule = (
                f"{labels[outputs.positive_index]} is predicted from a probability of {threshold}"
            )
        return f"Scores are {unit}, of {favoured} against {other}; {rule}."
    if outputs.task == "multilabel":
        return f"Scores are {unit}; each label with a score above 0 is predicted."
    if outputs.task == "multiclass":
        if link.kind == "softmax":
            meaning = f"Differences of scores are {unit}, of one class against another"
        else:
            meaning = f"Scores are {unit}, of a class against the rest"
        return f"{meaning}; the highest score's class is predicted."
    if link.kind == "log":
        return "Effects multiply the prediction."
    if link.kind != "quantile":
        return "Scores are predictions in the target's units."
    if outputs.count > 1:
        return "Scores are quantiles in the target's units, each raised to the one before if lower."
    return "Scores are quantiles in the target's units."


def _describe_start(model: Model, effects: EffectList | None) -> str:
    start = model.intercept if effects is None else get_positive_sign(model) * effects.base + 0.0
    if model.baseline_hazard is not None:
        if effects is None:
            return f"It starts at {format_rounded(to_multipliers(start).item())}."
        return "A ratio of 1 is the training rows' geometric mean."
    if is_multiplicative(model):
        start = to_multipliers(start)
    parts = [format_rounded(value) for value in start]
    if len(parts) > 1:
        names = get_output_names(model.outputs)
        parts = [f"{part} for {name}" for part, name in zip(parts, names, strict=True)]
    if len(parts) > DEFAULT_TOP_TERMS:
        parts = [*parts[:DEFAULT_TOP_TERMS], "..."]
    text = ", ".join(parts)
    if effects is not None:
        mean = "geometric mean" if is_multiplicative(model) else "mean"
        text += f", {'its' if is_multiplicative(model) else 'their'} {mean} in training"
        if model.offset_feature is not None:
            text += " before the offset"
    if is_multiplicative(model):
        return f"It starts at {text}."
    return f"They start at {text}, and effects add up."


def _get_effect_header(model: Model) -> list[str]:
    if 1 < model.outputs.count <= _MAX_EFFECT_COLUMNS:
        return get_output_names(model.outputs)
    return ["effect"]


def _format_effect_cells(model: Model, weights: np.ndarray, truncate: bool) -> list[str]:
    if len(weights) <= _MAX_EFFECT_COLUMNS:
        return [format_weight(model, weight) for weight in weights]
    return [format_effect(model, weights, max_outputs=3 if truncate else None)]


def _build_term_blocks(
    model: Model, terms: Sequence[IndexedTerm], max_categories: int | None
) -> list[Block]:
    """Return a table with one row per term, and its legend."""
    header = _get_effect_header(model)
    rows = []
    for term_index, term in terms:
        if term.kind in ("tree", "lookup"):  # their effects are part of the description
            effects = [""] * len(header)
        else:
            effects = _format_effect_cells(
                model, get_dominant_weights(term), max_categories is not None
            )
        description = format_term(model, term, max_categories)
        rows.append([str(term_index), *effects, f"{term.coverage:.1%}", term.kind, description])
    table = TextTable(
        title="",
        header=["term", *header, "rows", "kind", "description"],
        rows=rows,
        alignment="<" + ">" * len(header) + "><<",
    )
    return [table, format_legend(term for _, term in terms)]


def _build_truncation_note(model: Model, top_terms: Sequence[IndexedTerm]) -> list[Block]:
    if len(top_terms) == len(model.terms):
        return []
    total = sum(term.importance for term in model.terms)
    fraction = sum(term.importance for _, term in top_terms) / total if total else 0
    return [
        f"Shown: the strongest {len(top_terms):,} of {len(model.terms):,} terms, "
        f"with {fraction:.0%} of the terms' total importance. "
        "summary(top=None), or show --top 0, has them all."
    ]
