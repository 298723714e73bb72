"""Charts of effects: the drawn data, compared with predictions, and the layout of labels."""

import itertools
import sys
from dataclasses import replace

import matplotlib.figure
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from effect_models import (
    AGE,
    BINARY,
    PLAN,
    REGRESSION,
    STEP_TERMS,
    attach_statistics,
    make_category_condition,
    make_loan_model,
    make_loan_rows,
    make_rule,
)
from numpy.testing import assert_allclose

from terseboost import plots
from terseboost._data.inputs import InputData, read_training_table
from terseboost._inspection.effect_charts import build_chart
from terseboost._inspection.effects import get_effects
from terseboost._inspection.notebook import render_notebook_html
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.terms import Condition

X = make_loan_rows()
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def loan_estimator():
    return attach_statistics(make_loan_model(), X)


def create_axes():
    return matplotlib.figure.Figure((4.8, 3.2), layout="tight").subplots()


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def plot_single_feature(values, conditions):
    """Plot the effect of the one column `values`, with a rule for each of its conditions."""
    frame = pd.DataFrame({"x": values})
    schema = read_training_table(InputData(frame), None, None).schema
    terms = tuple(make_rule(2**index, condition) for index, condition in enumerate(conditions))
    model = Model(schema, REGRESSION, np.zeros(1), terms, Link("identity"))
    ax = plots.effect(attach_statistics(model, frame), frame, "x", ax=create_axes())
    ax.figure.draw_without_rendering()
    for axis in ax.xaxis, ax.yaxis:
        boxes = [label.get_window_extent() for label in axis.get_ticklabels()]
        assert len(boxes) >= 3
        assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))
    return ax


def test_special_values_are_levels_toward_positive_class():
    estimator = attach_statistics(make_loan_model(outputs=replace(BINARY, positive_index=0)), X)
    ax = plots.effect(estimator, X, "late", ax=create_axes())

    def compute_churn_score(value):
        return -estimator.decision_function(X.assign(late=value)).mean()

    mean = np.mean([compute_churn_score(value) for value in [0, 1, 2, 3, 4, 96, 98, np.nan]])
    actual = np.append(ax.lines[0].get_ydata(), ax.collections[0].get_offsets()[:, 1])
    expected = [compute_churn_score(value) - mean for value in [0, 1, 2, 3, 4, 96, 98, np.nan]]
    assert_allclose(actual - actual.mean(), expected, atol=1e-12)
    assert get_tick_labels(ax.xaxis)[-4:] == ["4", "96", "98", "missing"]
    assert ax.get_ylabel() == "log odds of status = churned"


def test_special_value_without_rows_is_left_out():
    estimator = attach_statistics(make_loan_model(), X[X.late != 98])
    for rows, expected in (None, ["4", "96", "missing"]), (X, ["96", "98", "missing"]):
        ax = plots.effect(estimator, rows, "late", ax=create_axes())
        assert get_tick_labels(ax.xaxis)[-3:] == expected


def test_band_is_that_of_the_effect(loan_estimator):
    y = loan_estimator.predict(X) + np.random.default_rng(0).normal(size=len(X))
    ax = plots.effect(loan_estimator, X, "income / age", ax=create_axes(), y=y)
    grid = ax.lines[0].get_xdata()
    [effect] = (e for e in get_effects(loan_estimator, X, y) if e.name == "income / age")
    vertices = ax.collections[0].get_paths()[0].vertices
    drawn = [np.sort(vertices[vertices[:, 0] == value, 1])[[0, -1]] for value in grid]
    assert_allclose(drawn, np.hstack(effect.compute_band(grid)))


def test_pair_is_drawn_as_lines_of_its_interaction():
    rule = make_rule(2, make_category_condition(PLAN, 0), Condition(AGE, 30, ramp_end=60))
    estimator = attach_statistics(make_loan_model([rule]), X)
    pair = get_effects(estimator).find([AGE, PLAN])
    ax = build_chart(pair, None).draw(create_axes())
    labels = [text.get_text().strip() for text in ax.get_legend().get_texts()]
    assert labels == ["a", "b, c"]
    for plan, line in zip("ab", ax.lines, strict=False):
        ages, values = line.get_data()
        rows = pd.DataFrame({"age": ages, "late": 0, "plan": plan, "income": 1})
        assert_allclose(values, pair.evaluate(rows), atol=1e-12)


