import itertools
from functools import partial

import adaboost_reference
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, train_test_split

from terseboost import AdaBoostMHClassifier, load
from terseboost._backend import histograms
from terseboost._backend.edge_rows import CpuEdgeRows
from terseboost._training.adaboost.booster import Booster

FixedRounds = partial(AdaBoostMHClassifier, early_stopping=False)
LEARNERS = {
    "stump": (adaboost_reference.fit_product, 1, {"learner": "stump"}),
    "product of 2": (adaboost_reference.fit_product, 2, {"n_factors": 2}),
    "product of 4": (adaboost_reference.fit_product, 4, {"n_factors": 4}),
    "tree of 4": (adaboost_reference.fit_tree, 4, {"learner": "tree", "n_nodes": 4}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_classes", [2, 3, 7, 18, "labels"])
@pytest.mark.parametrize("nominal", [None, "selector", "indicator"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_round_matches_reference_implementation(learner, nominal, n_classes, seed):
    rng = np.random.default_rng(seed)
    n_rows = 150
    X = rng.integers(6, size=(n_rows, 4)).astype(float)
    X[rng.random(n_rows) < 0.2, 0] = np.nan
    weights = rng.uniform(1, 2, n_rows)  # no two sums tie
    if n_classes == "labels":
        y = rng.integers(2, size=(n_rows, 3))
        Y = 2 * y - 1
    else:
        y = rng.permutation(n_rows) % n_classes
        Y = np.where(y[:, None] == np.arange(n_classes), 1, -1)[:, int(n_classes == 2) :]
    categorical_features = [2, 3] if nominal else []
    learning_rate = [1.0, 0.5, 1.0][seed]
    fit_term, term_size, parameters = LEARNERS[learner]
    model = FixedRounds(
        search="plain",
        n_estimators=6,
        learning_rate=learning_rate,
        categorical_features=categorical_features,
        nominal=nominal or "indicator",
        **parameters,
    ).fit(X, y, weights)

    expected = adaboost_reference.run_boosting(
        X, Y, weights, 6, fit_term, term_size, categorical_features, nominal, learning_rate
    )
    edges, losses, scores = zip(*expected, strict=True)
    np.testing.assert_allclose(model.edges_, edges, rtol=1e-5)
    np.testing.assert_allclose(model.losses_, losses, rtol=1e-5)
    staged = np.reshape(list(model.staged_decision_function(X)), (6, n_rows, -1))
    np.testing.assert_allclose(staged - model.model_.intercept, scores, atol=1e-5)


@pytest.mark.parametrize("learner", ["product", "tree"])
def test_default_search_reports_exact_training_loss(learner):
    X, y = load_digits(return_X_y=True)
    model = FixedRounds(learner=learner, n_estimators=300).fit(X, y)
    signs = np.where(y[:, None] == np.arange(10), 1, -1)
    weights = np.where(signs > 0, 1 / 2, 1 / 18) / len(y)
    true_loss = (weights * np.exp(-signs * model.decision_function(X))).sum()
    assert model.losses_[-1] == pytest.approx(true_loss, rel=1e-4)
    assert (np.diff(model.losses_) < 0).all()


@pytest.mark.parametrize("extra_bits", [0, 2])
def test_parity_of_three_bits_needs_three_factors(extra_bits):
    X = np.array(list(itertools.product([0, 1], repeat=3 + extra_bits)) * 4)
    y = X[:, :3].sum(axis=1) % 2
    assert AdaBoostMHClassifier(n_factors=3).fit(X, y).score(X, y) == 1
    assert AdaBoostMHClassifier(n_factors=2).fit(X, y).score(X, y) == 0.5


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("parameters", [{}, {"n_factors": 2}, {"learner": "tree"}])
@pytest.mark.parametrize("binary", [False, True])
def test_xor_among_twenty_noisy_columns_is_learned(binary, parameters, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 22))
    X[:, [5, 17]] = np.tile([[-1, -1], [-1, 1], [1, -1], [1, 1]], (500, 1))
    X[:, [5, 17]] *= 1 if binary else rng.random((2000, 2))
    y = X[:, 5] * X[:, 17] > 0
    model = AdaBoostMHClassifier(n_estimators=50, **parameters).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.96


@pytest.mark.parametrize("learner", ["stump", "product", "tree"])
def test_warm_start_equals_single_fit(learner, mixed_data, tmp_path):
    X, y = mixed_data
    single_fit = FixedRounds(learner=learner, n_estimators=70).fit(X, y)
    FixedRounds(learner=learner, n_estimators=25).fit(X, y).save(tmp_path / "m.json")
    resumed = load(tmp_path / "m.json").set_params(warm_start=True, n_estimators=70).fit(X, y)
    np.testing.assert_array_equal(resumed.edges_, single_fit.edges_)
    np.testing.assert_array_equal(resumed.predict_proba(X), single_fit.predict_proba(X))
    with pytest.raises(ValueError, match="70 rounds already"):
        resumed.set_params(n_estimators=10).fit(X, y)


def test_interrupt_keeps_completed_rounds(numeric_data, monkeypatch):
    X, y = numeric_data
    run_rounds = Booster.run_rounds

    def run_rounds_or_interrupt(self, stop_round):
        if self.n_rounds == 12:
            raise KeyboardInterrupt
        return run_rounds(self, min(stop_round, 12))

    model = FixedRounds(n_estimators=30)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Booster, "run_rounds", run_rounds_or_interrupt)
        model.fit(X, y)
    assert model.n_iter_ == 12
    single_fit = FixedRounds(n_estimators=30).fit(X, y)
    resumed = model.set_params(warm_start=True).fit(X, y)
    np.testing.assert_array_equal(resumed.decision_function(X), single_fit.decision_function(X))


@pytest.mark.parametrize("learner", ["product", "stump"])
@pytest.mark.parametrize("search", ["auto", "plain"])
@pytest.mark.parametrize("n_classes", [2, 3, 18])
def test_batched_rounds_equal_single_rounds(learner, search, n_classes, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.normal(size=(900, 3)), rng.integers(7, size=900), rng.integers(300, size=900)]
    )
    y = (X[:, 0] * X[:, 1] + X[:, 3] % 3 + X[:, 2]).argsort().argsort() * n_classes // 900
    X[rng.random(X.shape) < 0.05] = np.nan
    model = AdaBoostMHClassifier(
        learner=learner, search=search, n_estimators=40, categorical_features=[3, 4], cv=2
    )
    expected_scores = model.fit(X, y).decision_function(X)
    expected_losses = model.validation_curve_["loss"]
    monkeypatch.setattr(CpuEdgeRows, "boost_products", lambda *arguments, **options: None)
    np.testing.assert_array_equal(model.fit(X, y).decision_function(X), expected_scores)
    np.testing.assert_array_equal(model.validation_curve_["loss"], expected_losses)


@pytest.mark.parametrize("sign", [-1, 1])
def test_folds_put_thresholds_midway_between_their_training_rows(sign):
    y = np.arange(100) % 2
    X = sign * (np.random.default_rng(0).random(100) + 10 * y)[:, None]
    assert AdaBoostMHClassifier().fit(X, y).validation_curve_["loss"][-1] < 1e-6


def test_staged_predictions_equal_shorter_fits(numeric_data):
    X, y = numeric_data
    long_fit, short_fit = (FixedRounds(n_estimators=n_rounds).fit(X, y) for n_rounds in (30, 9))
    np.testing.assert_array_equal(list(long_fit.staged_predict(X))[8], short_fit.predict(X))
    stages = list(long_fit.staged_predict_proba(X))
    np.testing.assert_allclose(stages[8], short_fit.predict_proba(X), rtol=1e-9)
    np.testing.assert_array_equal(stages[-1], long_fit.predict_proba(X))


@pytest.mark.parametrize("validation_mode", ["fraction", "rows", "folds", "splitter"])
def test_early_stopping_keeps_the_best_round(validation_mode):
    X, y = make_classification(900, 6, flip_y=0.3, random_state=0)
    cv = {"folds": 3, "splitter": KFold(3)}.get(validation_mode)
    model = AdaBoostMHClassifier(n_iter_no_change=30, cv=cv)
    validation_data = {"X_val": X[600:], "y_val": y[600:]} if validation_mode == "rows" else {}
    model.fit(X[:600], y[:600], **validation_data)
    curve = model.validation_curve_
    assert model.n_iter_ == curve["round"][curve["loss"].argmin()] < curve["round"][-1] < 300
    if validation_data:
        assert curve["loss"].min() == pytest.approx(log_loss(y[600:], model.predict_proba(X[600:])))


@pytest.mark.parametrize("initial_rounds", [2, 25, 400])
def test_warm_start_with_early_stopping_equals_single_fit(initial_rounds, numeric_data, tmp_path):
    single_fit = AdaBoostMHClassifier(n_iter_no_change=40, cv=3).fit(*numeric_data)
    clone(single_fit).set_params(n_estimators=initial_rounds).fit(*numeric_data).save(
        tmp_path / "m.json"
    )
    resumed = load(tmp_path / "m.json").set_params(warm_start=True, n_estimators=1000)
    np.testing.assert_array_equal(
        resumed.fit(*numeric_data).predict_proba(numeric_data[0]),
        single_fit.predict_proba(numeric_data[0]),
    )


def test_early_stopped_model_is_trained_on_all_rows(numeric_data):
    X, y = numeric_data
    model = AdaBoostMHClassifier(n_estimators=60).fit(X, y)
    np.testing.assert_array_equal(
        model.edges_, FixedRounds(n_estimators=model.n_iter_).fit(X, y).edges_
    )
    np.testing.assert_array_equal(list(model.staged_predict_proba(X))[-1], model.predict_proba(X))


@pytest.mark.parametrize("early_stopping, n_rounds", [(True, 200), (False, 50), (False, 1000)])
@pytest.mark.parametrize("noisy", [False, True])
def test_mean_confidence_matches_test_accuracy(noisy, early_stopping, n_rounds):
    data = make_classification(2000, flip_y=0.2, random_state=3) if noisy else None
    X, X_test, y, y_test = train_test_split(*data or load_digits(return_X_y=True), random_state=0)
    model = AdaBoostMHClassifier(n_estimators=n_rounds, early_stopping=early_stopping).fit(X, y)
    confidence = model.predict_proba(X_test).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X_test, y_test), abs=0.1)


