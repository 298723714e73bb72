"""`TerseSurvival`, on generated proportional hazards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

from terseboost import TerseSurvival, load
from terseboost._communicator import SINGLE_PROCESS
from terseboost._losses.hazard import estimate_cumulative_hazard


def make_cohort(row_count, seed=0):
    """Return X, y and the log hazard. The cumulative baseline hazard is (time / 10)²."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(40, 80, row_count), "smoker": rng.random(row_count) < 0.3})
    X["noise"] = rng.normal(size=row_count)
    log_hazard = (0.06 * (X.age - 60) + 1.2 * X.smoker).to_numpy()
    time = 10 * np.sqrt(rng.exponential(size=row_count) / np.exp(log_hazard))
    follow_up = rng.uniform(0, 20, row_count)
    y = pd.DataFrame({"time": np.minimum(time, follow_up), "event": time <= follow_up})
    return X, y, log_hazard


@pytest.fixture(scope="module")
def model():
    return TerseSurvival(max_conditions=10).fit(*make_cohort(3000)[:2])


def test_hazard_ratios_and_survival_are_recovered(model):
    X, y, log_hazard = make_cohort(2000, seed=1)
    assert np.abs(model.predict(X) - log_hazard + log_hazard.mean()).mean() < 0.08
    times = np.array([0, 3, 8, 12])
    expected = np.exp(-np.exp(log_hazard)[:, None] * (times / 10) ** 2)
    assert np.abs(model.predict_survival_function(X, times) - expected).mean() < 0.015
    assert 0.7 < model.score(X, y) < 0.78
    assert "hazard ratio" in str(model.summary())


def test_saved_model_predicts_and_refits(model, tmp_path):
    X, y, _ = make_cohort(3000)
    model.save(tmp_path / "m.json")
    loaded = load(tmp_path / "m.json")
    expected = model.predict_survival_function(X, [5])
    assert_array_equal(loaded.predict_survival_function(X, [5]), expected)
    assert_allclose(loaded.refit(X, y).predict_survival_function(X, [5]), expected, atol=0.01)
    slower = loaded.refit(X, y.assign(time=2 * y.time))
    assert_allclose(slower.predict_survival_function(X, [10]), expected, atol=0.01)


def test_tied_times_give_the_optimum_of_breslows_partial_likelihood():
    X, y, _ = make_cohort(2000)
    time = np.floor(y.time.to_numpy() / 3)  # seven distinct times, including 0
    event = y.event.to_numpy()
    flag = X.smoker.to_numpy()

    def compute_negative_log_likelihood(weight):
        at_risk = (time[event, None] <= time) @ np.exp(weight * flag)
        return (np.log(at_risk) - weight * flag[event]).sum()

    target = np.rec.fromarrays([event, time], names="died,months")
    scores = TerseSurvival().fit(X[["smoker"]], target).predict(X[["smoker"]])
    expected = minimize_scalar(compute_negative_log_likelihood).x
    assert np.ptp(scores) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_cumulative_hazard_matches_its_definition(seed):
    rng = np.random.default_rng(seed)
    time, event, weights = rng.integers(6, size=40), rng.random(40) < 0.5, rng.random(40)
    scores = rng.normal(size=40)
    times, actual = estimate_cumulative_hazard(event, time, weights, scores, SINGLE_PROCESS)
    steps = [
        weights[event & (time == step)].sum() / (weights * np.exp(scores))[time >= step].sum()
        for step in np.unique(time[event])
    ]
    assert_array_equal(times, np.unique(time[event]))
    assert_allclose(actual, np.cumsum(steps))


def test_constraints_budgets_and_validation_rows_apply():
    X, y, _ = make_cohort(1200)
    model = TerseSurvival(monotonic_cst={"age": -1}, max_effects=2, effort="quick")
    model.fit(X[:900], y[:900], X_val=X[900:], y_val=y[900:])
    assert (model.predict(X.assign(age=75)) <= model.predict(X.assign(age=45))).all()
    assert model.get_effects()[0].features == ("smoker",)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda y: y.assign(event=False), "no events"),
        (lambda y: y.assign(time=-y.time), "must not be negative"),
        (lambda y: y.assign(event=2), "must be 1 or True"),
        (lambda y: y.time, "event"),
    ],
)
def test_invalid_target_raises(change, message):
    X, y, _ = make_cohort(50)
    with pytest.raises(ValueError, match=message):
        TerseSurvival().fit(X, change(y))


def test_negative_prediction_time_raises(model):
    with pytest.raises(ValueError, match="times must be"):
        model.predict_survival_function(make_cohort(5)[0], [-1])