def test_long_tail_is_compressed():
    values = RNG.lognormal(8, 2, 3000)
    ax = plot_single_feature(values, [Condition(0, 1e3), Condition(0, 2e5)])
    quartiles = [[value, 0] for value in np.quantile(values, [0.25, 0.75])]
    positions = ax.transAxes.inverted().transform(ax.transData.transform(quartiles))[:, 0]
    assert np.ptp(positions) > 0.2
    assert ax.get_xlabel() == "x (tails compressed)"


def test_zero_placeholder_leaves_room_for_years():
    values = np.where(RNG.random(2000) < 0.9, 0, RNG.integers(1950, 2016, 2000))
    ax = plot_single_feature(values, [Condition(0, 1970, ramp_end=2010)])
    assert sum(tick > 1900 for tick in ax.get_xticks()) >= 2


@pytest.mark.parametrize(
    ("frequency", "pattern"),
    [("7D", r"20\d\d"), ("D", r"2020-\d\d"), ("h", r"2020-01-\d\d"), ("min", r".* \d\d:\d0")],
)
def test_dates_have_calendar_labels(frequency, pattern):
    dates = pd.date_range("2020-01-01", periods=360, freq=frequency)
    ax = plot_single_feature(dates, [Condition(0, dates[100].timestamp())])
    assert pd.Series(get_tick_labels(ax.xaxis)).str.fullmatch(pattern).all()


def test_duration_has_unit():
    ax = plot_single_feature(pd.to_timedelta(np.arange(90), "D"), [Condition(0, 30.5 * 86_400)])
    assert ax.get_xlabel() == "x (days)"
    assert ax.lines[0].get_xdata()[[0, -1]].tolist() == [0, 89]


@pytest.mark.parametrize("n_rules", [2, 6])
def test_many_categories_are_grouped_or_selected(n_rules):
    names = np.array([f"district {index:02}" for index in range(64)])
    conditions = [
        make_category_condition(0, *np.flatnonzero(np.arange(64) & 1 << bit))
        for bit in range(n_rules)
    ]
    ax = plot_single_feature(names.repeat(3), conditions)
    labels = get_tick_labels(ax.yaxis)
    assert (np.diff(ax.collections[0].get_offsets()[:, 0]) <= 1e-12).all()
    if n_rules == 2:
        assert labels == [f"district 0{index} and 15 more" for index in (3, 2, 1, 0)]
    else:
        assert [labels[0], labels[-1]] == ["district 63", "district 00"]
        assert ax.get_ylabel() == "x (16 of 64 categories)"


def test_unread_feature_is_flat():
    estimator = attach_statistics(make_loan_model(STEP_TERMS[:1]), X)
    incomes, values = plots.effect(estimator, X, "income", ax=create_axes()).lines[0].get_data()
    assert not values.any()
    assert incomes[[0, -1]].tolist() == [X.income.min(), X.income.max()]


def test_grid_has_strongest_effects_on_one_scale(loan_estimator):
    figure = plots.effects(loan_estimator, top=3)
    plt.close(figure)
    expected = [effect.name for effect in get_effects(loan_estimator)[:3]]
    assert [cell.get_suptitle().partition(":")[0] for cell in figure.subfigs] == expected
    assert len({ax.get_ylim() for ax in figure.axes}) == 1
    with pytest.raises(ValueError, match="top must be an integer of at least 1, but it is 0"):
        plots.effects(loan_estimator, top=0)


def test_notebook_has_charts_only_with_matplotlib(monkeypatch):
    estimator = attach_statistics(make_loan_model(STEP_TERMS[:1]), X)
    summary_html = estimator.summary()._repr_html_()
    assert render_notebook_html(estimator).removesuffix(summary_html).startswith("<img")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert render_notebook_html(estimator) == summary_html
