"""Accuracy and model structure of the Terse estimators."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Lasso, MultiTaskLasso, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from terseboost import TerseClassifier, TerseRegressor
from terseboost._training.terse import hyperparameters


@pytest.fixture(scope="module")
def friedman():
    X, y = make_friedman1(3000, 7, noise=0.5, random_state=0)
    return X[:1500], y[:1500], X[1500:], y[1500:]


def compute_signal(X):
    return X[:, 0] + np.sin(2 * X[:, 1]) + 0.7 * X[:, 2] * X[:, 3]


def make_binary_data(seed, n_rows, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    return X, rng.random(n_rows) < expit(compute_signal(X) + shift)


def compute_term_values(model, X):
    """Return each term's value on each row."""
    weights = np.vstack([term.weights for term in model.model_.terms])
    return (model.explain(X, by="term").values * weights).sum(axis=2) / (weights**2).sum(axis=1)


def get_conditions(model):
    return [condition for term in model.model_.terms for condition in term.conditions]


@pytest.mark.parametrize("seed", range(2))
def test_smooth_noisy_target_gets_a_small_model_near_the_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(6000, 12))
    signal = X[:, :10] @ rng.uniform(1, 3, 10)
    y = signal + rng.normal(size=6000)
    model = TerseRegressor().fit(X[:1000], y[:1000])
    assert model.size_.conditions <= 55
    assert np.std(model.predict(X[1000:]) - y[1000:]) < 1.1


def test_outperforms_tree_booster_with_tenth_of_conditions(friedman):
    X, y, X_test, y_test = friedman
    with threadpool_limits(1):  # OpenMP barriers stall when the CPU is oversubscribed
        model = TerseRegressor().fit(X, y)
        baseline = HistGradientBoostingRegressor().fit(X, y)
    assert model.score(X_test, y_test) > baseline.score(X_test, y_test)
    assert model.size_.conditions < 100 * 30 / 10


def test_quick_effort_is_accurate(friedman):
    X, y, X_test, y_test = friedman
    assert TerseRegressor(effort="quick").fit(X, y).score(X_test, y_test) > 0.96


