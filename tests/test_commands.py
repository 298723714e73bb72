"""The command line: other file formats, task inference, streaming, resuming and export."""

import io
import json
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss, roc_auc_score

from terseboost import SparseBoostClassifier, load
from terseboost._estimators.session import Session
from terseboost._io import delimited


def read_predictions(run_cli, arguments):
    return pd.read_csv(io.StringIO(run_cli(f"predict {arguments}").out))


def write_xlsx(frame, path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet()
    for row in (
        ["A title"],
        [],
        list(frame),
        *frame.astype(object).where(frame.notna(), None).to_numpy(),
    ):
        sheet.append(list(row))
    workbook.save(path)


def write_arff(frame, path):
    kinds = [
        "numeric",
        "numeric",
        "{007,7,12}",
        "{Koln,Oslo,Rome}",
        'date "yyyy-MM-dd"',
        "numeric",
        "{no,yes}",
    ]
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(frame, kinds, strict=True))
    rows = frame.astype({"worker": int}).to_csv(index=False, header=False, na_rep="?")
    path.write_text(f"% a comment\n@relation sales\n{header}\n@DATA\n{rows}")


WRITERS = {
    "t.parquet": lambda frame, path: frame.astype({"code": "category"}).to_parquet(path),
    "t.xlsx": write_xlsx,
    "t.arff": write_arff,
    "t.tsv.bz2": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_match_csv(run_cli, clean_frame, tmp_path, name):
    clean_frame = clean_frame.replace({"Köln": "Koln", "Oslo, N": "Oslo"})
    clean_frame.to_csv("t.csv", index=False)
    WRITERS[name](clean_frame, tmp_path / name)
    run_cli("fit t.csv --target label --effort quick -o csv.json")
    run_cli(f"fit {name} --target label --effort quick -o other.json")
    expected = run_cli("predict csv.json t.csv --probabilities").out
    assert run_cli(f"predict csv.json {name} --probabilities").out == expected
    assert run_cli(f"predict other.json {name} --probabilities").out == expected
    (tmp_path / name).write_bytes(b"PK not what it claims")
    assert "Cannot read" in run_cli(f"predict csv.json {name}", exit_code=1).err


@pytest.mark.parametrize("multilabel", [False, True])
def test_svmlight_matches_python_estimator(run_cli, numeric_data, multilabel):
    features, labels = numeric_data
    X = features * (features > -1.5)
    y = (features[:, :2] > 0) * 1 if multilabel else labels
    dump_svmlight_file(X, y, "t.svm", zero_based=False, multilabel=multilabel)
    dump_svmlight_file(X[:, :4], y, "narrow.svm", zero_based=True, multilabel=multilabel)
    result = json.loads(
        run_cli("fit t.svm --method sparse --set alpha=0.01 --test t.svm -o m.json --json").out
    )
    model = SparseBoostClassifier(alpha=0.01).fit(X, y)
    assert result["test"]["error"] == pytest.approx((model.predict(X) != y).mean())
    assert "--zero-based" in run_cli("predict m.json narrow.svm", exit_code=1).err
    actual = read_predictions(run_cli, "m.json narrow.svm --zero-based").to_numpy().squeeze()
    np.testing.assert_array_equal(actual, model.predict(X * [1, 1, 1, 1, 0]))


@pytest.mark.parametrize(
    "options, task, columns",
    [
        ("--target label", "binary", ["prediction"]),
        ("--target stars", "multiclass", ["prediction"]),
        ("--target stars --task regression", "regression", ["prediction"]),
        ("--target price --target stars", "regression", ["prediction_price", "prediction_stars"]),
        ("--target worker --target rome", "multilabel", ["prediction_worker", "prediction_rome"]),
    ],
)
@pytest.mark.parametrize("method", ["terse", "sparse"])
def test_task_is_inferred_from_targets(run_cli, clean_frame, method, options, task, columns):
    clean_frame.assign(stars=clean_frame.id % 5 + 1, rome=clean_frame.town == "Rome").to_csv(
        "t.csv", index=False
    )
    result = json.loads(
        run_cli(f"fit t.csv {options} --method {method} -o m.json --test t.csv --json").out
    )
    assert result["task"] == task
    assert json.loads(run_cli("evaluate m.json t.csv --json").out) == result["test"]
    assert list(read_predictions(run_cli, "m.json t.csv")) == columns


def test_metrics_agree_with_scikit_learn(run_cli, clean_frame):
    run_cli("fit clean.csv --target label -o m.json --set max_terms=3")
    actual = json.loads(run_cli("evaluate m.json clean.csv --json").out)
    probabilities = load("m.json").predict_proba(clean_frame)
    assert actual["log_loss"] == pytest.approx(log_loss(clean_frame.label, probabilities))
    assert actual["auc"] == pytest.approx(roc_auc_score(clean_frame.label, probabilities[:, 1]))


def test_streaming_preserves_row_order(run_cli, clean_frame, monkeypatch):
    run_cli("fit clean.csv --target label -o m.json")
    pd.concat([clean_frame] * 20).to_csv("long.csv", index=False)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4000)
    lines = run_cli("predict m.json long.csv --keep id --json").out.splitlines()
    pairs = zip(clean_frame.id, load("m.json").predict(clean_frame), strict=True)
    expected = [{"id": str(row_id), "prediction": label} for row_id, label in pairs]
    assert list(map(json.loads, lines)) == expected * 20


