"""Regression tests for data on which the default parameters gave overconfident predictions."""

import datetime as dt
import multiprocessing
import warnings
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GroupKFold
from workers import assert_same_model, fit_on_workers

import terseboost as tb
from terseboost._threads import Threads
from terseboost._training.terse.teacher import TeacherEnsemble

NONLINEAR = [tb.AdaBoostMHClassifier, tb.TerseClassifier]
CLASSIFIERS = [*NONLINEAR, tb.SparseBoostClassifier]
REGRESSORS = [tb.SparseBoostRegressor, tb.TerseRegressor]


def make_binary_data(seed, n_rows, n_columns=8):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, rng.random(n_rows) < expit(X[:, 0] + np.sin(2 * X[:, 1]))


def compute_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def fit_noisy_signal(estimator_class, X, signal, **parameters):
    y = signal + np.random.default_rng(9).normal(size=len(signal))
    return estimator_class(**parameters).fit(
        X, y if estimator_class in REGRESSORS else y > np.median(y)
    )


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_duplicated_rows_preserve_test_loss(estimator_class):
    X, y = make_binary_data(0, 600, 20)
    X_test, y_test = make_binary_data(1, 5000, 20)
    fits = (
        estimator_class().fit(X.repeat(n_copies, axis=0), y.repeat(n_copies)) for n_copies in (1, 5)
    )
    original_loss, duplicated_loss = (
        log_loss(y_test, model.predict_proba(X_test)) for model in fits
    )
    assert duplicated_loss == pytest.approx(original_loss, rel=0.03)


@pytest.mark.parametrize("factors", ["real", "sign"])
def test_duplicated_ratings_preserve_test_error(factors):
    rng = np.random.default_rng(0)
    users = rng.normal(size=(400, 3))
    items = rng.normal(size=(300, 3))
    pairs = np.column_stack(divmod(rng.permutation(400 * 300)[:14_000], 300))
    y = 0.3 * (users[pairs[:, 0]] * items[pairs[:, 1]]).sum(axis=1) + rng.normal(size=len(pairs))
    errors = []
    for rows in np.arange(8000), np.arange(8000).repeat(2):
        model = tb.MatrixBoostRegressor(factors=factors).fit(pairs[rows], y[rows])
        errors.append(np.sqrt(np.mean((model.predict(pairs[8000:]) - y[8000:]) ** 2)))
    assert errors[1] == pytest.approx(errors[0], rel=0.03)


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_binary_features_give_calibrated_probabilities(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(5000, 3))
    probabilities = expit(X @ [2.0, -2.0, 1.0] - 0.5)
    model = estimator_class().fit(X, rng.random(len(X)) < probabilities)
    assert np.abs(model.predict_proba(X)[:, 1] - probabilities).mean() < 0.02


def make_grouped_data(seed, n_subjects):
    subject_features, y = make_binary_data(seed, n_subjects, 6)
    noise = np.random.default_rng(seed).normal(size=(5 * n_subjects, 3))
    return (
        np.c_[subject_features.repeat(5, axis=0), noise],
        y.repeat(5),
        np.arange(n_subjects).repeat(5),
    )


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_groups_prevent_leakage(estimator_class, cv):
    X, y, subjects = make_grouped_data(0, 300)
    X_test, y_test, _ = make_grouped_data(1, 1000)
    model = estimator_class(cv=cv).fit(X, y, groups=subjects)
    assert log_loss(y_test, model.predict_proba(X_test)) < 0.68  # a constant has 0.693


@pytest.mark.parametrize("seed", [2, 3])
def test_repeated_subjects_are_not_independent_evidence(seed):
    """Tests on the real rows that ignore `groups` give losses of 0.68 and 0.73."""
    X, y, subjects = make_grouped_data(seed, 300)
    X_test, y_test, _ = make_grouped_data(99, 1000)
    model = tb.TerseClassifier().fit(X, y, groups=subjects)
    assert log_loss(y_test, model.predict_proba(X_test)) < 0.61


