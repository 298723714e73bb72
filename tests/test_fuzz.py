"""Corrupted models, files and options either work or raise ValueError.

TERSEBOOST_FUZZ sets the number of inputs per test.
"""

import copy
import datetime as dt
import json
import os
import pickle
import random
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from terseboost import TerseClassifier, load
from terseboost._cli.methods import apply_settings, parse_settings
from terseboost._data.inputs import InputData, read_table, read_training_table
from terseboost._data.schema import Outputs
from terseboost._estimators.parameters import check_parameters
from terseboost._export.formats import render_export
from terseboost._export.options import ExportOptions
from terseboost._io.files import open_data
from terseboost._io.options import ReadOptions
from terseboost._io.prediction_input import read_labelled, read_parts
from terseboost._io.training_input import ColumnRoles, read_training
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.terms import Condition, Term

ITERATION_COUNT = int(os.environ.get("TERSEBOOST_FUZZ", "600"))
SAVED_MODEL_DIRECTORY = Path(__file__).parent / "saved" / "0.1.0"
INVALID_VALUES = [
    -1,
    0,
    1,
    2,
    255,
    2**31 - 1,
    2**31,
    -(2**63),
    10**400,
    0.5,
    1e308,
    -1e308,
    float("nan"),
]
INVALID_VALUES += ["", "x", "inf", "\ud800", "\0", None, True, False]
INVALID_VALUES += [[], [0], [[0, 0]], {}, {"array": []}, {"pairs": []}]
BYTE_FRAGMENTS = [
    *(bytes([fragment]) for fragment in b'\0\t\n\r ",;|.:-+%$()[]{}?@#e09\\\xff'),
    *(text.encode() for text in ("1e999", "9" * 30, "NaN", "\ufeff", "€", "٣", "−", "²", "true")),
    b"0001-01-01T00:00+05:00", b"31/12/9999", b"1e5%", b"inf%",
    b"NA", b"Total", b"#N/A", b" km", b"999:59", b"13:00 PM", b"'", b"\nTotal,1,1,1\n",
]  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore")  # such as overflow warnings


def measure_acceptance_rate(run_trial, count=ITERATION_COUNT):
    """Return the fraction of seeded trials that succeed; the rest must raise ValueError."""
    accepted_count = 0
    for seed in range(count):
        start_time = time.process_time()
        try:
            run_trial(random.Random(seed))
            accepted_count += 1
        except ValueError as error:
            assert type(error).__module__.startswith(("builtins", "terseboost")), (seed, error)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        assert time.process_time() - start_time < 60, seed
    return accepted_count / count


def make_corrupted_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        offset = rng.randrange(len(content) + 1)
        source_offset = rng.randrange(len(content) + 1)
        replacement = rng.choice(
            [
                b"",
                rng.choice(BYTE_FRAGMENTS),
                rng.choice(BYTE_FRAGMENTS),
                content[source_offset:][:20],
            ]
        )
        content[offset : offset + rng.choice([0, 0, 1, 1, 5, 40])] = replacement
    return bytes(content[: rng.randrange(len(content) + 1)] if rng.random() < 0.05 else content)


def choose_random_entry(node, rng):
    """Return a random list or dictionary nested in `node`, and one of its keys."""
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    should_descend = isinstance(node[key], dict | list) and node[key] and rng.random() < 0.9
    return choose_random_entry(node[key], rng) if should_descend else (node, key)


def make_corrupted_json(documents, rng):
    document = json.loads(rng.choice(documents))
    donor = json.loads(rng.choice(documents))
    section = rng.choice([None, "terms", "terms", "features", "outputs", "estimator"])
    for _ in range(rng.choice([1, 1, 2, 3])):
        root = document.get(section)
        node, key = choose_random_entry(
            root if root and type(root) in (dict, list) else document, rng
        )
        donor_node, donor_key = choose_random_entry(donor.get(section, donor), rng)
        if (choice := rng.random()) < 0.1:
            del node[key]
        elif choice < 0.4 and type(node[key]) is int:
            node[key] += rng.choice([-2, -1, 1, 2])
        else:
            node[key] = copy.deepcopy(
                donor_node[donor_key] if choice > 0.7 else rng.choice(INVALID_VALUES)
            )
    return json.dumps(document).encode()


def call_model_methods(model, X, rng):
    X = X[[name for name in getattr(model, "feature_names_in_", X) if name in X]]
    operations = [model.terms, lambda: model.explain(X[:3]), lambda: pickle.dumps(model)]
    operations += [
        lambda: render_export(
            model.model_, rng.choice(["c", "sql", "onnx", "python"]), ExportOptions()
        )
    ]
    operations += [lambda: (model.feature_importances_, model.size_, getattr(model, "n_iter_", 0))]
    if hasattr(model, "recommend"):
        operations += [lambda: model.recommend(model.users_)]
    if hasattr(model, "transform"):
        operations += [lambda: (model.transform(X), getattr(model, "coef_", None))]
    assert len(getattr(model, "predict_proba", model.predict)(X)) == len(X)
    rng.choice(operations)()


def test_corrupted_model_files(tmp_path):
    documents = [path.read_bytes() for path in sorted(SAVED_MODEL_DIRECTORY.glob("v*.json"))]
    rows = json.loads((SAVED_MODEL_DIRECTORY / "expected.json").read_text())["rows"]
    X = pd.DataFrame(rows).astype({"day": "M8[us]"})
    path = tmp_path / "model.json"

    def run_trial(rng):
        corrupts_value = rng.random() < 0.8
        corrupt = make_corrupted_json if corrupts_value else make_corrupted_bytes
        path.write_bytes(corrupt(documents if corrupts_value else rng.choice(documents), rng))
        call_model_methods(load(path), X, rng)

    assert 0.05 < measure_acceptance_rate(run_trial) < 0.6


