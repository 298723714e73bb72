"""The report's section on effects: a chart and a table of evidence for each."""

from .._data.table import Table
from .._model.model import Model
from .._model.shapley import has_reference
from .condition_formatting import is_multiplicative
from .effect import Effect
from .effect_charts import Chart, CurveChart, build_chart, set_shared_limits
from .effect_tables import build_effect_tables
from .effects import EffectList
from .html_page import render_blocks, render_card
from .layout import TextTable, format_share
from .summary import build_introduction

_MAX_COMPLETE_EFFECTS = 30  # a model with more effects shows `_TRUNCATED_EFFECTS` of them
_TRUNCATED_EFFECTS = 16


def can_decompose(model: Model, has_rows: bool) -> bool:
    """Return whether `model` has effects. They need a reference, and say nothing of ID pairs."""
    if any(term.kind == "factor" for term in model.terms):
        return False
    return has_rows or has_reference(model.terms)


def select_shown_effects(effects: EffectList) -> list[Effect]:
    return effects[: None if len(effects) <= _MAX_COMPLETE_EFFECTS else _TRUNCATED_EFFECTS]


def render_effects(effects: EffectList, table: Table | None) -> str:
    """Render the strongest effects. `table` holds the rows that their evidence is from."""
    shown = select_shown_effects(effects)
    charts = [build_chart(effect, table) for effect in shown]
    set_shared_limits(charts)
    introduction = " ".join(build_introduction(effects.model, effects)[1:])
    legend = " ".join(_describe_charts(effects.model, shown, charts, table is not None))
    html = render_blocks([introduction, legend])
    for effect, chart in zip(shown, charts, strict=True):
        [evidence] = build_effect_tables(effect, is_detailed=table is not None)
        title = f"{effect.name}: {format_share(effect.variance_share)} of the variance"
        note = evidence.title.removeprefix(title).lstrip(",;: ")
        html += render_card((title, chart.draw), _drop_slopes(evidence._replace(title=note)))
    return html


def _drop_slopes(table: TextTable) -> TextTable:
    """Remove the column of slopes, which the chart shows, so that the table fits beside it."""
    if len(table.header) < 3 or table.header[2] not in ("slope", "mean slope"):
        return table
    header, *rows = ([*row[:2], *row[3:]] for row in [table.header, *table.rows])
    return TextTable(title=table.title, header=header, rows=rows, alignment=table.alignment[:-1])


def _describe_charts(
    model: Model, shown: list[Effect], charts: list[Chart], has_rows: bool
) -> list[str]:
    sentences = [
        "A main effect is the feature's whole effect, averaged over the other features. Charts "
        "share one scale, unless an effect is much larger than the others."
    ]
    if any(len(effect.features) == 2 for effect in shown):
        verb = "multiplies" if is_multiplicative(model) else "adds to"
        sentences.append(
            f"A pair effect {verb} the main effects of both features. Where its lines leave out "
            "values of a feature, those lie between the lines."
        )
    curve_charts = [chart for chart in charts if isinstance(chart, CurveChart)]
    if has_rows:
        marks = "Grey bars and dots" if len(curve_charts) < len(charts) else "Grey bars"
        sentences.append(f"{marks} show where the rows of this report are; the tables count them.")
    elif any(effect.totals is not None for effect in shown):
        sentences.append("The tables give shares of the training rows.")
    if any(chart.band is not None for chart in curve_charts):
        sentences.append(
            "Shading is a 90% band: where these rows put the effect, widened to include the model."
        )
    if model.outputs.count == 1 and any("observed" in effect.columns for effect in shown):
        sentences.append(
            "Observed and predicted are means over a range's rows, so they include the effects of "
            "the other features."
        )
    if any(effect.information_value is not None for effect in shown) and has_rows:
        sentences.append("WoE is the weight of evidence for the positive class.")
    return sentences
