"""Files for prediction are read in the notation of the model's training file."""

import json
import runpy
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from terseboost import load
from terseboost._io import delimited

FIT_OPTIONS = "--method sparse --task regression --set alpha=1e-9 --set tol=1e-12 -o m.json"


@pytest.fixture
def fit_column(run_cli):
    """A function that fits y to one column, so that predictions reveal the parsed values."""

    def fit_column(cells, y, options="", separator=";"):
        """A function that fits y to one column, so that predictions reveal the parsed values."""
        pd.DataFrame({"a": cells, "y": y}).to_csv("t.csv", sep=separator, index=False)
        run_cli(f"fit t.csv --target y {FIT_OPTIONS} {options}")

    return fit_column


@pytest.fixture
def predict_file(run_cli):
    def predict_file(text, options="", name="new.csv", exit_code=0):
        if text is not None:
            Path(name).write_text(text, encoding="utf-8")
        captured = run_cli(f"predict m.json {name} {options}", exit_code)
        return captured.err if exit_code else [round(float(y), 1) for y in captured.out.split()[1:]]

    return predict_file


def test_saved_decimal_mark_is_applied(fit_column, predict_file):
    fit_column(["1.000,5", "2.000,5", "30,5"], ["1000,5", "2000,5", "30,5"])
    assert predict_file("a;b\n3.500;1\n") == predict_file("a\n3.500\n") == [3500]
    assert predict_file("a\n3,500\n") == predict_file("a,b\n3.5,1\n") == [3.5]
    assert predict_file("a\n3.500\n", "--decimal .") == [3.5]
    for ambiguous_text in "a;b\n3.500;0.5\n", "a\n3.500\n0.5\n":
        assert "at line 2 of new.csv ('3.500')" in predict_file(ambiguous_text, exit_code=1)
    assert (
        predict_file("a,b\n" + "3.500,0.5\n" * 30) == [3.5] * 30
    )  # enough values to override the saved mark


def test_saved_date_format_is_applied(fit_column, predict_file, monkeypatch):
    days = pd.date_range("2024-01-01", periods=60)
    fit_column(days.strftime("%d/%m/%Y"), range(100, 160))
    assert predict_file("a\n01/02/2024\n") == predict_file("a\n2024-02-01\n") == [131]
    assert "--date-format" in predict_file("a\n01/02/2024\n01/13/2024\n", exit_code=1)
    assert predict_file("a\n01/02/2024\n", "--date-format %m/%d/%Y") == [101]
    fit_column(days, range(100, 160))
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 200)
    assert predict_file("a\n01/13/2024\n" + "01/02/2024\n" * 100) == [112, *[101] * 100]


def test_saved_units_missing_markers_and_separator_are_applied(fit_column, predict_file):
    cells = ["1 km", "2 km", "3 km", "unknown", "-999"]
    fit_column(cells, [1, 2, 3, 2, 2], "--missing unknown --missing -999 --separator :", ":")
    assert predict_file("a:b\n7 km:1\n8:1\nunknown:1\n-999.0:1\n") == [7, 8, 2, 2]
    assert "another unit than km, at line 2" in predict_file("a\n7 mi\n", exit_code=1)


def test_headerless_file_is_matched_by_position(run_cli, predict_file):
    Path("t.csv").write_text("".join(f"{a + 10 * b},{a},{b}\n" for a in (1, 5, 9) for b in (2, 7)))
    assert "--no-header" in run_cli(f"fit t.csv --target y {FIT_OPTIONS}", exit_code=1).err
    run_cli([*f"fit t.csv --no-header {FIT_OPTIONS}".split(), "--target", "column 1"])
    assert (
        predict_file("0,3,4\n")
        == predict_file("3,4\n")
        == predict_file("column 3,column 2\n4,3\n")
        == [43]
    )
    assert "4 columns and no header" in predict_file("1,2,3,4\n", exit_code=1)


def test_saved_svmlight_index_base_is_applied(run_cli, predict_file):
    Path("t.svm").write_text("1 0:1\n2 0:2\n10 1:1\n20 1:2\n")
    run_cli(f"fit t.svm --zero-based {FIT_OPTIONS}")
    assert predict_file("0 1:3\n", name="new.svm") == [30]
    assert predict_file("0 1:3\n", "--one-based", "new.svm") == [3]


def test_merged_spellings_match_in_cli_api_and_exports(run_cli, fit_column, predict_file):
    cells = ["Gold", "Gold", "gold", "GOLD ", "Iron", " Iron", "Tin"]
    y = [9, 9, 9, 9, 5, 5, 1]
    fit_column(cells, y)
    assert predict_file(None, name="t.csv") == y
    assert load("m.json").predict(pd.DataFrame({"a": cells})).round(1).tolist() == y
    run_cli("export m.json -o m.py")
    assert [round(runpy.run_path("m.py")["predict"]([cell]), 1) for cell in cells] == y
    database = sqlite3.connect(":memory:")
    pd.DataFrame({"a": cells}).to_sql("data", database)
    actual = pd.read_sql(run_cli("export m.json --to sql").out, database)
    database.close()
    assert actual.prediction.round(1).tolist() == y


@pytest.mark.parametrize(
    "cells",
    [
        pa.array(["NA", "EU", "?", None]).dictionary_encode(),
        pa.array(["NA", "EU", "AS", None]),
        pa.array([b"NA", b"EU", b"AS", None]),
        pa.array([b"\xff", b"\xfe", b"AS", None]),
        pa.array([10**18, 10**18 + 1, 10**18 + 2, None]),
        pa.array(pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03", None])),
    ],
    ids=lambda cells: str(cells.type),
)
def test_typed_categories_match_in_fit_and_predict(run_cli, predict_file, cells):
    table = pa.concat_tables([pa.table({"a": cells, "y": [1, 20, 300, 4000]})] * 3)
    pq.write_table(table, "t.parquet")
    run_cli(f"fit t.parquet --target y --categorical a {FIT_OPTIONS}")
    expected = table["y"].to_pylist()
    assert predict_file(None, name="t.parquet") == expected
    np.testing.assert_allclose(load("m.json").predict(table), expected, atol=0.05)


def test_prediction_input_drops_only_non_data_rows(run_cli, fit_column, predict_file):
    fit_column(["Total", "Shell", "BP"] * 3, [1, 2, 3] * 3)
    rows = "".join(f"{'BP' if i else 'Shell'},{i + 1}\n" for i in range(6))
    assert predict_file(f"a,b\n{rows}Total,21\n") == [2, 3, 3, 3, 3, 3, 1]
    assert predict_file(f"a,b\n,kg\n{rows}Sum,21\n") == [2, 3, 3, 3, 3, 3]
    Path("new.csv").write_text("a,w,y\nBP,1,\nBP,1,3\nShell,3,6\nShell,,NA\n")
    captured = run_cli("evaluate m.json new.csv --weight w --json")
    assert json.loads(captured.out)["mae"] == pytest.approx(3, abs=0.01)
    assert "2 rows without a target, first at line 2" in captured.err