def test_cli_groups_option_matches_python_api(run_cli):
    X, y, subjects = make_grouped_data(0, 100)
    frame = pd.DataFrame(X.round(3)).add_prefix("x")
    frame.assign(who=[f"s{subject}" for subject in subjects], y=y).to_csv("visits.csv", index=False)
    run_cli("fit visits.csv --target y --groups who --method adaboost --set cv=3 -o model.json")
    expected = tb.AdaBoostMHClassifier(cv=3).fit(frame, y, groups=subjects)
    assert_allclose(tb.load("model.json").predict_proba(frame), expected.predict_proba(frame))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_rare_class_probability_matches_base_rate(estimator_class, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30_000, 5))
    y = np.zeros(8000, bool)
    odds = np.exp(1.2 * X[:8000, 0] + 0.8 * X[:8000, 1])
    y[rng.choice(8000, 8, replace=False, p=odds / odds.sum())] = True
    assert (
        0.7
        < estimator_class().fit(X[:8000], y).predict_proba(X[8000:])[:, 1].mean() / y.mean()
        < 1.4
    )


@pytest.mark.parametrize("class_priors", [[0.9, 0.1], [0.7, 0.25, 0.05]])
@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
@pytest.mark.filterwarnings("ignore:.*no terms")
def test_loss_on_noise_is_close_to_baseline(estimator_class, class_priors):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 6))
    y = rng.choice(len(class_priors), 8000, p=class_priors)
    actual = log_loss(y[1500:], estimator_class().fit(X[:1500], y[:1500]).predict_proba(X[1500:]))
    assert actual < 1.01 * log_loss(y[1500:], np.tile(class_priors, (6500, 1)))


@pytest.mark.parametrize("estimator_class", [*CLASSIFIERS, *REGRESSORS])
def test_fit_without_terms_warns(estimator_class):
    with pytest.warns(UserWarning, match="no terms"):
        estimator_class().fit(np.ones((40, 2)), np.arange(40) % 2)


def test_matrix_fit_without_terms_warns():
    with pytest.warns(UserWarning, match="no terms"):
        tb.MatrixBoostRegressor(biases=False, alpha=9.0).fit([[0, 0], [1, 1]], [0.1, 0.2])


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_float32_input_predicts_same_classes(estimator_class):
    X = np.repeat([0.5, 0.6, 0.7, 0.8], 25)[:, None]
    model = estimator_class().fit(X, y := X[:, 0] > 0.65)
    assert_array_equal(model.predict(X.astype(np.float32)), y)


@pytest.mark.parametrize("fit_dtype, predict_dtype", [("f8", "f4"), ("f4", "f8")])
@pytest.mark.filterwarnings("error")
def test_fractional_categories_match_in_either_precision(fit_dtype, predict_dtype):
    X = np.tile([0.1, 0.2, 0.3, 0.4], 20)[:, None]
    y = np.tile([0, 1, 1, 0], 20)
    model = tb.SparseBoostClassifier(categorical_features=[0]).fit(X.astype(fit_dtype), y)
    assert_array_equal(model.predict(X.astype(predict_dtype)), y)


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("mode", ["no", "yes"])
@pytest.mark.parametrize("estimator_class", [*CLASSIFIERS, *REGRESSORS])
def test_unseen_category_is_treated_as_missing_or_mode(estimator_class, mode, has_missing):
    rng = np.random.default_rng(0)
    levels = np.array([mode, {"no": "yes", "yes": "no"}[mode], "maybe", None], object)
    codes = rng.choice(4, 400, p=[0.4, 0.25, 0.2, 0.15] if has_missing else [0.5, 0.25, 0.25, 0])
    X = pd.DataFrame({"flag": levels[codes], "x": rng.random(400)})
    model = fit_noisy_signal(estimator_class, X, 2.0 * codes * (1 + X["x"].to_numpy()))
    rows = pd.DataFrame({"flag": ["No", "No", "n", None, mode], "x": 0.7})
    with pytest.warns(UserWarning, match="'flag' has 3 rows with a category unseen.*'No'"):
        actual = compute_scores(model, rows)
    assert len(set(actual[:4])) == 1
    assert (actual[4] == actual[0]) != has_missing
    with warnings.catch_warnings(action="error"):
        compute_scores(model, rows[3:])


