"""Scorecards, and editing a fitted model."""

import runpy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from random_models import make_random_model, make_random_rows
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from terseboost import TerseClassifier, TerseRegressor, load


@pytest.fixture
def model(numeric_data):
    model = TerseClassifier(effort="quick").fit(*numeric_data)  # sets the metadata that save needs
    model._set_model(make_random_model(3, "binary", ["rule", "product"] * 4))
    return model


def test_without_terms_preserves_other_terms_and_original(model, tmp_path):
    X = make_random_rows(0)
    before = model.decision_function(X)
    contributions = model.explain(X, by="term").values[..., 0]
    model.without_terms([5, 1]).save(tmp_path / "m.json")
    edited = load(tmp_path / "m.json")
    assert_allclose(
        edited.decision_function(X), before - contributions[:, 1] - contributions[:, 5], atol=1e-12
    )
    assert_allclose(model.decision_function(X), before)
    assert (len(model.edits_), len(edited.edits_)) == (0, 2)
    assert "It was edited" in str(edited.summary())
    for term_index in 8, -1, 0.5, True:
        with pytest.raises(ValueError, match="has no term"):
            model.without_terms([term_index])


@pytest.mark.parametrize(
    "condition, cli_rule, description",
    [
        ({"feature": "size", "at_least": np.int64(20000)}, "size>=20,000", "size >= 20,000"),
        ({"feature": "size", "below": -np.inf, "missing": True}, "size is missing", None),
        ({"feature": 0, "falls": (1, 2)}, "size falls from 2 to 1", "as size falls from 2 to 1"),
        ({"feature": "shop", "in": [7.0]}, "shop in {7}", "shop = 7"),
        ({"feature": "shop", "not_in": [7, 11]}, "shop not in {'7', 11}", "(shop = 13 or missing)"),
        ({"feature": "flag", "at_least": True}, "flag is true", None),
        ({"feature": "day", "below": pd.Timestamp("2020-09-01")}, "day < 2020-09-01", None),
    ],
)
def test_added_rule_has_zero_weight(model, run_cli, condition, cli_rule, description):
    X = make_random_rows(0)
    edited = model.with_rule([condition])
    assert_allclose(edited.decision_function(X), model.decision_function(X))
    assert edited.terms()[-1]["description"].startswith(description or cli_rule)
    model.save("m.json")
    run_cli(["edit", "m.json", "--add", cli_rule, "--output", "typed.json"])
    assert load("typed.json").edits_ == edited.edits_


@pytest.mark.parametrize(
    "rule, message",
    [
        ("size >= 1", "A rule is a list of conditions"),
        ([], "A rule is a list of conditions"),
        ([{"feature": "sise", "below": 1}], "'sise', which is not a column"),
        ([{"feature": "size", "above": 1}], "exactly one of at_least, below"),
        ([{"feature": "size", "at_least": 1, "below": 2}], "exactly one of"),
        ([{"feature": "size", "below": "tall"}], "'size'"),
        ([{"feature": "size", "below": np.nan}], "'size'"),
        ([{"feature": "day", "below": "soon"}], "soon"),
        ([{"feature": "size", "rises": [2, 1]}], "'size'.* lower end first"),
        ([{"feature": "shop", "in": [8]}], "'shop' has no category 8"),
    ],
)
def test_invalid_rule_raises(model, rule, message):
    with pytest.raises(ValueError, match=message):
        model.with_rule(rule)


LOSSES = "log", "squared", "poisson", "quantile"
GRADES = ["low", "mid", "high"]


