"""Derive the loss parameter and the link function from an estimator's parameters."""

from typing import Any

from .._data.dataset import Dataset
from .._data.schema import Outputs
from .._losses.functions import get_loss_function
from .._losses.quantiles import estimate_robust_deviation
from .._model.link import Link


def make_link(loss: str, outputs: Outputs) -> Link:
    """Return the link function of a model that is trained with `loss`."""
    function = get_loss_function(loss, outputs.task)
    if function.parameter == "quantile":
        return Link("quantile")
    return Link(function.link, function.link_scale)


def resolve_loss_parameter(estimator: Any, data: Dataset, outputs: Outputs) -> Any:
    """Return the epsilon, the power or the quantile levels that the estimator's loss takes."""
    function = get_loss_function(estimator.loss, outputs.task)
    if function.parameter is None:
        return 0.0
    value = getattr(estimator, function.parameter)
    if isinstance(value, str):
        return function.auto_epsilon * estimate_robust_deviation(data)
    if function.name == "huber" and value == 0:
        raise ValueError('epsilon must be above 0 for loss="huber". Increase it, or pass "auto".')
    return value
