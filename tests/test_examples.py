"""Runs the code blocks of the worked examples in docs/examples."""

import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
from numpy.testing import assert_allclose

from terseboost import load

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


def run_example(page, run_cli):
    """Run the code blocks of `page` in order, and return their Python variables and `stderr`."""
    variables = {"stderr": ""}
    text = (EXAMPLES / page).read_text(encoding="utf-8")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "python":
            exec(code, variables)
            continue
        for line in code.replace("\\\n", "").splitlines():
            variables["stderr"] += run_cli(shlex.split(line)[1:]).err
    return variables


def test_scorecard_example(run_cli):
    variables = run_example("scorecard.md", run_cli)
    assert re.search(r"^late_payments .* special values 98$", variables["stderr"], re.M)
    scored = variables["scored"]
    model = load("final.json")
    holdout = pd.read_csv("holdout.csv")
    assert len(model.edits_) == 3
    assert model.evaluate(holdout, holdout.status)["auc"] > 0.72
    assert scored.points.tolist() == model.scorecard().points(holdout).tolist()
    first_reasons = [name or "" for name in model.reasons(holdout).features[:, 0]]
    assert scored.reason_1.fillna("").tolist() == first_reasons

    is_declined = pd.read_csv("decisions.csv").prediction == "bad"
    assert is_declined.tolist() == (model.predict_proba(holdout)[:, 0] >= 0.2).tolist()

    card = pd.read_csv("card.csv")
    card = card[~card.range.str.contains("missing")]
    assert card[card.feature == "utilisation"].points.is_monotonic_decreasing
    income = card[card.feature == "income"]
    assert income.points.is_monotonic_increasing
    assert set(income.at_least.dropna()) <= {20_000, 30_000, 45_000, 70_000}
    late_payments = card[card.feature == "late_payments"]
    is_code = late_payments.range.str.contains("98 (code)", regex=False)
    assert late_payments[~is_code].points.is_monotonic_decreasing
    assert late_payments[is_code].points.item() > late_payments.points.min()


def test_claim_rates_example(run_cli):
    variables = run_example("claim-rates.md", run_cli)
    assert re.search(r"^log_tariff .* offset$", variables["stderr"], re.M)
    model = variables["model"]
    holdout = variables["holdout"]
    assert_allclose(pd.read_csv("rates.csv").prediction, model.predict(holdout), rtol=1e-6)

    true_rate = variables["rate"][19_000:].to_numpy()
    model_error = np.abs(np.log(model.predict(holdout) / true_rate)).mean()
    tariff_error = np.abs(holdout.log_tariff - np.log(true_rate)).mean()
    assert model_error < 0.5 * tariff_error
    assert {effect.features for effect in model.get_effects()[:2]} == {("area",), ("driver_age",)}

    segments = pd.DataFrame(variables["metrics"]["segments"])
    assert_allclose(segments.actual_total, holdout.groupby("area").claims.sum())
    assert_allclose(segments.expected_total, segments.actual_total, rtol=0.2)
    sheet_names = " ".join(openpyxl.load_workbook("tariff.xlsx").sheetnames)
    assert all(name in sheet_names for name in ["Rule", "Base", "area", "driver_age"])


def test_clinical_score_example(run_cli):
    variables = run_example("clinical-score.md", run_cli)
    model = variables["model"]
    holdout = variables["holdout"]
    selected = {name for effect in model.get_effects() for name in effect.features}
    assert selected == {"age", "systolic_bp", "smoker", "diabetes"}
    assert model.score(holdout, holdout[["event", "time"]]) > 0.68

    survival = pd.read_csv("survival.csv")[["survival_5", "survival_10"]]
    assert_allclose(survival, model.predict_survival_function(holdout, times=[5, 10]), rtol=1e-6)
    true_risk = 1 - np.exp(-np.outer(np.exp(variables["log_hazard"][2500:]), [5, 10]))
    risk = variables["card"].risk(holdout)
    assert np.abs(risk - true_risk).mean() < 0.05
    assert np.abs(risk - (1 - survival.to_numpy())).mean() < 0.03  # the rounding error
