"""Command-line options for the positive class, held-out rows, evidence, drift and output names."""

import json
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import expit

import terseboost
from terseboost._cli.holdout import split_test_rows
from terseboost._cli.model_options import _build_parameters
from terseboost._io.files import open_data
from terseboost._io.options import ReadOptions
from terseboost._io.training_input import ColumnRoles, read_training

FIT = "fit t.csv --target status --method sparse --set alpha=0.01 -o m.json"


@pytest.fixture
def frame(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"tenure": rng.uniform(0, 70, 400), "plan": rng.choice(["a", "b"], 400)})
    probabilities = expit(1 - frame.tenure / 15 + (frame.plan == "a"))
    frame["status"] = np.where(rng.random(400) < probabilities, "Churned", "Stayed")
    frame.to_csv(tmp_path / "t.csv", index=False)
    return frame


def test_positive_class_and_threshold_are_saved_and_named(run_cli, frame):
    assert "Positive class: 'Stayed' (--positive overrides)" in run_cli(FIT).err
    message = "Positive class: 'Churned', predicted at probabilities of at least 0.3"
    assert message in run_cli(f"{FIT} --positive Churned --threshold 0.3").err
    run_cli("edit m.json --threshold 0.1 -o edited.json")
    for path, threshold in ("m.json", 0.3), ("edited.json", 0.1):
        estimator = terseboost.load(path)
        is_flagged = estimator.predict_proba(frame)[:, 0] >= threshold
        assert ((estimator.predict(frame) == "Churned") == is_flagged).all()
    metrics = json.loads(run_cli("evaluate m.json t.csv --json").out)
    reversed_metrics = json.loads(run_cli("evaluate m.json t.csv --json --positive Stayed").out)
    assert (metrics["positive_class"], reversed_metrics["positive_class"]) == ("Churned", "Stayed")
    assert metrics["error"] == reversed_metrics["error"]
    assert "--positive Left is not a class" in run_cli(f"{FIT} --positive Left", 1).err


def test_test_fraction_holds_out_rows(run_cli, frame):
    result = json.loads(run_cli(f"{FIT} --test 0.25 --json").out)
    assert (result["rows"], result["test"]["rows"]) == (300, 100)
    assert "neither a file nor a fraction" in run_cli(f"{FIT} --test 20", 1).err


def test_validation_file_has_the_exposure_and_evaluate_has_segments(run_cli, frame):
    rng = np.random.default_rng(0)
    rows = frame[["tenure", "plan"]].assign(years=rng.uniform(0.05, 1, len(frame)))
    rows["claims"] = rng.poisson(rows.years * np.exp(rows.tenure / 40))
    rows[:300].to_csv("train.csv", index=False)
    rows[300:].to_csv("v.csv", index=False)
    options = "--exposure years --ignore plan --method sparse --validation v.csv"
    run_cli(f"fit train.csv --target claims {options} -o m.json")
    metrics = json.loads(run_cli("evaluate m.json v.csv --by plan --json").out)
    validation_loss = terseboost.load("m.json").validation_curve_["loss"].min()
    assert 2 * validation_loss == pytest.approx(metrics["deviance"], rel=1e-2)
    actual = {record["segment"]: record["actual_total"] for record in metrics["segments"]}
    assert actual == pytest.approx(rows[300:].groupby("plan").claims.sum().to_dict())


def test_refit_remembers_the_weights_and_missing_numbers_are_saved(run_cli, frame):
    rows = frame.assign(w=np.where(frame.status == "Stayed", 9.5, 1))
    rows.loc[::10, "tenure"] = -999
    rows.to_csv("w.csv", index=False)
    run_cli("fit w.csv --target status --weight w --missing -999 --effort quick -o m.json")
    run_cli("edit m.json --refit w.csv -o refit.json")
    before = terseboost.load("m.json").predict_proba(rows)
    after = terseboost.load("refit.json").predict_proba(rows.replace(-999, np.nan))
    assert np.abs(after - before).max() < 0.05


def split_file(frame, path, roles):
    frame.to_csv(path, index=False)
    data = read_training(open_data(path, ReadOptions()), roles)
    return split_test_rows(terseboost.SparseBoostClassifier(alpha=0.1), data, 0.25)


def test_held_out_rows_share_no_duplicate_with_the_training_rows(frame, tmp_path):
    doubled = pd.concat([frame, frame])
    train, test = split_file(doubled, tmp_path / "t.csv", ColumnRoles(targets=["status"]))
    assert len(test.X) == 200
    assert set(train.X["tenure"].to_pylist()).isdisjoint(test.X["tenure"].to_pylist())


