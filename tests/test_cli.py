"""The `demo`, `fit` and `predict` commands on CSV files."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from terseboost import AdaBoostMHClassifier, load
from terseboost._io.numerals import parse_numerals

FIT_OPTIONS = "--target label --method adaboost --set n_estimators=30"


def test_demo(run_cli):
    output = run_cli("demo").out
    assert "A model of progression" in output
    assert "body mass index: " in output
    assert len(output.partition("Test rows")[0].splitlines()) <= 36
    assert float(output.split("Test R²: ")[1].split()[0]) > 0.25


def test_fit_and_predict_equal_the_python_estimator(run_cli, clean_frame):
    captured = run_cli(f"fit clean.csv {FIT_OPTIONS} -o m.json --test clean.csv")
    assert "row ID" in captured.err
    X = clean_frame.drop(columns=["id", "label"])
    model = AdaBoostMHClassifier(n_estimators=30).fit(X, clean_frame.label)
    assert f"error: {1 - model.score(X, clean_frame.label):.2%}" in captured.out
    actual = pd.read_csv(
        io.StringIO(run_cli("predict m.json clean.csv --probabilities --keep id").out)
    )
    assert list(actual) == ["id", "prediction", "probability_no", "probability_yes"]
    assert actual.prediction.tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(actual.iloc[:, 2:], model.predict_proba(X), atol=1e-8)


def to_csv_text(frame, **options):
    return frame.to_csv(index=False, **options)


def format_prices(frame, marks):
    """Format prices with `marks`: the thousands separator, then the decimal mark."""
    translation = str.maketrans(",.", marks)
    prices = [
        "" if np.isnan(price) else f"{price:,.2f}".translate(translation) for price in frame.price
    ]
    return frame.assign(price=prices)


CSV_VARIANTS = {
    "semicolons and decimal commas": lambda frame: to_csv_text(frame, sep=";", decimal=","),
    "tabs": lambda frame: to_csv_text(frame, sep="\t"),
    "Windows": lambda frame: "\ufeff" + to_csv_text(frame, lineterminator="\r\n"),
    "title": lambda frame: "Sales, 2021\n\n" + to_csv_text(frame),
    "spreadsheet title": lambda frame: "Sales,,,,,,\n,,,,,,\n" + to_csv_text(frame),
    "empty rows": lambda frame: to_csv_text(frame).replace("\n510,", "\n\n  \n510,") + "\n\n",
    "NA": lambda frame: to_csv_text(frame, na_rep="NA"),
    "question marks": lambda frame: to_csv_text(frame, na_rep="?"),
    "padding": lambda frame: to_csv_text(frame, sep="|").replace("|", " | "),
    "all quoted": lambda frame: to_csv_text(frame, quoting=csv.QUOTE_ALL),
    "trailing separator": lambda frame: to_csv_text(frame).replace("\n", ",\n"),
    "day first": lambda frame: to_csv_text(frame, date_format="%d/%m/%Y"),
    "month first": lambda frame: to_csv_text(frame, date_format="%m/%d/%y"),
    "month names": lambda frame: to_csv_text(frame, date_format="%d %b %Y"),
    "thousands": lambda frame: to_csv_text(format_prices(frame, ",.")),
    "European thousands": lambda frame: to_csv_text(format_prices(frame, ".,"), sep=";"),
    "upper-case category": lambda frame: to_csv_text(frame).replace("Rome", "ROME", 1),
    "decomposed accents": lambda frame: to_csv_text(frame).replace("ö", "o\u0308", 2),
    "currency": lambda frame: to_csv_text(
        frame.assign(price=frame.price.map("$ {}".format, na_action="ignore"))
    ),
    "upper case": lambda frame: to_csv_text(frame.rename(columns=str.upper)).replace(
        "True", "TRUE"
    ),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_identical_predictions(run_cli, clean_frame, tmp_path, variant):
    (tmp_path / "other.csv.gz").write_bytes(
        gzip.compress(CSV_VARIANTS[variant](clean_frame).encode())
    )
    run_cli(f"fit clean.csv {FIT_OPTIONS} -o clean.json")
    run_cli(f"fit other.csv.gz {FIT_OPTIONS} -o other.json")
    expected = run_cli("predict clean.json clean.csv --probabilities").out
    assert run_cli("predict clean.json other.csv.gz --probabilities").out == expected
    assert run_cli("predict other.json clean.csv --probabilities").out == expected


def test_accounting_number_formats_are_parsed():
    strings = pa.array(["(1,200.50)", "3.5-", "12%", "−4", "１２", "1 000", "x"])
    expected = [-1200.5, -3.5, 0.12, -4, 12, 1000, None]
    assert parse_numerals(strings).to_floats(".").to_pylist() == expected


def test_predict_uses_column_types_from_schema(run_cli, clean_frame):
    run_cli(f"fit clean.csv {FIT_OPTIONS} -o m.json")
    sevens = clean_frame[clean_frame.code == "7"]
    sevens.assign(town=sevens.town.str.upper()).to_csv("sevens.csv", index=False)
    actual = run_cli("predict m.json sevens.csv").out.split()[1:]
    assert actual == load("m.json").predict(sevens).tolist()


@pytest.mark.parametrize(
    "make_invalid_csv, message",
    [
        (
            lambda frame: to_csv_text(frame.assign(price=["oops", *frame.price[1:]])).encode(),
            "'price' has 1 value that cannot be read as a number",
        ),
        (
            lambda frame: to_csv_text(
                frame.assign(day=["01/02/2021", "03/04/2021"] * 100)
            ).encode(),
            "--date-format",
        ),
        (lambda frame: to_csv_text(frame).encode("cp1252"), "--encoding"),
        (
            lambda frame: to_csv_text(frame.rename(columns={"label": "x"})).encode(),
            "no column 'label'",
        ),
        (
            lambda frame: to_csv_text(frame.assign(label=None)).encode(),
            "No row of bad.csv has a value for 'label'",
        ),
        (
            lambda frame: to_csv_text(frame).encode() + b"1,2\n",
            "without exactly 7 cells, at line 202",
        ),
        (lambda frame: to_csv_text(frame[:0]).encode(), "no rows"),
        (lambda frame: b"", "empty"),
    ],
)
def test_invalid_file_prints_one_line_error_and_preserves_output(
    run_cli, clean_frame, tmp_path, make_invalid_csv, message
):
    (tmp_path / "bad.csv").write_bytes(make_invalid_csv(clean_frame))
    (tmp_path / "m.json").write_text("old")
    last_line = run_cli(f"fit bad.csv {FIT_OPTIONS} -o m.json", exit_code=1).err.splitlines()[-1]
    assert last_line.startswith("Error: ")
    assert message in last_line
    assert (tmp_path / "m.json").read_text() == "old"


def test_output_path_equal_to_input_is_rejected(run_cli, clean_frame):
    assert (
        "also an input" in run_cli(f"fit clean.csv {FIT_OPTIONS} -o ./clean.csv", exit_code=1).err
    )


def test_formula_labels_are_escaped_in_csv(run_cli, clean_frame):
    clean_frame.assign(label=clean_frame.label.map({"yes": "=cmd()", "no": "-1"})).to_csv(
        "t.csv", index=False
    )
    run_cli(f"fit t.csv {FIT_OPTIONS} -o m.json")
    assert set(run_cli("predict m.json t.csv").out.split()) == {"prediction", "'=cmd()", "-1"}
