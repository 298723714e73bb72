import io
import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import runners
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from test_export import assert_export_matches
from test_inspection import compute_brute_force_shapley

from terseboost import MatrixBoostClassifier, MatrixBoostRegressor, load


@pytest.fixture(scope="module")
def ratings():
    """A third of a noisy 120 × 80 matrix of rank 2 with biases, to train on, and another third."""
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 80)) + rng.normal(size=80) + 3
    users, items = np.divmod(rng.permutation(dense.size)[:6400], 80)
    X = pd.DataFrame({"user": [f"u'{user}" for user in users], "item": 7 * items})
    y = dense[users, items] + rng.normal(0, 0.3, len(X))
    return X[:3200], y[:3200], X[3200:], y[3200:]


@pytest.fixture(scope="module", params=["real", "sign"])
def fitted_regressor(request, ratings):
    return MatrixBoostRegressor(factors=request.param).fit(*ratings[:2])


def to_entries(matrix):
    return np.argwhere(np.ones_like(matrix)), matrix.ravel()


@pytest.mark.parametrize("seed, shape", list(enumerate([(3, 4), (4, 4), (5, 6), (6, 6), (6, 6)])))
def test_sign_margin_approaches_linear_program_optimum(seed, shape):
    X, y = to_entries(np.random.default_rng(seed).choice([-1, 1], shape))
    signs = [list(itertools.product([-1, 1], repeat=size)) for size in shape]
    terms = np.array([np.outer(u, v).ravel() for u in signs[0] for v in signs[1] if u[0] > 0])
    optimum = 1 / linprog(np.ones(len(terms)), A_ub=-(terms * y).T, b_ub=-np.ones(len(y))).fun
    model = MatrixBoostClassifier(
        factors="sign", alpha=0, biases=False, early_stopping=False, n_estimators=3000
    ).fit(X, y)
    assert set(np.abs(model.user_factors_).flat) == set(np.abs(model.item_factors_).flat) == {1}
    margin = (y * model.decision_function(X)).min() / np.abs(model.factor_weights_).sum()
    assert 0.95 * optimum <= margin <= optimum + 1e-9


def test_real_factors_reach_the_trace_norm_optimum():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(15, 2)) @ rng.normal(size=(2, 12)) + rng.normal(0, 0.3, (15, 12))
    observed = rng.random(dense.size) < 0.7
    X, y = (part[observed] for part in to_entries(dense))
    counts = [np.append(np.bincount(codes), 1) for codes in X.T]  # with the slot of an unknown ID
    sqrt_weights = [(count / count.mean())[:-1] ** 0.25 for count in counts]
    matrix = cp.Variable(dense.shape)
    objective = cp.sum_squares(matrix[X[:, 0], X[:, 1]] - y) / (2 * len(y))
    objective += 0.02 * cp.normNuc(cp.multiply(np.outer(*sqrt_weights), matrix))
    optimum = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    rank = np.linalg.matrix_rank(matrix.value, 1e-3)
    model = MatrixBoostRegressor(alpha=0.02, biases=False).fit(X, y)
    matrix.value = model.predict(to_entries(dense)[0]).reshape(dense.shape)
    assert objective.value == pytest.approx(optimum, rel=1e-3)
    assert len(model.factor_weights_) == rank


def test_observation_patterns_improve_test_score(monkeypatch):
    rng = np.random.default_rng(0)
    preferences = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 200))
    X = rng.permutation(
        np.argwhere(rng.random(preferences.shape) < 0.2 / (1 + np.exp(-preferences)))
    )
    y = preferences[*X.T] + rng.normal(0, 2, len(X))

    def compute_test_score():
        model = MatrixBoostRegressor().fit(X[:4000], y[:4000])
        return model.score(X[4000:], preferences[*X[4000:].T])

    score_with_patterns = compute_test_score()
    monkeypatch.setattr("terseboost._training.matrix.real._PATTERN_SCALE", 1.0)
    assert score_with_patterns > compute_test_score() + 0.03


def test_held_out_entries_are_predicted(fitted_regressor, ratings):
    assert (
        fitted_regressor.score(*ratings[2:]) > {"real": 0.92, "sign": 0.8}[fitted_regressor.factors]
    )


@pytest.mark.parametrize("factors", ["real", "sign"])
def test_classifier_probabilities_are_calibrated(ratings, factors):
    X, y, X_test, y_test = ratings
    model = MatrixBoostClassifier(factors=factors).fit(X, np.where(y > 3, "like", "no"))
    accuracy = model.score(X_test, np.where(y_test > 3, "like", "no"))
    assert accuracy > 0.78
    assert model.predict_proba(X_test).max(axis=1).mean() == pytest.approx(accuracy, abs=0.08)