def test_held_out_fraction_of_a_count_table_divides_the_counts(tmp_path):
    counts = pd.DataFrame({"x": [*"aabb"], "y": [0, 1, 0, 1], "n": [900, 100, 600, 400]})
    train, test = split_file(counts, tmp_path / "t.csv", ColumnRoles(targets=["y"], weight=["n"]))
    assert (train.weights + test.weights).tolist() == [900, 100, 600, 400]
    assert test.weights.sum() == 500


def test_options_become_parameters():
    actual = _build_parameters(
        max_effects=12,
        interactions=["age, bmi", "smoker"],
        derived_features="none",
        special_values=["late=96,98", "late=-1"],
        bin_edges=["a=b=1.5"],
        offset="tariff",
    )
    assert actual == {
        "max_effects": 12,
        "interaction_cst": [["age", "bmi"], ["smoker"]],
        "derived_features": None,
        "special_values": {"late": [96, 98, -1]},
        "bin_edges": {"a=b": [1.5]},
        "offset_feature": "tariff",
    }
    with pytest.raises(ValueError, match="--bin-edges age needs numbers"):
        _build_parameters(bin_edges=["age=young"])


def test_show_and_export_take_evidence_from_a_file(run_cli, frame):
    run_cli(f"{FIT} --positive Churned")
    assert "observed" in run_cli("show m.json t.csv").out
    effects = json.loads(run_cli("show m.json t.csv --json").out)["effects"]
    [records] = [effect["records"] for effect in effects if effect["features"] == ["plan"]]
    expected = (frame.status == "Churned").groupby(frame.plan).mean()
    actual = [record["observed"] for record in records if record["row_count"]]
    assert sorted(actual) == pytest.approx(sorted(expected))
    run_cli("export m.json t.csv -o tables.xlsx")
    assert {"1 tenure", "2 plan"} <= set(openpyxl.load_workbook("tables.xlsx").sheetnames)
    assert "no effect on an xlsx" in run_cli("export m.json -o t.xlsx --dialect mysql", 1).err


def test_survival_model_remembers_its_columns(run_cli, frame):
    times = np.random.default_rng(0).exponential(np.where(frame.plan == "a", 1, 4))
    rows = frame[["plan"]].assign(died=times < 5, years=times.clip(max=5))
    rows.to_csv("s.csv", index=False)
    run_cli("fit s.csv --target died --time years --effort quick --test 0.2 -o m.json")
    estimator = terseboost.load("m.json")
    expected = estimator.score(rows, pd.DataFrame({"event": rows.died, "time": rows.years}))
    assert json.loads(run_cli("evaluate m.json s.csv --json").out)["concordance"] == expected > 0.6
    first_row = json.loads(run_cli("predict m.json s.csv --times 2 --json").out.splitlines()[0])
    expected = estimator.predict_survival_function(rows, [2])[0, 0]
    assert first_row["survival_2"] == pytest.approx(expected)


def test_drift_sets_the_exit_code(run_cli, frame):
    run_cli(FIT)
    frame.assign(tenure=frame.tenure * 100).to_csv("shifted.csv", index=False)
    assert "did not drift" in run_cli("drift m.json t.csv").out
    result = json.loads(run_cli("drift m.json shifted.csv --json", 3).out)
    assert result["records"] == terseboost.load("m.json").check_drift(pd.read_csv("shifted.csv"))
    run_cli("drift m.json shifted.csv --reference shifted.csv")


def test_report_suffix_of_another_format_is_rejected(run_cli, frame, tmp_path):
    run_cli(FIT)
    assert "names another format" in run_cli("report m.json -o out.pdf", 1).err
    with pytest.raises(ValueError, match=r"Use the suffix \.html"):
        terseboost.load("m.json").report("out.docx")
    assert not list(tmp_path.glob("out.*"))


def test_model_file_accepts_any_suffix(run_cli, frame):
    run_cli(f"{FIT} -o model.pkl")
    run_cli("edit model.pkl --threshold 0.3 -o edited.joblib")
    assert terseboost.load("edited.joblib").model_.outputs.threshold == 0.3


def test_interrupt_during_imports_exits_quietly():
    script = """
import runpy, sys
class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == "click":
            raise KeyboardInterrupt
sys.meta_path.insert(0, InterruptingFinder())
runpy.run_module("terseboost", run_name="__main__")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (130, b"")
