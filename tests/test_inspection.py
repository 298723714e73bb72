"""Shapley values and plots of fitted estimators."""

import itertools
import math

import matplotlib.figure
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from terseboost import (
    AdaBoostMHClassifier,
    SparseBoostClassifier,
    TerseRegressor,
    plots,
)


def compute_brute_force_shapley(model, row, background):
    names = list(row)

    def compute_coalition_value(coalition):
        return model.decision_function(
            background.assign(**{name: row[name].iloc[0] for name in coalition})
        ).mean(axis=0)

    coalition_values = {
        frozenset(coalition): compute_coalition_value(coalition)
        for size in range(7)
        for coalition in itertools.combinations(names, size)
    }
    return [
        sum(
            (coalition_values[coalition | {name}] - value)
            / (len(names) * math.comb(len(names) - 1, len(coalition)))
            for coalition, value in coalition_values.items()
            if name not in coalition
        )
        for name in names
    ]


def test_shapley_values_match_brute_force(fitted_classifier, mixed_data):
    model = fitted_classifier
    X = mixed_data[0]
    rows = X.dropna()[:2]
    background = X[100:130]
    actual = model.explain(rows, background=background)
    assert actual.names == list(X)
    assert_allclose(actual.base, model.decision_function(background).mean(axis=0))
    for row_index in range(2):
        assert_allclose(
            actual.values[row_index],
            compute_brute_force_shapley(model, rows[row_index : row_index + 1], background),
            atol=1e-9,
        )


@pytest.mark.parametrize("by", ["feature", "term"])
@pytest.mark.parametrize("with_background", [False, True])
def test_contributions_sum_to_score(fitted_classifier, mixed_data, by, with_background):
    model = fitted_classifier
    X = mixed_data[0]
    actual = model.explain(X, by, X[:50] if with_background else None)
    assert actual.values.shape == (400, 6 if by == "feature" else model.size_.terms, 3)
    assert_allclose(actual.base + actual.values.sum(axis=1), model.decision_function(X), atol=1e-9)


def test_explain_handles_long_products_of_sparse_columns():
    rng = np.random.default_rng(0)
    X = sp.random_array((300, 60), density=0.1, random_state=rng)
    y = rng.integers(2, size=300)
    model = AdaBoostMHClassifier(n_factors=20, n_estimators=5, early_stopping=False).fit(X, y)
    assert (
        max(
            len({condition.feature for condition in term.conditions}) for term in model.model_.terms
        )
        > 12
    )
    actual = model.explain(X)
    assert_allclose(
        actual.base + actual.values.sum(axis=1), model.decision_function(X)[:, None], atol=1e-9
    )


def create_axes():
    return matplotlib.figure.Figure().subplots()


def test_plots_draw_on_given_axes(make_classifier, mixed_data):
    X = mixed_data[0].rename(columns={"size": r"$\size$"})
    y = mixed_data[1]
    model = make_classifier().fit(X, y)
    for plot, *arguments in [
        (plots.learning_curve,),
        (plots.importances,),
        (plots.explanation, X, 3),
        *((plots.effect, X, features) for features in ["day", 1, [0, "shop"], ["flag", "day"]]),
    ]:
        ax = create_axes()
        assert plot(model, *arguments, ax=ax) is ax
        assert ax.has_data()
        ax.figure.draw_without_rendering()


def test_plotted_data_matches_model(numeric_data):
    X, y = numeric_data
    model = TerseRegressor().fit(X, 3.0 * (X[:, 1] > 0))
    x, effect = plots.effect(model, X, 1, ax=create_axes()).lines[0].get_data()
    assert_allclose((effect - effect[0])[abs(x) > 0.1], 3 * (x > 0)[abs(x) > 0.1], atol=0.2)
    errors = (
        plots.error_by_size(model, X, 3.0 * (X[:, 1] > 0), ax=create_axes()).lines[0].get_ydata()
    )
    assert errors[0] > 0.99 > 0.01 > errors[-1]
    path = SparseBoostClassifier().path(X, y)
    line = plots.regularization_path(path, ax=create_axes()).lines[0]
    assert_allclose(line.get_ydata(), np.linalg.norm(path.coefs[..., 0], axis=1))