@pytest.mark.parametrize("loss", ["log", "exponential"])
def test_probabilities_match_true_distribution(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    scores = np.column_stack([2 * X[:, 0], np.abs(X[:, 1]), 2.0 * (X[:, 2] > 0), 0 * X[:, 3]])
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    model = TerseClassifier(loss=loss, max_conditions=18).fit(X, y)
    assert np.abs(model.predict_proba(X) - softmax(scores, axis=1)).mean() < 0.03


@pytest.mark.parametrize("loss", ["log", "exponential"])
def test_multilabel_fit_masks_missing_labels(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    probabilities = expit(
        np.column_stack([2 * X[:, 0], X[:, 1] - X[:, 0], 3.0 * (X[:, 2] > 1) - 2])
    )
    Y = np.where(
        rng.random(probabilities.shape) < 0.3,
        np.nan,
        rng.random(probabilities.shape) < probabilities,
    )
    model = TerseClassifier(loss=loss).fit(X, Y)
    assert (np.abs(model.predict_proba(X) - probabilities).mean(axis=0) < 0.04).all()


def test_class_weight_multiplies_odds():
    X, y = make_binary_data(0, 4000, shift=-2)
    unweighted, tripled, balanced = (
        TerseClassifier(class_weight=weight, max_conditions=10).fit(X, y)
        for weight in (None, {True: 3}, "balanced")
    )
    shift = tripled.decision_function(X) - unweighted.decision_function(X)
    assert np.median(shift) == pytest.approx(np.log(3), abs=0.2)
    probabilities = balanced.predict_proba(X)[:, 1]
    assert probabilities[y].mean() + probabilities[~y].mean() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive", "quantile"])
@pytest.mark.parametrize("outlier_offset", [500, 50_000])
def test_robust_losses_tolerate_outliers(friedman, loss, outlier_offset):
    X, y, X_test, y_test = friedman
    model = TerseRegressor(loss=loss, max_conditions=30)
    model.fit(X, y + outlier_offset * (np.arange(1500) % 30 < 1))
    assert np.mean((model.predict(X_test) - y_test) ** 2) < 0.1 * y_test.var()


def test_multi_output_fit_is_scale_invariant_and_masks_missing_targets(friedman):
    X = friedman[0]
    Y = np.column_stack([1e9 + 1e6 * (X[:, 0] > 0.5), 1e-6 * (X[:, 1] > 0.3), np.full(len(X), 7.0)])
    missing_offsets = np.where(np.random.default_rng(0).random(Y.shape) < 0.3, np.nan, 0)
    errors = np.abs(TerseRegressor().fit(X, Y + missing_offsets).predict(X) - Y).mean(axis=0)
    assert (errors < [3e4, 3e-8, 1e-6]).all()


@pytest.mark.parametrize(
    "penalty, baseline",
    [
        ("l1", Lasso(0.004, tol=1e-10, max_iter=10**5)),
        ("l1/l2", MultiTaskLasso(0.004, tol=1e-10, max_iter=10**5)),
        ("l2", Ridge(0.004 * 1500)),
    ],
)
def test_explicit_alpha_gives_optimal_weights(friedman, penalty, baseline):
    X = friedman[0]
    Y = np.column_stack([friedman[1], 50 * friedman[0][:, 3:5].prod(axis=1)])
    model = TerseRegressor(alpha=0.004, penalty=penalty, max_conditions=30, effort="quick")
    model.fit(X, Y)
    columns = compute_term_values(model, X)
    deviations = Y.std(axis=0)
    expected = baseline.fit(columns, Y / deviations).predict(columns)
    assert_allclose(model.predict(X) / deviations, expected, atol=3e-3)
    assert model.alpha_ == 0.004


# The maximum of three weights is down to √3 times smaller than their ℓ2 norm.
@pytest.mark.parametrize(
    ("penalty", "large_alpha"), [("l1/l2", 0.1), ("l1", 0.1), ("l1/linf", 0.17)]
)
def test_larger_alpha_gives_fewer_terms(numeric_data, penalty, large_alpha):
    estimators = (
        TerseClassifier(alpha=alpha, penalty=penalty, early_stopping=False, max_conditions=20)
        for alpha in (1e-5, large_alpha)
    )
    weak, strong = (model.fit(*numeric_data) for model in estimators)
    assert 0 < strong.size_.terms <= weak.size_.terms / 2
    assert strong.at_size(20).size_ == strong.size_


@pytest.mark.parametrize("form", ["rule", "product"])
def test_form_is_respected_for_parity_target(form):
    X = np.random.default_rng(0).normal(size=(1500, 6))
    y = (X[:, 0] * X[:, 1] > 0) & (X[:, 2] > -1) | (X[:, 3] * X[:, 4] * X[:, 5] > 1)
    model = TerseClassifier(form=form, max_conditions=40, effort="quick").fit(X, y)
    assert {term.kind for term in model.model_.terms} == {form}
    assert model.score(X, y) > 0.9


def test_ramps_can_be_disabled(friedman):
    estimators = (
        TerseRegressor(ramps=ramps, max_terms=8, effort="quick") for ramps in (True, False)
    )
    smooth, stepped = (get_conditions(model.fit(*friedman[:2])) for model in estimators)
    assert any(condition.ramp_end is not None for condition in smooth)
    assert all(condition.ramp_end is None for condition in stepped)


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_linear_target_needs_few_conditions(distribution):
    X = getattr(np.random.default_rng(0), distribution)(size=(4000, 5))
    y = X[:, :3] @ [3.0, -2.0, 1.0]
    model = TerseRegressor().fit(X[:2000], y[:2000])
    assert model.size_.conditions <= 12
    X_clipped = X[2000:].clip(X[:2000].min(axis=0), X[:2000].max(axis=0))  # no ramp extrapolates
    assert model.score(X_clipped, X_clipped[:, :3] @ [3.0, -2.0, 1.0]) > 0.9995


@pytest.mark.parametrize(
    "budget", [{"max_conditions": 30}, {"max_conditions": 100}, {"max_terms": 20}], ids=str
)
def test_small_model_has_no_long_products_or_near_duplicates(friedman, budget):
    X, y = friedman[:2]
    model = TerseRegressor(early_stopping=False, **budget).fit(X, y)
    terms = model.model_.terms
    assert all(len(term.conditions) <= 2 for term in terms if term.kind == "product")
    assert np.abs(np.triu(np.corrcoef(compute_term_values(model, X).T), 1)).max() < 0.99


@pytest.mark.parametrize("seed", range(3))
def test_small_model_converts_narrow_ramps_to_thresholds(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((2000, 4))
    y = np.clip((X - 0.5) / 0.015, 0, 1) @ [4, 3, 2, 1] + rng.normal(size=2000)
    model = TerseRegressor(max_conditions=4).fit(X, y)
    conditions = [condition for term in model.model_.terms for condition in term.conditions]
    # The teacher can blur the weakest step over more than a tenth of its column.
    ramps = [condition for condition in conditions if condition.ramp_end is not None]
    assert len(conditions) == 4
    assert all(ramp.feature == 3 and ramp.ramp_end - ramp.threshold > 0.08 for ramp in ramps)
    centers = [(item.threshold + (item.ramp_end or item.threshold)) / 2 for item in conditions]
    assert_allclose(centers, 0.5075, atol=0.01)


def test_rules_have_no_redundant_thresholds(friedman):
    model = TerseRegressor(form="rule", ramps=False, max_conditions=100, effort="quick")
    model.fit(*friedman[:2])
    for term in model.model_.terms:
        sides = [(condition.feature, condition.negated) for condition in term.conditions]
        assert len(set(sides)) == len(sides)
    coverages = [term.coverage for term in model.model_.terms]
    assert_allclose(compute_term_values(model, friedman[0]).mean(axis=0), coverages, atol=1e-6)


@pytest.mark.parametrize("seed, form", [*enumerate(["auto", "auto", "rule", "product"])])
def test_xor_is_learned_among_noise_features(seed, form):
    X = np.random.default_rng(seed).normal(size=(2000, 22))
    y = X[:, 5] * X[:, 17] > 0
    model = TerseClassifier(form=form).fit(X[:1000], y[:1000] ^ (np.arange(1000) % 20 == 0))
    assert model.score(X[1000:], y[1000:]) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_three_bit_parity_uses_exactly_one_product(seed):
    X = np.array(list(itertools.product([0, 1], repeat=5)) * 20)
    model = TerseClassifier(random_state=seed, max_conditions=18)
    y = X[:, :3].sum(axis=1) % 2
    model.fit(X, y)
    assert model.score(X, y) == 1
    columns = compute_term_values(model, X)
    (parity,) = np.flatnonzero(np.abs(np.corrcoef(y, columns.T)[0, 1:]) > 0.999)
    assert len(model.model_.terms[parity].conditions) == 3


@pytest.mark.parametrize("n_rows", [150, 5000])
@pytest.mark.filterwarnings("ignore::UserWarning")  # empty model; unseen categories
def test_noise_and_rare_categories_are_not_overfitted(n_rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2 * n_rows, 4)), columns=list("abcd"))
    X["rare"] = pd.Categorical(rng.integers(n_rows // 2, size=2 * n_rows))
    y = rng.random(2 * n_rows) < 0.3
    model = TerseClassifier().fit(X[:n_rows], y[:n_rows])
    prior = log_loss(y[n_rows:], np.full(n_rows, y[:n_rows].mean()))
    assert log_loss(y[n_rows:], model.predict_proba(X[n_rows:])) < 1.04 * prior


@pytest.mark.parametrize("max_terms", [None, 8])
def test_uninformative_high_cardinality_column_is_not_overfitted(max_terms):
    (X, y) = make_binary_data(0, 5000, shift=-1.5)
    frequencies = 1 / (np.arange(3000) + 60)
    names = np.random.default_rng(1).choice(3000, len(y), p=frequencies / frequencies.sum())
    table = pd.DataFrame(X).add_prefix("x").assign(surname=[f"n{i}" for i in names])
    model = TerseClassifier(max_terms=max_terms).fit(table, y)
    assert np.mean(["surname" in term["description"] for term in model.terms()]) <= 0.05


@pytest.mark.parametrize("n_informative", [1, 150])
def test_informative_high_cardinality_column_is_used(n_informative):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    codes = rng.integers(300, size=3000)
    X = pd.DataFrame({"x": x, "shop": pd.Categorical(codes)})
    effect = 3.0 * (codes < n_informative)
    model = TerseRegressor(max_terms=4).fit(X, 10 * x + effect + rng.normal(0, 0.5, 3000))
    residuals = model.predict(X) - 10 * x
    assert residuals[effect > 0].mean() - residuals[effect == 0].mean() > 2


@pytest.mark.parametrize("columns", [["shop"], ["shop", "flag"]], ids=str)
def test_high_cardinality_column_is_used_with_coincidental_duplicates(columns):
    rng = np.random.default_rng(0)
    codes = rng.integers(200, size=6000)
    flags = rng.random(6000) < 0.5
    X = pd.DataFrame({"shop": pd.Categorical(codes), "flag": flags})[columns]
    y = rng.random(6000) < expit(2.0 * (codes % 2) - 1)
    assert np.mean(TerseClassifier().fit(X, y).predict(X) == codes % 2) > 0.9


@pytest.mark.parametrize("outlier", [100, -1e6, 1e140])
def test_single_target_outlier_has_little_effect(outlier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 6))
    y = compute_signal(X) + rng.normal(0, 0.5, 5000)
    y[0] = outlier
    with pytest.warns(UserWarning, match="1 value.* far beyond"):
        model = TerseRegressor(effort="quick").fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.75


def test_wide_table_selects_informative_columns():
    scores = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 2000))
        y = rng.random(600) < expit(3 * X[:, 700] - 2 * X[:, 1999])
        model = TerseClassifier().fit(X[:100], y[:100])
        scores.append(roc_auc_score(y[100:], model.decision_function(X[100:])))
    assert np.mean(scores) > 0.78


