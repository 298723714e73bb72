"""Converting raw scores to probabilities and predictions."""

import math
import sys
from typing import Literal, NamedTuple

import numpy as np

from .._data.schema import Outputs
from .._kernels.model.predict import LOGISTIC, ONE_VS_REST, SOFTMAX, compute_probabilities

LinkKind = Literal["logistic", "one_vs_rest", "softmax", "identity", "log", "quantile"]
_KERNEL_LINK_CODES = {"logistic": LOGISTIC, "one_vs_rest": ONE_VS_REST, "softmax": SOFTMAX}


class Link(NamedTuple):
    """The inverse link function, which maps raw scores to probabilities or predictions.

    Probabilities are a function of `scale * score + offset`; "one_vs_rest" is normalised logistic.
    A regression predicts its scores, their exponentials ("log"), or their running maximum over the
    outputs ("quantile"), which prevents quantile crossing. Quantiles are then clipped to the range
    from `minimum` to `maximum`.
    """

    kind: LinkKind
    scale: float = 1.0
    offset: float = 0.0
    minimum: float = -math.inf
    maximum: float = math.inf

    def compute_probabilities(self, scores: np.ndarray, both_classes: bool = False) -> np.ndarray:
        """Return probabilities of shape (rows, outputs), or (rows, 2) if `both_classes`."""
        probabilities = np.empty((len(scores), 2) if both_classes else scores.shape)
        compute_probabilities(
            _KERNEL_LINK_CODES[self.kind], self.scale, self.offset, scores, probabilities
        )
        return probabilities

    def compute_values(self, scores: np.ndarray) -> np.ndarray:
        """Return a regression's predictions, in the shape of `scores`: (rows, outputs)."""
        if self.kind == "log":
            with np.errstate(over="ignore"):
                return np.asarray(np.exp(scores))
        if self.kind == "quantile":
            return np.maximum.accumulate(scores, axis=1).clip(self.minimum, self.maximum)
        return scores


def compute_class_probabilities(scores: np.ndarray, link: Link, outputs: Outputs) -> np.ndarray:
    """Return the probability of each class or, for a multilabel task, of each label."""
    return link.compute_probabilities(scores, both_classes=outputs.task == "binary")


def compute_class_log_probabilities(scores: np.ndarray, link: Link, outputs: Outputs) -> np.ndarray:
    """Return the logarithm of the class probabilities, computed without underflow."""
    log_probabilities = link.scale * scores + link.offset
    if link.kind != "softmax":
        log_probabilities = -np.logaddexp(
            0,
            np.hstack([log_probabilities, -log_probabilities])
            if outputs.task == "binary"
            else -log_probabilities,
        )
    if link.kind != "logistic":
        log_probabilities -= np.logaddexp.reduce(log_probabilities, axis=1, keepdims=True)
    return log_probabilities


def compute_predictions(scores: np.ndarray, link: Link, outputs: Outputs) -> np.ndarray:
    """Return the predicted labels or values, in the shape of the training target."""
    if outputs.task == "regression":
        if outputs.flat:
            return link.compute_values(scores)[:, 0]
        return link.compute_values(scores)
    if outputs.task == "multiclass":
        return outputs.labels[scores.argmax(axis=1)]
    if outputs.threshold is not None:
        return predict_with_threshold(outputs.threshold, scores, link, outputs)
    labels = outputs.labels[(scores > 0).view(np.int8)]
    if outputs.task == "binary":
        return labels[:, 0]
    return labels


def predict_with_threshold(
    threshold: float, scores: np.ndarray, link: Link, outputs: Outputs
) -> np.ndarray:
    """Predict the positive class, or each label, where its probability is at least `threshold`."""
    if outputs.task not in ("binary", "multilabel"):
        raise ValueError(
            f"threshold needs two classes or a multilabel target, but the task is {outputs.task}."
        )
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be a probability from 0 to 1, but it is {threshold}.")
    if outputs.task == "binary":
        is_second = _is_second_class(threshold, scores, link, outputs.positive_index)
        return outputs.labels[is_second.view(np.int8)]
    return outputs.labels[(link.compute_probabilities(scores) >= threshold).view(np.int8)]


def _is_second_class(
    threshold: float, scores: np.ndarray, link: Link, positive_index: int
) -> np.ndarray:
    probabilities = link.compute_probabilities(scores, both_classes=True)[:, positive_index]
    return probabilities >= threshold if positive_index else probabilities < threshold


def compute_score_cutoff(link: Link, outputs: Outputs) -> float:
    """Return the finite cutoff for which `predict` gives `labels[1]` where `score > cutoff`.

    Bisection, unlike the logit, is exact for a threshold that equals a predicted probability.
    """
    if outputs.threshold is None:
        return 0.0
    low = -sys.float_info.max
    high = sys.float_info.max
    while low < (middle := low / 2 + high / 2) < high:
        scores = np.array([[middle]])
        if _is_second_class(outputs.threshold, scores, link, outputs.positive_index)[0]:
            high = middle
        else:
            low = middle
    return low