@pytest.mark.parametrize("method", ["terse", "adaboost", "sparse"])
@pytest.mark.parametrize("interruption", ["time limit", "Ctrl-C", "crash"])
def test_resumed_fit_matches_uninterrupted_fit(
    run_cli, clean_frame, method, interruption, monkeypatch, tmp_path
):
    command = f"fit clean.csv --target label --method {method}"
    run_cli(f"{command} -o uninterrupted.json")
    (tmp_path / "m.json").write_text("old")
    report = Session.report
    steps = iter(range(3))

    def report_or_interrupt(*arguments):
        if next(steps, None) is None:
            raise KeyboardInterrupt if interruption == "Ctrl-C" else MemoryError
        report(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Session, "report", report_or_interrupt)
        if interruption == "time limit":
            result = json.loads(
                run_cli(f"{command} -o m.unfinished.json --time-limit 0 --json").out
            )
            assert not result["finished"]
        elif interruption == "Ctrl-C":
            assert (
                "--resume m.unfinished.json" in run_cli(f"{command} -o m.json", exit_code=130).err
            )
        else:
            run_cli(
                f"{command} -o m.json --checkpoint m.unfinished.json --checkpoint-every 0",
                exit_code=1,
            )
    assert (tmp_path / "m.json").read_text() == "old"
    run_cli(f"{command} -o m.json --resume m.unfinished.json")
    np.testing.assert_allclose(
        load("m.json").predict_proba(clean_frame),
        load("uninterrupted.json").predict_proba(clean_frame),
    )


def test_show_and_export(run_cli, clean_frame, tmp_path):
    clean_frame.rename(columns={"town": "to\x1b[31mwn"}).to_csv("t.csv", index=False)
    run_cli("fit t.csv --target label -o m.json")
    summary = run_cli("show m.json --top 0").out
    assert r"to\x1b[31mwn" in summary
    assert "\x1b" not in summary
    assert json.loads(run_cli("show m.json --json").out)["terms"] == load("m.json").terms()
    load("m.json").export("m.sql", table="sales")
    assert run_cli("export m.json --to sql --table sales").out == (tmp_path / "m.sql").read_text()
    run_cli("export m.json -o m.c")
    assert "predict_scores" in (tmp_path / "m.c").read_text()
    run_cli("export m.json --to java", exit_code=2)


def test_app_import_does_not_import_numpy():
    script = "import sys, terseboost._cli.app; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