def make_non_monotonic_problem(seed, loss, n_rows=600):
    """Return an estimator, and rows whose target is non-monotonic in the features."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    X["grade"] = pd.Categorical(rng.choice(GRADES, n_rows), GRADES, ordered=True)
    signal = np.sin(2 * X.a) + X.b * X.c / 2 + X.c / 2 + (X.grade == "mid")
    y = rng.poisson(np.exp(signal / 2)) if loss == "poisson" else signal + rng.normal(size=n_rows)
    options = {"max_conditions": 12, "effort": "quick", "early_stopping": False, "n_jobs": 1}
    if loss == "log":
        return TerseClassifier(**options), X, y > 0
    return TerseRegressor(loss=loss, quantile=[0.1, 0.5, 0.9], **options), X, y


@pytest.mark.parametrize(
    "loss, oracle",
    [
        ("log", LogisticRegression(C=1e9, tol=1e-9, max_iter=1000)),
        ("squared", LinearRegression()),
        ("poisson", PoissonRegressor(alpha=0, tol=1e-9, max_iter=1000)),
    ],
)
def test_refit_matches_glm_on_term_values(loss, oracle):
    model, X, y = make_non_monotonic_problem(0, loss)
    model = model.fit(X, y).set_params(alpha=1e-9)
    (_, X, y) = make_non_monotonic_problem(1, loss)
    weights = np.random.default_rng(0).integers(3, size=len(y))
    values = model.explain(X, by="term").values[..., 0]
    design_matrix = np.column_stack([values, X.a >= 1])
    oracle.fit(design_matrix, y, weights)
    edited = model.with_rule([{"feature": "a", "at_least": 1}]).refit(X, y, weights)
    method_name = "predict_proba" if loss == "log" else "predict"
    assert_allclose(
        getattr(edited, method_name)(X), getattr(oracle, method_name)(design_matrix), atol=2e-3
    )
    assert edited.edits_ == ["added [a >= 1]", "refitted on 600 rows"]
    assert not model.edits_
    [added] = [term for term in edited.terms() if term["term"] == model.size_.terms]
    assert added["coverage"] == pytest.approx(np.average(X.a >= 1, weights=weights), abs=1e-5)
    mean = np.average(edited._compute_scores(X)[:, 0], weights=weights)
    assert edited.explain(X[:1]).base.item() == pytest.approx(mean, abs=1e-4)


@pytest.mark.filterwarnings("ignore:The monotone constraints leave")
@pytest.mark.parametrize("seed", range(8))
def test_constraints_hold_after_save_edit_and_export(seed, tmp_path):
    rng = np.random.default_rng(seed)
    (model, X, y) = make_non_monotonic_problem(seed, LOSSES[seed % 4])
    signs = pd.Series(rng.choice([-1, 1], 3), ["grade", "c", "a"])
    model.set_params(monotonic_cst=signs).fit(X, y).save(tmp_path / "m.json")
    model = load(tmp_path / "m.json").without_terms(0)
    for rule in (
        [{"feature": "a", "at_least": 1}],
        [{"feature": "a", "falls": [-2, -1]}, {"feature": "b", "below": 0}],
        [{"feature": "c", "rises": [0, 1]}],
        [{"feature": "grade", "in": ["high"]}],
    ):
        model = model.with_rule(rule)
    model = model.refit(*make_non_monotonic_problem(seed + 100, LOSSES[seed % 4])[1:])
    model.export(tmp_path / "m.py")
    exported = runpy.run_path(tmp_path / "m.py")["predict_scores"]
    for name, sign in signs.items():
        grid_frames = [
            X[:30].assign(**{name: value})
            for value in (GRADES if name == "grade" else np.r_[-3:3:25j])
        ]
        scores = np.array([model._compute_scores(rows) for rows in grid_frames])
        assert (sign * np.diff(scores, axis=0) >= -1e-12).all()
        assert_allclose([exported(rows.iloc[0].to_dict()) for rows in grid_frames], scores[:, 0])
    assert np.ptp(model._compute_scores(X)) > 0.1


def test_rule_violating_constraint_is_rejected_or_gets_zero_weight(run_cli):
    X = pd.DataFrame({"a": np.arange(400) % 20, "b": np.arange(400) % 7})
    X.assign(y=X.b + 0.5 + X.a / 5 - 9 * (X.a >= 18)).to_csv("rows.csv", index=False)
    run_cli("fit rows.csv --target y --monotone a=up --max-conditions 4 --effort quick -o m.json")
    assert load("m.json").effort == "quick"
    edit = ["edit", "m.json", "--refit", "rows.csv", "-o", "new.json", "--add"]
    assert "monotone in 'a'" in run_cli([*edit, "a >= 5 and a < 9"], exit_code=1).err
    assert "[a >= 18]" in run_cli([*edit, "a >= 18"]).err.partition("Warning")[2].splitlines()[0]
    assert not load("new.json").model_.terms[-1].weights.any()
    assert (
        "file of labelled rows"
        in run_cli("edit m.json --drop 0 --weight b -o new.json", exit_code=1).err
    )


def test_cli_refit_matches_python_api(run_cli):
    (model, X, y) = make_non_monotonic_problem(0, "log")
    (_, X_new, y_new) = make_non_monotonic_problem(1, "log")
    model.fit(X, y.rename("y")).save("m.json")
    X_new.assign(y=y_new).to_csv("rows.csv", index=False)
    assert "Warning" not in run_cli("edit m.json --drop 0 --refit rows.csv -o new.json").err
    expected = model.without_terms(0).refit(X_new, y_new).predict_proba(X)
    assert_allclose(load("new.json").predict_proba(X), expected, atol=1e-5)