ARFF = "@relation r\n@attribute a numeric\n@attribute 'b c' {u,'v w'}\n@attribute y {0,1}\n"
ARFF_DATE_ATTRIBUTES = "@attribute d date 'yyyy-MM-dd'\n@attribute s string\n@data\n"
FILES = {  # file name: (header text, function from row index to row text, footer text)
    "plain.csv": ("a,b,c,y\n", lambda i: f'{i / 7:.2f},"k {i % 3}",2021-03-{i + 10},{i % 2}\n', ""),
    "german.csv": (
        "Title\r\n\r\na;b;y\r\n",
        lambda i: f"1.{i:03},5 €;{i + 10}.02.20 9:30;1\r\n",
        "",
    ),
    "tabs.tsv": ("a\tb\tc\ty\n", lambda i: f"{i}.5%\tMar {i + 1}, 2020\t00{i % 3}\tTrue\n", ""),
    "sheet.csv": (
        "a,b,b,y\n,h,km,kg\n",
        lambda i: f"{['EU', 'NA', 'Eu', ''][i % 4]},{i}:15,{i} km,{i}\n",
        "EU,,#REF!,\nTotal,,66,66\nSource: a survey\n",
    ),
    "quoted.csv": (
        "a,b,y\n",
        lambda i: f'"r{i}", "one\n{i}", {10**18 + i % 2}, 2020-{i + 1}\n',
        "",
    ),
    "aligned.txt": ("  a    b  y\n", lambda i: f"{i:3} 2020Q{i % 4 + 1} {i % 2}\n", ""),
    "rows.arff": (
        ARFF + ARFF_DATE_ATTRIBUTES,
        lambda i: (
            f"{i / 4},{'u?'[i % 2]},1,2020-01-{i + 10},'s\\n',{{2}}\n" if i else "{0 1, 4 s}\n"
        ),
        "",
    ),
    "rows.svm": ("", lambda i: f"{i % 2} 1:{i / 4} {i + 2}:1\n", ""),
}


def test_corrupted_data_files(tmp_path):
    """Each file is read for training, and for a model of the uncorrupted file."""

    def write_and_open(name, corrupt):
        header, format_row, footer = FILES[name]
        (tmp_path / name).write_bytes(
            corrupt("".join([header, *map(format_row, range(12)), footer]).encode())
        )
        return open_data(tmp_path / name, ReadOptions())

    def run_trial(rng):
        name = rng.choice(list(FILES))
        data = write_and_open(name, lambda content: make_corrupted_bytes(content, rng))
        if rng.random() < 0.5:
            rows = read_training(data, ColumnRoles(["y"]))
            assert rows.X.shape[0] == rows.n_rows > 0
        elif rng.random() < 0.5:
            X, y, *_ = read_labelled(data, models[name], ["y"])
            assert X.shape[0] == len(y) > 0
        else:
            for X, _ in read_parts(data, models[name], ()):
                read_table(InputData(X), models[name].schema, "the model")

    models = {}
    for name in FILES:
        rows = read_training(write_and_open(name, bytes), ColumnRoles(["y"]))
        assert rows.n_rows == 12
        schema = read_training_table(InputData(rows.X), None, None).schema
        # Only the columns that a term reads are parsed.
        conditions = map(Condition, range(schema.n_inputs))
        terms = tuple(Term("linear", (condition,), np.zeros((2, 1))) for condition in conditions)
        outputs = Outputs("multiclass", 1, np.unique(rows.y.to_list()))
        models[name] = rows.store_notation(
            Model(schema, outputs, np.zeros(1), terms, Link("softmax"))
        )
    assert 0.05 < measure_acceptance_rate(run_trial) < 0.8


def test_spreadsheets_with_mixed_cell_types(tmp_path):
    """Any cell may have any type."""
    unusual_values = [
        None,
        "",
        " ",
        "Total",
        "NA",
        "#N/A",
        "=1+1",
        "1,5",
        "y",
        True,
        1e308,
        10**30,
        -0.5,
    ]
    unusual_values += [dt.datetime(2020, 1, 1), dt.time(9, 30), dt.timedelta(2)]

    def run_trial(rng):
        rows = [["a", "b", "y"], *([i / 4, dt.date(2020, 1, i + 1), i % 2] for i in range(8))]
        for _ in range(rng.choice([1, 2, 8])):
            rng.choice(rows)[rng.randrange(3)] = rng.choice(unusual_values)
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(tmp_path / "t.xlsx")
        assert read_training(
            open_data(tmp_path / "t.xlsx", ReadOptions()), ColumnRoles(["y"])
        ).n_rows

    assert 0.2 < measure_acceptance_rate(run_trial, ITERATION_COUNT // 10) < 0.95


def test_corrupted_settings():
    values = [b"max_terms=20", b"alpha=1e-3", b"class_weight={'a': 2}", b"cv=[([0], [1])]"]
    values += [b"cv=" + b"-" * 5000 + b"1", b"cv=" + b"[" * 500, b"class_weight={[1]: 2}"]

    def run_trial(rng):
        setting = make_corrupted_bytes(rng.choice(values), rng).decode(errors="surrogateescape")
        apply_settings(model := TerseClassifier(), parse_settings([setting]))
        check_parameters(model.get_params(), model._param_constraints)

    assert 0.03 < measure_acceptance_rate(run_trial) < 0.6
