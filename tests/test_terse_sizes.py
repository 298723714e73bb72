"""Size budgets, the size curve and validation data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, TimeSeriesSplit

from terseboost import TerseClassifier, TerseRegressor, load


@pytest.fixture(scope="module")
def multiclass_data():
    """Training and test data whose best model has more than 100 conditions."""
    X, y = make_classification(12_000, 10, n_informative=7, n_classes=3, random_state=0)
    return X[:2000], y[:2000], X[2000:], y[2000:]


@pytest.fixture(scope="module")
def unbudgeted_model(multiclass_data):
    return TerseClassifier().fit(*multiclass_data[:2])


def get_size_curve_models(model):
    return [model.at_size(count) for count in model.size_curve_["terms"]]


@pytest.mark.parametrize("seed", range(12))
def test_combined_budgets_are_respected(mixed_data, seed):
    (X, labels) = mixed_data
    rng = np.random.default_rng(seed)
    budgets = {
        "max_terms": rng.choice([1, 3, 12, None]),
        "max_conditions": rng.choice([1, 2, 7, 25]),
        "max_factors": rng.choice([1, 2, 3, None]),
        "max_features": rng.choice([1, 3, None]),
        "max_cost": rng.choice([3, 6, None]),
    }
    costs = rng.integers(1, 4, 6)
    estimator = (TerseClassifier if seed % 2 else TerseRegressor)(
        **budgets,
        feature_costs=costs if budgets["max_cost"] else None,
        form=rng.choice(["auto", "rule", "product"]),
        alpha=["auto", 1e-3][rng.integers(2)],
        early_stopping=rng.random() < 0.5,
        effort=rng.choice(["full", "quick"]),
    )
    model = estimator.fit(X, np.unique(labels, return_inverse=True)[1])
    assert model.size_.terms
    for candidate in get_size_curve_models(model):
        terms = candidate.model_.terms
        used_features = list({condition.feature for term in terms for condition in term.conditions})
        lengths = [len(term.conditions) for term in terms]
        sizes = (
            len(terms),
            sum(lengths),
            max(lengths, default=0),
            len(used_features),
            costs[used_features].sum(),
        )
        assert all(
            size <= (limit or np.inf) for size, limit in zip(sizes, budgets.values(), strict=True)
        )


@pytest.mark.parametrize("name, limit", [("terms", 7), ("conditions", 23)])
def test_binding_budget_is_used_and_outperforms_at_size(
    multiclass_data, unbudgeted_model, name, limit
):
    X, y, X_test, y_test = multiclass_data
    model = TerseClassifier(**{f"max_{name}": limit}).fit(X, y)
    assert 0.8 * limit <= getattr(model.size_, name) <= limit
    truncated = (
        unbudgeted_model.at_size(limit)
        if name == "terms"
        else unbudgeted_model.at_size(conditions=limit)
    )
    budgeted, expected = (
        log_loss(y_test, candidate.predict_proba(X_test)) for candidate in (model, truncated)
    )
    # Under a budget of terms, simple terms may cost up to 5% against the longer ones of at_size.
    assert budgeted < expected * (1.05 if name == "terms" else 1)


def test_non_binding_budget_has_no_effect():
    X, y = make_friedman1(1500, 6, noise=1, random_state=0)
    default, large = (TerseRegressor(max_terms=n, effort="quick").fit(X, y) for n in (None, 5000))
    assert large.terms() == default.terms()


@pytest.mark.filterwarnings("ignore:.*no terms")
def test_feature_budgets_exclude_redundant_and_expensive_features():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 8)), columns=list("abcdefgh"))
    X["like a"] = X.a + rng.normal(0, 0.1, 1500)
    y = 4 * X.a + X.b + 0.5 * X.c

    def fit_and_get_features(**budget):
        model = TerseRegressor(max_conditions=10, **budget).fit(X, y)
        return set(X.columns[model.feature_importances_ > 0])

    assert fit_and_get_features(max_features=2) == {"a", "b"}
    assert fit_and_get_features(feature_costs={"a": 3}, max_cost=3) == {"like a", "b", "c"}
    assert fit_and_get_features(feature_costs={"b": 0}, max_cost=0) == {"b"}
    assert fit_and_get_features(max_cost=0.5) == set()
    with pytest.raises(ValueError, match="Set max_cost"):
        fit_and_get_features(feature_costs={"a": 3})


@pytest.mark.parametrize("name, limit", [("terms", 12), ("conditions", 40)])
def test_budget_is_filled_without_early_stopping(numeric_data, name, limit):
    model = TerseClassifier(early_stopping=False, **{f"max_{name}": limit}).fit(*numeric_data)
    assert limit - (name == "conditions") <= getattr(model.size_, name) <= limit


@pytest.mark.parametrize("conditions", [10, 30, 100])
def test_size_curve_estimates_test_loss(multiclass_data, unbudgeted_model, conditions):
    smaller = unbudgeted_model.at_size(conditions=conditions)
    curve = unbudgeted_model.size_curve_
    assert 0.8 * conditions <= smaller.size_.conditions <= conditions
    (estimate,) = curve["loss"][curve["conditions"] == smaller.size_.conditions]
    test_loss = log_loss(multiclass_data[3], smaller.predict_proba(multiclass_data[2]))
    assert estimate == pytest.approx(test_loss, rel=0.12)


def test_at_size_matches_every_size_curve_point(numeric_data):
    X, y = numeric_data
    model = TerseClassifier().fit(X[100:], y[100:], X_val=X[:100], y_val=y[:100])
    curve = pd.DataFrame(model.size_curve_)
    assert len(curve) > 3
    assert (curve[["terms", "conditions"]].diff()[1:] > 0).all(axis=None)
    for terms, conditions, loss in curve.itertuples(index=False):
        for smaller in model.at_size(terms), model.at_size(conditions=conditions):
            assert smaller.size_[:2] == (terms, conditions)
            assert log_loss(y[:100], smaller.predict_proba(X[:100])) == pytest.approx(loss, 1e-5)
    assert_array_equal(model.at_size(model.size_.terms).predict_proba(X), model.predict_proba(X))


def test_at_size_raises_on_invalid_arguments_and_loaded_model(unbudgeted_model, tmp_path):
    with pytest.raises(ValueError, match="n_terms or conditions"):
        unbudgeted_model.at_size()
    with pytest.raises(ValueError, match="conditions must be"):
        unbudgeted_model.at_size(conditions=-1)
    unbudgeted_model.save(tmp_path / "m.json")
    with pytest.raises(ValueError, match="before saving"):
        load(tmp_path / "m.json").at_size(3)


@pytest.mark.filterwarnings("ignore:.*no terms")
def test_validation_data_selects_size_and_is_not_trained_on(numeric_data):
    X = numeric_data[0]
    y = numeric_data[0][:, 0]
    assert TerseRegressor().fit(X, y, X_val=X, y_val=-y).size_.terms == 0
    assert TerseRegressor().fit(X, y, X_val=X, y_val=y + 0.5).predict(X).mean() == pytest.approx(
        y.mean(), abs=0.02
    )


@pytest.mark.parametrize(
    "cv", [3, KFold(2), TimeSeriesSplit(3), [(np.arange(200), np.arange(200, 400))]], ids=type
)
def test_final_model_uses_all_rows_for_any_cv(cv):
    X = np.random.default_rng(0).random((600, 3))
    X[:, 1] = np.arange(600) >= 500  # a flag that only the last rows have
    y = 3 * X[:, 0] + X[:, 1]
    assert TerseRegressor(cv=cv).fit(X, y).score(X, y) > 0.98