def test_very_long_runs_stay_finite(numeric_data):
    X, y = numeric_data
    model = FixedRounds(n_estimators=8000).fit(X[:40], y[:40])
    assert model.n_iter_ == 8000
    assert np.isfinite(model.predict_proba(X)).all()
    assert model.score(X[:40], y[:40]) == 1


@pytest.mark.parametrize("parameters", [{"n_factors": 6}, {"learner": "tree", "n_nodes": 12}])
def test_model_is_independent_of_histogram_cache_size(parameters, mixed_data, monkeypatch):
    X, y = mixed_data
    cached = FixedRounds(n_estimators=30, **parameters).fit(X, y)
    monkeypatch.setattr(histograms, "_POOL_BYTES", 0)
    uncached = FixedRounds(n_estimators=30, **parameters).fit(X, y)
    np.testing.assert_array_equal(cached.decision_function(X), uncached.decision_function(X))


@pytest.mark.parametrize("sparse", [False, True])
def test_exact_thresholds_find_the_best_stump(sparse):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 40)) * (rng.random((700, 40)) < (0.1 if sparse else 1))
    y = rng.integers(3, size=700)
    Y = np.where(y[:, None] == np.arange(3), 1, -1)
    model = FixedRounds(learner="stump", max_bins=None, n_estimators=2)
    weights = rng.uniform(1, 2, 700)
    model.fit(sp.csr_array(X) if sparse else X, y, weights)
    rounds = adaboost_reference.run_boosting(X, Y, weights, 2, adaboost_reference.fit_product, 1)
    expected_edges = [edge for edge, _, _ in rounds]
    np.testing.assert_allclose(model.edges_, expected_edges, rtol=1e-5)


def test_importances_rank_informative_features_first(numeric_data):
    importances = AdaBoostMHClassifier(n_estimators=30).fit(*numeric_data).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[:3].min() > importances[3:].max()


def test_log_loss_with_many_noisy_classes_beats_uniform_baseline():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(2500, 10))
    y = (X[:, :6] @ rng.normal(size=(6, 30)) + rng.gumbel(size=(2500, 30))).argmax(axis=1)
    probabilities = FixedRounds().fit(X[:1500], y[:1500]).predict_proba(X[1500:])
    assert -np.log(probabilities[np.arange(1000), y[1500:]]).mean() < 0.95 * np.log(30)