def test_cli_warns_about_unseen_categories(run_cli, clean_frame):
    run_cli("fit clean.csv --target label --method sparse -o model.json")
    clean_frame.assign(town=["Paris"] * 7 + ["Rome"] * 193).to_csv("new.csv", index=False)
    assert "'town' has 7 rows with a category unseen" in run_cli("predict model.json new.csv").err


@pytest.mark.parametrize("estimator_class", [*CLASSIFIERS, *REGRESSORS])
def test_missing_value_unseen_in_training_is_imputed_with_median(estimator_class):
    X = np.random.default_rng(0).lognormal(size=(401, 2))
    model = fit_noisy_signal(estimator_class, X, 2 * X[:, 0] - X[:, 1])
    X_missing = X[:20].copy()
    X_imputed = X[:20].copy()
    X_missing[:, 0] = np.nan
    X_imputed[:, 0] = np.median(X[:, 0])
    assert_allclose(compute_scores(model, X_missing), compute_scores(model, X_imputed), atol=1e-4)


def make_ordered_frame(codes, library="pandas"):
    levels = [f"grade {index}" for index in np.random.default_rng(0).permutation(12)]
    if library == "polars":
        return pl.DataFrame(
            {"grade": pl.Series([levels[index] for index in codes], dtype=pl.Enum(levels))}
        )
    return pd.DataFrame({"grade": pd.Categorical.from_codes(codes, levels, ordered=True)})


RANKS = np.random.default_rng(0).choice([0, 1, 3, 4, 5, 6, 7, 8, 10, 11], 800)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("estimator_class", REGRESSORS)
@pytest.mark.filterwarnings("error")
def test_unobserved_ordered_level_is_interpolated(estimator_class, library, tmp_path):
    fit_noisy_signal(estimator_class, make_ordered_frame(RANKS, library), 1.0 * RANKS).save(
        tmp_path / "m.json"
    )
    model = tb.load(tmp_path / "m.json")
    assert model.model_.schema.ordered == {0}
    assert_allclose(model.predict(make_ordered_frame([2, 9], library)), [2, 9], atol=1.5)


def test_distributed_fit_preserves_level_order():
    model = tb.AdaBoostMHClassifier(n_estimators=5, early_stopping=False)
    y = RANKS + np.random.default_rng(1).normal(size=800) > 5.5
    actual = fit_on_workers(model, 0, make_ordered_frame(RANKS), y)
    assert_same_model(actual, model.fit(make_ordered_frame(RANKS), y))
    assert actual.predict(make_ordered_frame([2, 9])).tolist() == [False, True]


@pytest.mark.parametrize("estimator_class", NONLINEAR)
def test_outliers_and_rare_sentinel_values_are_separable(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 2))
    y = np.arange(10_000) < 45
    X[:15, 0] += 10
    X[15:60, 1] = np.repeat([-9, -7, -8], 15)
    rows = [[9, 0], [11, 0], [0, -9], [0, -7], [0, -8], [3, -3]]
    assert estimator_class().fit(X, y).predict(rows).tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_tiny_equal_weights_match_unit_weights(estimator_class):
    X, y = make_binary_data(0, 333)
    tiny = estimator_class().fit(X, y, np.full(333, 1e-12))
    assert_array_equal(tiny.predict_proba(X), estimator_class().fit(X, y).predict_proba(X))


def test_predict_accepts_row_as_series(mixed_data):
    X, y = mixed_data
    for table in X, pd.DataFrame(X.iloc[:, [0, 2]].to_numpy()):
        model = tb.SparseBoostClassifier(alpha=1e-3).fit(table, y)
        actual = [model.predict_proba(table.iloc[row])[0] for row in range(12)]
        assert_allclose(actual, model.predict_proba(table[:12]))
    with pytest.raises(ValueError, match="to_frame"):
        model.predict(table[0])


