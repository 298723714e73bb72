"""Survival curves: predicted, and estimated by Kaplan-Meier."""

from typing import Any

import numpy as np

from .._model.survival import BaselineHazard
from .drawing import add_legend, set_number_ticks, set_percent_ticks
from .survival_metrics import (
    SurvivalTarget,
    compute_kaplan_meier,
    compute_mean_survival,
    split_by_risk,
)

_TIME_COUNT = 200
_HAZARD_RATIOS = 0.5, 1, 2, 4


def _list_times(hazard: BaselineHazard) -> np.ndarray:
    return np.linspace(0, hazard.times.max(initial=0), _TIME_COUNT)


def _format_axes(ax: Any) -> None:
    ax.set(xlabel="time", ylabel="share without the event", ylim=(0, 1.02))
    set_number_ticks(ax.xaxis)
    set_percent_ticks(ax.yaxis)


def draw_survival_by_hazard_ratio(hazard: BaselineHazard, base_score: float, ax: Any) -> None:
    """Draw the predicted survival at several hazard ratios, relative to the score `base_score`."""
    times = _list_times(hazard)
    survival = hazard.compute_survival(base_score + np.log(_HAZARD_RATIOS), times)
    lines = ax.plot(times, survival.T, drawstyle="steps-post")
    add_legend(ax, lines, [f"hazard ratio {ratio}" for ratio in _HAZARD_RATIOS])
    _format_axes(ax)


def draw_survival_by_risk(
    hazard: BaselineHazard, scores: np.ndarray, target: SurvivalTarget, weights: np.ndarray, ax: Any
) -> None:
    """Draw the Kaplan-Meier estimate and the mean predicted survival of each third of risk."""
    times = _list_times(hazard)
    lines = []
    names = []
    for index, (name, rows) in enumerate(split_by_risk(scores, weights).items()):
        style = {"color": f"C{index}", "drawstyle": "steps-post"}
        lines += ax.plot(
            times, compute_kaplan_meier(target.take(rows), weights[rows], times), **style
        )
        predicted = compute_mean_survival(hazard, scores[rows], weights[rows], times)
        ax.plot(times, predicted, linestyle="--", linewidth=1, **style)
        names.append(f"{name} risk")
    add_legend(ax, lines, names)
    _format_axes(ax)
