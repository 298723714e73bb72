"""The sentences that open the report: what the model does, and how well."""

from typing import Any

import numpy as np

from .._model.model import Model
from .drift import Drift
from .effects import EffectList
from .layout import format_count, format_exact, format_rounded, format_share
from .report_effects import select_shown_effects
from .summary import describe_effects, describe_target
from .weighted_statistics import Metrics

_MAX_NAMES = 3


def describe_model(model: Model, effects: EffectList | None) -> str:
    """Return a paragraph on what `model` predicts, and from what."""
    features = format_count(model.size.features, "feature")
    sentences = [f"This model uses {features} to predict {_describe_prediction(model)}."]
    if model.offset_feature is not None:
        sentences.append(f"It corrects the offset {model.schema.get_name(model.offset_feature)}.")
    if not model.terms:
        sentences.append("It has no terms.")
    if effects:
        names = [
            " with ".join(map(model.schema.get_name, effect.feature_indices))
            + f" ({format_share(effect.variance_share)})"
            for effect in effects[:_MAX_NAMES]
        ]
        subject = "effect is" if len(names) == 1 else "effects are"
        sentences.append(
            f"By share of the score's variance, its strongest {subject} {_join_words(names)}."
        )
        sentences += describe_effects(effects, len(select_shown_effects(effects)))
    if model.edits:
        sentences.append(f"It was edited after its fit: {'; '.join(model.edits)}.")
    return " ".join(sentences)