@pytest.mark.parametrize("weight", [2.5, 10_000])
def test_uniform_sample_weight_does_not_change_model(numeric_data, weight):
    unweighted, weighted = (
        TerseClassifier().fit(*numeric_data, weights) for weights in (None, np.full(300, weight))
    )
    assert_allclose(
        weighted.predict_proba(numeric_data[0]), unweighted.predict_proba(numeric_data[0])
    )


def test_rows_beyond_subsample_size_improve_model_in_any_order(monkeypatch):
    monkeypatch.setattr(hyperparameters, "SUBSAMPLE_ROWS", 4000)
    (X, y) = make_binary_data(0, 32_000)
    (X_test, _) = make_binary_data(1, 20_000)
    true_probabilities = expit(compute_signal(X_test))

    def compute_excess_loss(rows):
        models = (TerseClassifier(random_state=seed).fit(X[rows], y[rows]) for seed in range(3))
        negative, positive = np.array([model.predict_proba(X_test) for model in models]).transpose(
            2, 0, 1
        )
        return np.mean(
            true_probabilities * np.log(true_probabilities / positive)
            + (1 - true_probabilities) * np.log((1 - true_probabilities) / negative)
        )

    single_subsample_loss = compute_excess_loss(np.arange(4000))
    assert compute_excess_loss(np.arange(4001)) < 1.5 * single_subsample_loss
    for rows in np.arange(32_000), np.lexsort((X[:, 0], y)):
        assert compute_excess_loss(rows) < single_subsample_loss


def test_subsamples_of_sorted_table_keep_rare_class(monkeypatch):
    monkeypatch.setattr(hyperparameters, "SUBSAMPLE_ROWS", 2000)
    options = {"n_informative": 4, "n_clusters_per_class": 1, "class_sep": 2, "flip_y": 0}
    X, y = make_classification(
        30_000, 6, n_classes=3, weights=[0.6, 0.397], **options, random_state=0
    )
    rows = np.argsort(y[:20_000])
    model = TerseClassifier(max_conditions=30, effort="quick").fit(X[rows], y[rows])
    X = X[20_000:]
    y = y[20_000:]
    assert_allclose(model.predict_proba(X).mean(axis=0), np.bincount(y) / len(y), rtol=0.3)
    assert roc_auc_score(y == 2, model.predict_proba(X)[:, 2]) > 0.92  # about 30 positive rows