def test_attributes_reproduce_scores_and_unknown_ids_use_biases(fitted_regressor):
    model = fitted_regressor
    pairs = list(
        itertools.product([*fitted_regressor.users_, "new"], [*fitted_regressor.items_, -1])
    )
    factors = np.pad(model.user_factors_ * model.factor_weights_ @ model.item_factors_.T, (0, 1))
    expected = (
        model.intercept_
        + np.append(model.user_biases_, 0)[:, None]
        + np.append(model.item_biases_, 0)
        + factors
    )
    assert_allclose(model.predict(pairs), expected.ravel())


def test_recommendations_are_the_best_unseen_items(fitted_regressor, ratings, tmp_path):
    X = ratings[0]
    users = ["u'3", "u'40", "new"]
    fitted_regressor.save(tmp_path / "m.json")
    model = load(tmp_path / "m.json")
    for user, actual in zip(users, model.recommend(users, 500), strict=True):
        unseen = np.setdiff1d(X["item"], X["item"][X.user == user])
        scores = fitted_regressor.predict(pd.DataFrame({"user": user, "item": unseen}))
        assert actual == unseen[np.argsort(-scores)].tolist()
        assert model.recommend(user, 3) == actual[:3]


@pytest.mark.parametrize("factors", ["real", "sign"])
def test_sparse_input_equals_id_columns_and_respects_max_rank(factors):
    shape = (300_000, 200_000)  # 480 GB if dense
    rng = np.random.default_rng(0)
    matrix = sp.random_array(shape, density=5e-8, random_state=rng, format="csr")
    entries = matrix.tocoo()
    options = {"factors": factors, "max_rank": 2, "alpha": 0, "early_stopping": False}
    model = MatrixBoostRegressor(n_estimators=5, **options).fit(matrix)
    other = MatrixBoostRegressor(n_estimators=5, **options).fit(
        np.column_stack(entries.coords), entries.data
    )
    assert 1 <= model.user_factors_.shape[1] <= 2
    assert_array_equal(model.predict(matrix), other.predict(np.column_stack(entries.coords)))


@pytest.mark.parametrize("factors", ["real", "sign"])
@pytest.mark.parametrize(
    "X", [[[1, 1]] * 4, [[1, 1], [1, 2]] * 2, [[1, 1], [None, 2], [2, None], [2, 1]]]
)
def test_degenerate_matrices_are_fitted(X, factors):
    for y in [1, 2, 1, 2], [3, 3, 3, 3]:
        assert_allclose(MatrixBoostRegressor(factors=factors).fit(X, y).predict(X), y, atol=0.6)


def test_invalid_input_raises():
    with pytest.raises(ValueError, match="two columns"):
        MatrixBoostRegressor().fit([[1, 2, 3]], [1])
    with pytest.raises(ValueError, match="two classes"):
        MatrixBoostClassifier().fit([[1, 2]] * 3, [1, 2, 3])


@pytest.mark.parametrize("run_export", runners.ALL_RUNNERS)
def test_exports_match_predictions(ratings, run_export, tmp_path):
    model = MatrixBoostRegressor(max_rank=3).fit(*ratings[:2])
    rows = pd.concat([ratings[2][:20], pd.DataFrame({"user": ["new", "u'3"], "item": [7, 1]})])
    assert_export_matches(run_export, model, rows, tmp_path)


def test_shapley_values_match_brute_force(ratings):
    X, y = ratings[:2]
    model = MatrixBoostClassifier().fit(X, y > 3)
    assert_allclose(
        model.explain(X[:1], background=X[:50]).values.ravel(),
        compute_brute_force_shapley(model, X[:1], X[:50]),
    )


def test_cli_fits_predicts_and_reports(run_cli, ratings):
    X = ratings[0]
    y = ratings[1].round()
    X.assign(rating=y, when=1).to_csv("t.csv", index=False)
    assert (
        "--ignore"
        in run_cli("fit t.csv --target rating --method matrix -o m.json", exit_code=1).err
    )
    run_cli("fit t.csv --target rating --method matrix --ignore when -o m.json")
    assert (
        np.corrcoef(pd.read_csv(io.StringIO(run_cli("predict m.json t.csv").out)).prediction, y)[
            0, 1
        ]
        > 0.9
    )
    assert "a number for each user" in run_cli("show m.json").out
    assert "a number for each user" in run_cli("report m.json t.csv").out