def _join_words(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _get_positive_label(model: Model) -> str:
    return repr(model.outputs.labels.tolist()[model.outputs.positive_index])


def _describe_prediction(model: Model) -> str:
    target = describe_target(model)
    task = model.outputs.task
    if model.baseline_hazard is not None:
        return "the risk of the event over time"
    if task == "binary":
        return f"the probability that {target} is {_get_positive_label(model)}"
    if task == "multiclass":
        return f"{target}, which has {model.outputs.count:,} classes"
    if task == "multilabel":
        return f"the probabilities of {format_count(model.outputs.count, 'label')}"
    if model.link.kind == "quantile":
        return f"{format_count(model.outputs.count, 'quantile')} of {target}"
    return target


def describe_drift(drift: Drift) -> str:
    """Return a sentence that names what is distributed differently than in training."""
    records = sorted(drift.find_drifted(), key=lambda record: -record["psi"])
    features = [record["feature"] for record in records if record["feature"] is not None]
    names = [name if isinstance(name, str) else f"x{name}" for name in features[:_MAX_NAMES]]
    if len(features) > len(names):
        names.append(format_count(len(features) - len(names), "other feature"))
    if len(records) > len(features):
        names.insert(0, "the score")
    if not names:
        return "These rows show no drift from the training rows."
    return f"These rows have drifted from the training rows in {_join_words(names)}."


def describe_validation(estimator: Any) -> str:
    """Return a paragraph on the loss that the fit estimated, for a report without targets."""
    text = "No targets were given, so this report does not measure the model's performance."
    model = estimator.model_
    curve = getattr(estimator, "size_curve_", None)
    if curve is None or not estimator.early_stopping or model.edits or model.baseline_hazard:
        return text
    constant_loss = curve["loss"][0]
    loss = curve["loss"][curve["conditions"] <= model.size.conditions][-1]
    if not 0 <= loss < constant_loss < np.inf:
        return text
    return (
        f"In validation during the fit, its loss was {format_share(1 - loss / constant_loss)} "
        f"lower than that of a model without terms. {text}"
    )


def describe_performance(model: Model, metrics: Metrics) -> list[str]:
    """Return paragraphs on the main `metrics`, and on the decisions at the threshold."""
    if model.outputs.task == "binary":
        sentences = _describe_binary_ranking(model, metrics)
    elif model.outputs.task != "regression":
        subject = "class" if model.outputs.task == "multiclass" else "label"
        sentences = [
            f"it predicts the right {subject} {1 - metrics['error']:.1%} of the time, against "
            f"{1 - metrics['baseline']['error']:.1%} for the best constant prediction."
        ]
    elif model.baseline_hazard is not None:
        sentences = _describe_survival(metrics)
    elif "levels" in metrics:
        sentences = _describe_quantiles(metrics)
    else:
        sentences = _describe_regression(metrics)
    paragraphs = [f"On {format_count(metrics['rows'], 'row')}, {' '.join(sentences)}"]
    if model.outputs.task == "binary":
        paragraphs.append(_describe_decisions(model, metrics))
    return paragraphs


def _describe_binary_ranking(model: Model, metrics: Metrics) -> list[str]:
    label = _get_positive_label(model)
    sentences = [
        f"{metrics['mean_actual']:.1%} are {label}, and the model expects "
        f"{metrics['mean_predicted']:.1%}."
    ]
    if "auc" in metrics:
        sentences.append(
            f"It ranks a row that is {label} above one that is not {metrics['auc']:.1%} of the "
            "time (AUC), where chance gives 50%."
        )
        sentences.append(
            f"In the tenth that it ranks highest, {metrics['lift'] * metrics['mean_actual']:.1%} "
            f"are {label}."
        )
    return sentences


def _describe_decisions(model: Model, metrics: Metrics) -> str:
    label = _get_positive_label(model)
    rule = "where that is the more probable class"
    if "threshold" in metrics:
        rule = f"from a probability of {format_exact(metrics['threshold'])}"
    elif model.link.offset:
        rule = "by the sign of the score"
    text = f"It predicts {label} {rule}, which flags {metrics['flagged']:.1%} of these rows."
    if metrics["precision"] is not None and metrics["recall"] is not None:
        text += (
            f" Of those, {metrics['precision']:.1%} are {label} (precision), and they include "
            f"{metrics['recall']:.1%} of all that are (recall)."
        )
    return text


def _describe_survival(metrics: Metrics) -> list[str]:
    sentences = [f"follow-up recorded {format_count(metrics['events'], 'event')}."]
    if metrics["concordance"] is not None:
        sentences.append(
            "Of two comparable rows, the model gives the higher risk to the one with the earlier "
            f"event {metrics['concordance']:.1%} of the time (concordance index), where chance "
            "gives 50%."
        )
    differences = [
        abs(record["predicted_survival"] - record["kaplan_meier"])
        for record in metrics["survival"]
        if record["kaplan_meier"] is not None
    ]
    sentences.append(
        f"Predicted survival is within {100 * max(differences):.1f} percentage points of the "
        "Kaplan-Meier estimate, for each third of risk at the quartiles of the follow-up time."
    )
    return sentences


def _describe_quantiles(metrics: Metrics) -> list[str]:
    low = metrics["levels"][0]
    high = metrics["levels"][-1]
    if low is high:
        return [
            f"{low['at_or_below']:.1%} of the actual values are at or below the prediction, where "
            f"{format_rounded(100 * low['level'])}% should be."
        ]
    return [
        f"{metrics['interval_coverage']:.1%} of the actual values lie between the lowest and the "
        f"highest quantile, where {format_rounded(100 * (high['level'] - low['level']))}% should.",
        f"That interval is {format_rounded(metrics['interval_width'], 3)} wide on average.",
    ]


def _describe_regression(metrics: Metrics) -> list[str]:
    name = "deviance" if "deviance" in metrics else "mae"
    noun = {"deviance": "mean deviance", "mae": "mean absolute error"}[name]
    text = f"its {noun} is {format_rounded(metrics[name], 3)}"
    if name in metrics["baseline"]:
        baseline = format_rounded(metrics["baseline"][name], 3)
        text += f", against {baseline} for the best constant prediction"
    if metrics.get("deviance_explained", 0) > 0:
        text += f": it explains {metrics['deviance_explained']:.1%} of the deviance"
    elif name == "mae" and metrics.get("r2", 0) > 0:
        text += f", and it explains {metrics['r2']:.1%} of the variance (R²)"
    sentences = [f"{text}."]
    if "mean_actual" in metrics:
        sentences.append(
            f"The mean prediction is {format_rounded(metrics['mean_predicted'])}, and the actual "
            f"mean is {format_rounded(metrics['mean_actual'])}."
        )
    if "lift" in metrics:
        sentences.append(
            f"In the tenth that it ranks highest, the actual mean is {metrics['lift']:.2f} times "
            "the overall one."
        )
    return sentences
