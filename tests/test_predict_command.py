"""`predict` answers every data row, in the training file's notation and the requested format."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from random_models import wrap_in_estimator

from terseboost._cli.validation_input import read_validation
from terseboost._data.schema import Outputs, Schema
from terseboost._io.files import open_data
from terseboost._io.options import ReadOptions
from terseboost._io.training_input import ColumnRoles, read_training
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.reader import read_model
from terseboost._model.terms import Condition, Term
from terseboost._model.writer import write_model

REGRESSION = Outputs("regression", 1, np.zeros(0), ("y",))
NAMES = (
    *("Total Wine", "Total", "John van Dyke", "Mission: Impossible", "(unknown)", "Sum Ting", "A"),
    *(
        "AA",
        "Aa",
        "aa",
        "3.1",
        "3.10",
        "007",
        "7",
        "NA",
        "None",
        "-",
        "a,b",
        'say "hi"',
        "two\nlines",
    ),
)
UNSEEN_NAMES = ("Grand Total", "All", "average", "Maria de Souza", "#1 Auto")


def make_linear_term(feature):
    return Term("linear", (Condition(feature),), np.array([[1.0], [-7.0]]))


def save_model(schema, terms, outputs=REGRESSION, link="identity"):
    model = Model(schema, outputs, np.zeros(1), tuple(terms), Link(link))
    write_model("m.json", model, {})
    return model


def load_estimator():
    return wrap_in_estimator(read_model("m.json")[0])


def read_training_text(text, **options):
    Path("t.csv").write_text(text, encoding="utf-8")
    return read_training(open_data(Path("t.csv"), ReadOptions(**options)), ColumnRoles(["y"]))


def save_identity_model(cells, kind="number", **options):
    """Save a model that predicts column "a", in the notation of a file with these `cells`."""
    data = read_training_text("a;y\n" + "".join(f"{cell};1\n" for cell in cells), **options)
    schema = Schema(1, ("a",), {} if kind == "number" else {0: kind})
    write_model("m.json", data.store_notation(save_model(schema, [make_linear_term(0)])), {})


@pytest.fixture
def predict_text(run_cli):
    def predict_text(text, options="", exit_code=0):
        Path("new.csv").write_text(text, encoding="utf-8", newline="")
        captured = run_cli(f"predict m.json new.csv {options}", exit_code)
        return captured.err if exit_code else list(map(float, captured.out.split()[1:]))

    return predict_text


def make_awkward_frame(rng):
    row_count = int(rng.choice([1, 2, 3, 5, 12, 40]))
    frame = pd.DataFrame(
        {
            "name": rng.choice(np.array(NAMES + UNSEEN_NAMES, object), row_count),
            "count": rng.poisson(rng.choice([1, 4, 300]), row_count).astype(float),
            "size": rng.choice([0, -1.5, 1.234, 1e-7, 123456.789, 2024], row_count),
            "day": pd.Timestamp("1950-06-15")
            + pd.to_timedelta(rng.integers(9**4, size=row_count), "D"),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < rng.choice([0, 0.3, 0.7]))
    if frame.iloc[-1].isna().all():  # a sheet cannot end in an empty row
        frame.loc[row_count - 1, "name"] = "John van Dyke"
    return frame


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("seed", range(12))
def test_every_row_of_a_random_table_is_answered_as_by_the_library(run_cli, seed):
    rng = np.random.default_rng(seed)
    frame = make_awkward_frame(rng)
    schema = Schema(4, tuple(frame), {0: "category", 3: "date"}, {0: NAMES})
    condition = Condition(0, categories=np.arange(len(NAMES), dtype=np.int32))
    lookup = Term("lookup", (condition,), rng.normal(0, 1e3, (len(NAMES) + 1, 1)))
    save_model(schema, [lookup, *map(make_linear_term, (1, 2, 3))])
    expected = load_estimator().predict(frame)
    frame.to_csv("t.csv", index=False)
    frame.to_excel("t.xlsx", index=False)
    frame.to_parquet("t.parquet")
    for name in "t.csv", "t.xlsx", "t.parquet":
        actual = list(map(float, run_cli(f"predict m.json {name}").out.split()[1:]))
        assert actual == expected.tolist(), name


@pytest.mark.parametrize(
    "body, expected",
    [
        ("A,-,-\nB,2,1\nC,3,1\nTotal Wine,5,\n", [-7, 2, 3, 5]),
        ("B,2,1\nC,3,2\nTotal Wine,5,3\n", [2, 3, 5]),  # small sums match by chance
        ("A,1,1\n\n,,\nJohn van Dyke,,\n\n", [1, -7, -7]),
        (",kg,m\nA,31,4\nB,52,5\nTotal,83,9\n,,\nSource: a survey,,\n", [31, 52]),
    ],
)
def test_only_evident_non_data_rows_get_no_answer(predict_text, body, expected):
    save_model(Schema(1, ("a",)), [make_linear_term(0)])
    assert predict_text(f"name,a,b\n{body}") == expected


def test_unread_columns_are_optional_and_not_parsed(predict_text):
    save_model(Schema(3, ("b", "a", "c"), {2: "date"}), [make_linear_term(1)])
    assert predict_text("a\n4\n") == predict_text("a,b,c\n4,oops,oops\n") == [4]
    save_model(Schema(1, ("a",)), [])
    assert predict_text("b,c\n4,x\n5,y\n") == [0, 0]


def test_percent_sign_must_match_training(predict_text):
    save_identity_model(["5", "7"])
    assert "--percent-scale" in predict_text("a\n29%\n", exit_code=1)
    assert predict_text("a\n29%\n", "--percent-scale 100") == [29]
    assert predict_text("a\n29%\n", "--percent-scale 1") == [0.29]
    save_identity_model(["5%", "7%"])
    assert predict_text("a\n29%\n0\n") == [0.29, 0]
    assert "--percent-scale" in predict_text("a\n29\n", exit_code=1)
    assert predict_text("a\n29\n", "--percent-scale 100") == [0.29]


def test_currency_and_suffixes_are_saved(predict_text):
    save_identity_model(["$5", "$7"])
    assert predict_text("a\n$20\n21\n22 USD\n") == [20, 21, 22]
    assert "another unit than $" in predict_text("a\n¥20\n", exit_code=1)
    save_identity_model(["5", "7", "8 e"], ignore_suffix=["e"])
    assert predict_text("a\n20 e\n") == [20]


def test_century_is_saved_or_requested(predict_text):
    save_identity_model(["06/15/1950", "06/16/1980"], "date")
    assert "--min-year" in predict_text("a\n06/15/66\n", exit_code=1)
    save_identity_model(["06/15/50", "06/16/80"], "date", min_year=1930)
    assert predict_text("a\n06/15/66\n") == [pd.Timestamp("1966-06-15").timestamp()]


def test_numeric_missing_marker_reaches_the_library(predict_text):
    save_identity_model(["5", "7", "-999", "n.d."], missing=["-999", "n.d."])
    assert predict_text("a\n-999\n") == [-7]
    assert load_estimator().predict(pd.DataFrame({"a": [-999, 3]})).tolist() == [-7, 3]


def test_time_zone_must_match_training(predict_text):
    X = read_training_text("a,y\n2024-01-01T10:00+02:00,1\n2024-01-01T11:00+02:00,1\n").X
    assert X["a"].type.tz == "+02:00"
    save_model(Schema(1, ("a",), {0: "date"}, utc_offsets={0: 7200}), [make_linear_term(0)])
    assert predict_text("a\n1970-01-01T02:00:05+02:00\n") == [5]
    assert "'a'" in predict_text("a\n1970-01-01T02:00:05\n", exit_code=1)


def test_errors_of_all_columns_are_listed(predict_text):
    save_model(Schema(2, ("a", "b")), map(make_linear_term, (0, 1)))
    error = predict_text("a,b\n1,2\nx,3\n4,y\n", exit_code=1)
    assert "--missing x" in error
    assert "--missing y" in error


def test_validation_file_is_read_like_the_training_file(run_cli):
    training_data = read_training_text("a;b;y\n1.000,5;EU;no\n2,5;NA;yes\n3;;no\n")
    Path("v.csv").write_text("y;b;a\nyes;NA;3.500\n")
    validation = read_validation(open_data(Path("v.csv"), ReadOptions()), training_data)
    assert validation.X.to_pydict() == {"a": [3500], "b": ["NA"]}
    assert validation.y.to_list() == ["yes"]


KEYS = ["\r=1+1", "=cmd()", "007", None]


def read_sheet(path):
    header, *rows = openpyxl.load_workbook(path, data_only=True).active.values
    return pd.DataFrame(rows, columns=header)


@pytest.mark.parametrize(
    "name, read_output",
    [
        ("out.xlsx", read_sheet),
        ("out.parquet", pd.read_parquet),
        ("out.json", lambda path: pd.DataFrame(json.loads(Path(path).read_text()))),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True, dtype=False)),
    ],
)
def test_output_has_the_format_of_its_suffix(run_cli, name, read_output):
    save_model(Schema(1, ("a",)), [make_linear_term(0)])
    pd.DataFrame({"key": KEYS[1:], "a": [1.5, 2, 3]}).to_parquet("t.parquet")
    run_cli(f"predict m.json t.parquet --keep key -o {name}")
    actual = read_output(name)
    assert actual.key.dropna().tolist() == KEYS[1:3]
    assert actual.prediction.tolist() == [1.5, 2, 3]
    assert ".pdf" in run_cli("predict m.json t.parquet -o out.pdf", exit_code=1).err


def test_kept_cells_never_start_a_formula(run_cli):
    save_model(Schema(1, ("a",)), [make_linear_term(0)])
    pd.DataFrame({"key": [*KEYS, "x\r=1+1"], "a": 1}).to_parquet("t.parquet")
    run_cli("predict m.json t.parquet --keep key -o out.csv")
    rows = csv.reader(io.StringIO(Path("out.csv").read_bytes().decode(), newline=""))
    assert [key for key, _ in rows] == ["key", "'\r=1+1", "'=cmd()", "007", "", "x\r=1+1"]


def test_saved_threshold_applies_to_the_named_positive_class(run_cli):
    outputs = Outputs("binary", 1, np.array(["Churned", "Stayed"]), ("y",))
    outputs = replace(outputs, positive_index=0, threshold=0.2)
    save_model(Schema(1, ("a",)), [make_linear_term(0)], outputs, "logistic")
    Path("t.csv").write_text("a\n1\n2\n")  # P(Churned) is 0.27 and 0.12
    captured = run_cli("predict m.json t.csv")
    assert captured.out.split() == ["prediction", "Churned", "Stayed"]
    assert "'Churned'" in captured.err
