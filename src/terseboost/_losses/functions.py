"""The properties of each loss: link, valid targets and baseline prediction."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .._communicator import Communicator
from .._data.schema import Outputs, Task
from .._data.targets import Target, to_label_signs
from .._kernels import losses
from .quantiles import compute_weighted_quantile

_MIN_MEAN = 1e-12  # keeps the score of an absent class finite


class TargetRange(NamedTuple):
    description: str
    excludes: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class LossFunction:
    name: str  # the estimators' `loss`
    code: int  # in `_kernels.losses`
    tasks: tuple[Task, ...]
    link: Literal["identity", "log", "logistic", "softmax"]
    link_scale: float = 1.0  # multiplies the score before the inverse link
    step_limit: float = math.inf  # maximum change of a score in one boosting step
    hessian_bound: float | None = None  # upper bound over all scores; required by GradBoost
    parameter: Literal["epsilon", "power", "quantile"] | None = None
    auto_epsilon: float = 0.0  # in standard deviations of y
    target_range: TargetRange | None = None

    @property
    def is_multiclass(self) -> bool:
        return self.link == "softmax"

    def check_targets(self, values: np.ndarray, target: Target) -> None:
        """Raise ValueError if `values` (n_rows, n_outputs) are out of range. NaN is allowed."""
        if self.target_range is None:
            return
        if (outside := self.target_range.excludes(values)).any():
            raise ValueError(
                f"{target.name} is {values[outside][0]:g} in row {target.find_first_row(outside)}, "
                f'counting from 0, but loss="{self.name}" needs {self.target_range.description}. '
                "Drop or fix that row, or choose another loss."
            )
        positive_counts = target.partitioning.communicator.sum((values > 0).sum(axis=0))
        if target.name == "y" and not positive_counts.all():
            raise ValueError(
                f'y is 0 in every row, but loss="{self.name}" needs some values above 0. '
                "Add such rows, or choose another loss."
            )

    def compute_baseline_prediction(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        parameters: np.ndarray,
        communicator: Communicator,
    ) -> np.ndarray:
        """Return each output's optimal, or nearly optimal, constant score.

        `targets` is (n_rows, n_outputs), from `make_loss_targets`. `weights` may have one column.
        """
        weights = np.broadcast_to(weights, targets.shape)
        if self.parameter in ("epsilon", "quantile"):
            levels = parameters if self.parameter == "quantile" else np.full(len(parameters), 0.5)
            return np.array(
                [
                    compute_weighted_quantile(column, column_weights, level, communicator)
                    for column, column_weights, level in zip(
                        targets.T, weights.T, levels, strict=True
                    )
                ]
            )
        sums, totals = communicator.sum_each(
            np.einsum("ij,ij->j", weights, targets), weights.sum(axis=0)
        )
        mean = np.asarray(sums / np.maximum(totals, 1e-300))
        if self.link == "identity":
            return mean
        if self.link == "log":
            return np.log(np.where(mean > 0, mean, _MIN_MEAN))
        log_mean = np.log(mean + _MIN_MEAN)
        if self.is_multiclass:
            log_reference = log_mean.mean()
        else:
            log_reference = np.log(np.abs(1 - mean) + _MIN_MEAN)
        return np.asarray((log_mean - log_reference) / self.link_scale)


_REGRESSION: tuple[Task, ...] = ("regression",)
_BINARY: tuple[Task, ...] = ("binary", "multilabel")
_MULTICLASS: tuple[Task, ...] = ("multiclass",)
_NON_NEGATIVE = TargetRange("values of 0 or more", lambda y: y < 0)
_POSITIVE = TargetRange("values above 0", lambda y: y <= 0)

# At the optimum of an exponential loss, scores are half the log odds.
LOSS_FUNCTIONS = (
    LossFunction("squared", losses.SQUARED, _REGRESSION, "identity", hessian_bound=1.0),
    LossFunction("huber", losses.HUBER, _REGRESSION, "identity",
                 hessian_bound=1.0, parameter="epsilon", auto_epsilon=0.3),
    LossFunction("epsilon_insensitive", losses.EPSILON_INSENSITIVE, _REGRESSION, "identity",
                 hessian_bound=0.5, parameter="epsilon", auto_epsilon=0.1),
    LossFunction("quantile", losses.PINBALL, _REGRESSION, "identity", parameter="quantile"),
    LossFunction("poisson", losses.POISSON, _REGRESSION, "log",
                 step_limit=2.0, target_range=_NON_NEGATIVE),
    LossFunction("gamma", losses.GAMMA, _REGRESSION, "log", step_limit=2.0, target_range=_POSITIVE),
    LossFunction("tweedie", losses.TWEEDIE, _REGRESSION, "log",
                 step_limit=2.0, parameter="power", target_range=_NON_NEGATIVE),
    LossFunction("log", losses.LOG, _BINARY, "logistic", step_limit=4.0, hessian_bound=0.25),
    LossFunction("log", losses.MULTICLASS_LOG, _MULTICLASS, "softmax",
                 step_limit=4.0, hessian_bound=0.5),
    LossFunction("exponential", losses.EXPONENTIAL, _BINARY, "logistic",
                 link_scale=2.0, step_limit=2.0),
    LossFunction("exponential", losses.MULTICLASS_EXPONENTIAL, _MULTICLASS, "softmax",
                 link_scale=2.0, step_limit=2.0),
)  # fmt: skip


def get_loss_function(name: str, task: Task) -> LossFunction:
    return next(loss for loss in LOSS_FUNCTIONS if loss.name == name and task in loss.tasks)


def make_loss_targets(y: np.ndarray, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """Return `Dataset.y` as (n_rows, n_outputs) values or probabilities, and a missing mask."""
    if outputs.task == "regression":
        return np.ascontiguousarray(np.nan_to_num(y)), np.isnan(y)
    signs = to_label_signs(y, outputs.count)
    return (signs > 0).astype(np.float64, order="C"), signs == 0
