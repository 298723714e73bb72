"""Offsets, special values, bin edges, validation weights and derived features in Terse fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import mean_poisson_deviance

from terseboost import TerseClassifier, TerseRegressor, load


def make_offset_data(loss, row_count=4000):
    """Return X, y and the true score, which is a strong offset plus one step."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["tariff", "age", "noise"])
    scores = X.tariff + 0.8 * (X.age > 0.5) - 0.3
    if loss in ("log", "exponential"):
        scale = 2 if loss == "exponential" else 1
        return X, rng.random(row_count) < expit(scale * scores), scores
    if loss == "poisson":
        return X, rng.poisson(np.exp(scores)), scores
    if loss == "gamma":
        return X, rng.gamma(4, np.exp(scores) / 4), scores
    return X, scores + rng.normal(0, 0.5, row_count), scores


@pytest.mark.parametrize("alpha", ["auto", 1e-5])
@pytest.mark.parametrize(
    "loss", ["log", "exponential", "squared", "huber", "quantile", "poisson", "gamma"]
)
def test_offset_is_added_with_weight_one_and_not_read(loss, alpha, tmp_path):
    X, y, expected = make_offset_data(loss)
    estimator = TerseClassifier if loss in ("log", "exponential") else TerseRegressor
    model = estimator(loss=loss, offset_feature="tariff", max_conditions=2, alpha=alpha).fit(X, y)
    model.save(tmp_path / "m.json")
    for candidate in model, load(tmp_path / "m.json").refit(X, y):
        scores = candidate._compute_scores(X)[:, 0]
        assert np.abs(scores - expected).mean() < 0.12
        assert_allclose(candidate._compute_scores(X.assign(tariff=X.tariff + 2))[:, 0], scores + 2)


def test_validation_loss_uses_its_weights_and_offset():
    X, y, _ = make_offset_data("poisson", 1500)
    weights = np.random.default_rng(0).uniform(0.1, 1, 1500)
    model = TerseRegressor(loss="poisson", offset_feature=0, max_terms=2)
    model.fit(
        X[:1000], y[:1000], weights[:1000], X[1000:], y[1000:], sample_weight_val=weights[1000:]
    )
    predicted = model.at_size(2).predict(X[1000:])
    expected = mean_poisson_deviance(y[1000:], predicted, sample_weight=weights[1000:]) / 2
    assert model.size_curve_["loss"][-1] == pytest.approx(expected, rel=1e-4)


def test_special_values_are_scored_outside_a_monotone_constraint():
    rng = np.random.default_rng(0)
    late = rng.choice([0, 1, 2, 3, 4, 96, 98], 6000)
    rates = np.select([late == 96, late == 98], [0.55, 0.1], 0.1 + 0.18 * late)
    X = pd.DataFrame({"late": late, "noise": rng.random(6000)})
    options = {"monotonic_cst": {"late": 1}, "special_values": {"late": [96, 98]}}
    model = TerseClassifier(max_effects=1, **options).fit(X, rng.random(6000) < rates)
    rows = pd.DataFrame({"late": [0, 4, 50, 96, 98]})
    assert_allclose(model.predict_proba(rows)[:, 1], [0.1, 0.82, 0.82, 0.55, 0.1], atol=0.04)
    assert [effect.features for effect in model.get_effects()] == [("late",)]


@pytest.mark.parametrize("ramps", [True, False])
def test_only_the_given_bin_edges_are_used(ramps):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(18, 90, 1500), "other": rng.random(1500)})
    edges = [25.25, 40, 65.123]
    model = TerseRegressor(bin_edges={"age": edges}, ramps=ramps, max_conditions=10)
    model.fit(X, np.sqrt(X.age) + X.other)
    conditions = [c for term in model.model_.terms for c in term.conditions if c.feature == 0]
    ends = {end for c in conditions for end in (c.threshold, c.ramp_end)} - {None}
    assert ends == set(edges)


def test_offset_column_cannot_have_special_values_or_rules():
    X, y, _ = make_offset_data("squared", 200)
    with pytest.raises(ValueError, match="cannot be in special_values"):
        TerseRegressor(offset_feature="tariff", special_values={"tariff": [0]}).fit(X, y)
    model = TerseRegressor(offset_feature="tariff", effort="quick").fit(X, y)
    with pytest.raises(ValueError, match="offset column 'tariff'"):
        model.with_rule([{"feature": "tariff", "below": 0}])


def make_invoices(row_count=2000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(5, 0.5, (row_count, 3)), columns=["paid", "billed", "other"])
    return X, X.paid < X.billed


def test_comparison_of_two_columns_takes_at_most_three_conditions():
    X, y = make_invoices(4000)
    model = TerseClassifier().fit(X[:2000], y[:2000])
    assert model.size_.conditions <= 3
    assert model.score(X[2000:], y[2000:]) > 0.998


@pytest.mark.parametrize(
    "parameters",
    [{"max_conditions": 1}, {"max_conditions": 5}, {"max_features": 1}, {"max_factors": 1}],
    ids=str,
)
def test_budgets_count_both_inputs_of_a_derived_feature(parameters):
    X, y = make_invoices()
    y = y ^ (np.arange(len(y)) % 10 == 0)
    model = TerseClassifier(**parameters).fit(X, y)
    assert 0 < model.size_.conditions <= parameters.get("max_conditions", np.inf)
    assert model.size_.features <= parameters.get("max_features", np.inf)
    assert bool(model.model_.schema.derived) == (parameters == {"max_conditions": 5})


def test_monotone_constraint_holds_through_a_difference():
    X, y = make_invoices()
    model = TerseClassifier(monotonic_cst={"billed": 1}, max_conditions=10).fit(X, y)
    assert model.score(X, y) > 0.99
    steps = [model.decision_function(X.assign(billed=value)) for value in range(0, 900, 30)]
    assert (np.diff(steps, axis=0) >= 0).all()