def test_periods_are_converted_to_start_times():
    months = pd.Series(pd.period_range("2015-01", periods=80, freq="M")).mask(
        lambda series: series.index == 3
    )
    X = pd.DataFrame({"month": months})
    dates = pd.DataFrame({"month": months.dt.start_time})
    model = tb.SparseBoostRegressor().fit(X, np.arange(80.0))
    assert model.score(X, np.arange(80.0)) > 0.99
    assert_array_equal(model.predict(X), model.predict(dates))


@pytest.mark.parametrize("task", ["binary", "classes", "labels"])
def test_log_probabilities(make_classifier, task, numeric_data):
    X, y = numeric_data
    model = make_classifier().fit(
        X, {"binary": y > 0, "classes": y, "labels": np.c_[y > 0, y == 1]}[task]
    )
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X), atol=1e-12)
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut([0, 1, 2], 3),
        np.array([Decimal("0.5"), Decimal("1.5"), Decimal(2)]),
        np.array([dt.date(2020, 1, day) for day in (1, 2, 3)]),
        np.array(["2020", "2021", "2022"], "M8[ns]"),
        np.array([0.5, 1.5, 2.5]),
    ],
)
def test_score_accepts_any_label_type(labels, numeric_data):
    X, y = numeric_data
    model = tb.SparseBoostClassifier(alpha=0.01)
    weights = np.arange(len(y)) % 3
    expected = np.average(model.fit(X, y).predict(X) == y, weights=weights)
    y_converted = pd.Series(labels[y])
    assert model.fit(X, y_converted).score(X, y_converted, weights) == pytest.approx(expected)


def test_score_matches_targets_by_name_and_skips_missing():
    X = np.random.default_rng(0).normal(size=(200, 2))
    Y = pd.DataFrame({"a": X[:, 0] + X[:, 1] ** 2, "b": 1000 * X[:, 1]})
    model = tb.SparseBoostRegressor().fit(X, Y)
    predicted = model.predict(X)
    assert model.score(X, Y[["b", "a"]]) == pytest.approx(r2_score(Y, predicted))
    expected_scores = r2_score(Y["a"][50:], predicted[50:, 0]), r2_score(Y["b"], predicted[:, 1])
    assert model.score(X, Y.assign(a=Y["a"].mask(Y.index < 50))) == pytest.approx(
        np.mean(expected_scores)
    )

    labels = pd.DataFrame(X > 0, columns=["a", "b"]).astype(float)
    model = tb.SparseBoostClassifier().fit(X, labels)
    corrupted_labels = labels.assign(a=(1 - labels["a"]).mask(labels.index >= 50))[["b", "a"]]
    assert model.score(X, corrupted_labels) == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    "omp_num_threads, n_jobs, expected",
    [("", -1, 8), ("", -2, 7), ("1", -1, 1), ("4,2", -1, 4), ("1", 3, 3)],
)
def test_thread_count_respects_omp_num_threads(omp_num_threads, n_jobs, expected, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    assert Threads(n_jobs).count == expected


@pytest.mark.parametrize(("row_count", "expected_run_count"), [(200, 10), (600, 5), (2000, 3)])
def test_quick_fit_validates_on_more_folds_of_a_small_table(
    row_count, expected_run_count, monkeypatch
):
    run_counts = []
    train = TeacherEnsemble.train

    def record_run_count(teacher, report):
        run_counts.append(len(teacher.state.runs))
        train(teacher, report)

    monkeypatch.setattr(TeacherEnsemble, "train", record_run_count)
    X = np.random.default_rng(0).normal(size=(row_count, 3))
    tb.TerseClassifier(effort="quick").fit(X, X[:, 0] > 1.5)
    assert run_counts == [expected_run_count]
