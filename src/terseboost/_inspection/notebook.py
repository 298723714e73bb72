"""The HTML that a notebook shows for a fitted estimator."""

from functools import partial
from importlib.util import find_spec
from typing import Any

from .effect_plots import draw_effect_grid
from .effects import build_effects
from .html_page import render_image
from .report_effects import can_decompose
from .summary import summarize_model

_MAX_CHARTS = 6


def render_notebook_html(estimator: Any) -> str:
    """Return the summary, after charts of the strongest effects if matplotlib is installed."""
    model = estimator._fitted_model
    summary_html = summarize_model(model)._repr_html_()
    if find_spec("matplotlib") is None or not can_decompose(model, has_rows=False):
        return summary_html
    effects = build_effects(model)
    if not effects:
        return summary_html
    draw = partial(draw_effect_grid, effects, _MAX_CHARTS, None)
    return render_image("The strongest effects", draw) + summary_html
