"""The command line's exposure, losses, budgets and constraints."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance

from terseboost import SparseBoostRegressor, load

LINEAR_OPTIONS = "--method sparse --set alpha=0.001 -o m.json"


@pytest.fixture
def policies(tmp_path):
    rng = np.random.default_rng(0)
    row_count = 600
    frame = pd.DataFrame(
        {"age": rng.integers(18, 80, row_count), "area": rng.choice(["A", "B"], row_count)}
    )
    frame["years"] = rng.integers(0, 9, row_count) / 8
    rate = np.exp(2 - frame.age / 15 + (frame.area == "B"))
    frame["claims"] = rng.poisson(rate * frame.years).clip(max=9)
    frame.to_csv(tmp_path / "policies.csv", index=False)
    return frame


@pytest.mark.parametrize("loss, power", [("", 1), ("--set loss=tweedie --set power=1.2", 1.2)])
def test_exposure_makes_the_target_a_weighted_rate(run_cli, policies, loss, power):
    options = f"--target claims --exposure years {LINEAR_OPTIONS} {loss}"
    command = f"fit policies.csv {options} --test policies.csv"
    result = json.loads(run_cli(f"{command} --json").out)
    insured = policies.query("years > 0")
    X = insured[["age", "area"]]
    rate = insured.claims / insured.years
    years = insured.years
    model = SparseBoostRegressor(alpha=0.001, loss="tweedie" if loss else "poisson", power=1.2)
    y_pred = model.fit(X, rate, years).predict(X)
    X.to_csv("new.csv", index=False)
    run_cli("predict m.json new.csv -o rates.csv")
    assert_allclose(pd.read_csv("rates.csv").prediction, y_pred, rtol=1e-6)
    actual = json.loads(run_cli("evaluate m.json policies.csv --json").out)
    assert actual == result["test"]
    for name, metric in (
        ("deviance", mean_tweedie_deviance),
        ("deviance_explained", d2_tweedie_score),
    ):
        assert actual[name] == pytest.approx(metric(rate, y_pred, sample_weight=years, power=power))
    assert "claims per unit of years" in run_cli("show m.json").out


@pytest.mark.parametrize(
    "options, message",
    [
        ("--target claims --exposure years --weight age", "Remove --weight"),
        ("--target age --exposure years", "whose exposure is 0"),
        ("--target area --exposure years", "does not hold numbers"),
        ("--target claims --exposure years --task classification", "makes the target a rate"),
        ("--target claims --monotone age=sideways", "COL=up or COL=down"),
        ("--target claims --monotone age=up --monotone age=down", "both up and down"),
        ("--target claims --max-conditions 5", "does not support --max-conditions"),
    ],
)
def test_invalid_options_are_rejected(run_cli, policies, options, message):
    assert message in run_cli(f"fit policies.csv {options} {LINEAR_OPTIONS}", exit_code=1).err


def test_negative_predictions_suggest_log_link_loss(run_cli, policies):
    command = f"fit policies.csv --target claims {LINEAR_OPTIONS}"
    assert "--set loss=poisson" in run_cli(f"{command} --task regression").err
    assert "never negative" not in run_cli(f"{command} --set loss=poisson").err
    assert load("m.json").predict(policies).min() > 0
    policies.assign(claims=policies.claims - 1).to_csv("policies.csv", index=False)
    assert "never negative" not in run_cli(f"{command} --task regression").err


@pytest.mark.parametrize(
    "options, metric",
    [
        ("--target amount", "rmse"),
        ("--target large", "log_loss"),
        ("--target count --exposure years", "deviance"),
        ("--target amount --set loss=gamma", "deviance"),
        ("--target amount --set loss=quantile --set quantile=0.1,0.9", "pinball_loss"),
    ],
)
def test_validation_loss_uses_units_of_evaluate(run_cli, options, metric):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(6000), "years": rng.uniform(0.5, 1, 6000)})
    rows["amount"] = rng.gamma(4, 500 * np.exp(2 * rows.x))
    rows["count"] = rng.poisson(4 * np.exp(2 * rows.x) * rows.years)
    rows["large"] = rows.amount > 5000
    rows = rows[["x", *(name for name in rows if name in options.split())]]
    rows[:3000].to_csv("train.csv", index=False)
    rows[3000:].to_csv("test.csv", index=False)
    command = f"fit train.csv {options} --max-conditions 30 --test test.csv -o m.json --json"
    actual = json.loads(run_cli(command).out)
    validation = actual["validation"]
    test = actual["test"]
    assert validation["loss"] == pytest.approx(test[metric], rel=0.1)
    assert validation["constant"] == pytest.approx(test["baseline"][metric], rel=0.1)
    assert [point["max_conditions"] for point in validation["by_size"]] == [10, 30]
