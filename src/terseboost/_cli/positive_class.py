"""The option --positive, and the message that names the positive class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._model.model import Model
from .console import print_diagnostic


def find_label(text: str, labels: Sequence[Any]) -> Any:
    """Return the class that the value of --positive names."""
    for label in labels:
        if str(label) == text or (isinstance(label, bool) and str(label) == text.capitalize()):
            return label
    raise ValueError(f"--positive {text} is not a class of the target, which has {labels[:10]}.")


def override_positive_class(model: Model, text: str | None) -> Model:
    """Return `model` with the positive class of --positive. A saved threshold keeps its cut."""
    outputs = model.outputs
    if text is None:
        return model
    if outputs.task != "binary":
        raise ValueError(f"--positive needs two classes, but the task is {outputs.task}.")
    labels = outputs.labels.tolist()
    index = labels.index(find_label(text, labels))
    if index == outputs.positive_index:
        return model
    threshold = None if outputs.threshold is None else 1 - outputs.threshold
    return replace(model, outputs=replace(outputs, positive_index=index, threshold=threshold))


def describe_positive_class(model: Model) -> dict[str, Any]:
    """Return the positive class and the saved threshold for JSON output, given two classes."""
    outputs = model.outputs
    if outputs.task != "binary":
        return {}
    label = outputs.labels.tolist()[outputs.positive_index]
    return {"positive_class": label, "threshold": outputs.threshold}


def print_positive_class(model: Model, threshold: float | None = None, hint: str = "") -> None:
    """Name the positive class of two, and `threshold` or else the model's own, on stderr."""
    if not (description := describe_positive_class(model)):
        return
    message = f"Positive class: {description['positive_class']!r}"
    if threshold is None:
        threshold = description["threshold"]
    if threshold is not None:
        message += f", predicted at probabilities of at least {threshold:g}"
    print_diagnostic(message + hint)
