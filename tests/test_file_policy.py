"""Reading drops no row or column and merges no values without evidence, and lists every problem."""

import datetime as dt
import uuid
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_files import read_columns, read_single_column, save_workbook

from terseboost._cli.column_table import print_column_table
from terseboost._io.files import open_data
from terseboost._io.options import ReadOptions
from terseboost._io.training_input import ColumnRoles, read_training


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    "cells",
    [
        ["AA"] * 40 + ["Aa"] * 9 + ["aa"],
        ["CO", "Co", "Fe", "NO", "No"] * 4,
        ["AaBb", "aaBb", "aabb", "AaBB"] * 5 + ["AABB"],
        ["Polish", "polish", "wax"] * 7,
        ["3.1", "3.10", "3.9", "2.7"] * 3,
        ["under 18", *map(str, range(18, 30))] * 2 + ["under 18"] * 20,
    ],
)
def test_distinct_values_stay_distinct(cells):
    assert read_single_column(cells)[0] == cells
    assert read_columns(format_csv([["y", "x"], *([c, 0.5] for c in cells)]))[0]["y"] == cells


@pytest.mark.parametrize(
    "cells, expected",
    [
        (["Polish"] * 20 + ["polish"], {"Polish"}),
        (["Yes", "Yes", "yes", "No", "No", "NO"] * 3, {"Yes", "No"}),
        (["3.1", "3.10", "3.05"], {3.1, 3.05}),
    ],
)
def test_evident_variants_are_merged(cells, expected):
    assert set(read_single_column(cells)[0]) == expected


@pytest.mark.parametrize(
    "name, values, is_kept",
    [
        ("NO", [12.5, 3.1, 40.2, 7.7, 9.3], True),
        ("NO", [12, 3, 40, 7, 95], True),
        ("No", [3, 1, 2, 5, 4], False),
        ("", [1990, 1991, 1992, 1993, 1994], True),
        ("", [4, 0, 7, 2, 9], False),
        ("order_id", [912, 33, 4007, 71, 5], False),
    ],
)
def test_row_id_needs_evidence(name, values, is_kept):
    columns, _ = read_columns(format_csv([[name, "x", "y"], *([v, 0.5, 1] for v in values)]))
    assert (values in columns.values()) == is_kept


def test_none_among_numeric_labels_needs_an_option():
    text = format_csv([["x", "y"], *([0.5, label] for label in [1, 2, "None"] * 4)])
    with pytest.raises(ValueError, match="line 4 .* --missing None, .*--categorical y"):
        read_columns(text)
    assert read_columns(text, categorical=["y"])[0]["y"] == ["1", "2", "None"] * 4
    assert read_columns(text, missing=["None"])[0]["y"] == [1, 2] * 4


@pytest.mark.parametrize("label", ["Sum", "Region"])
@pytest.mark.parametrize("is_before", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_subtotals_are_dropped(label, is_before, seed):
    rng = np.random.default_rng(seed)
    groups = [rng.integers(10, 900, (rng.integers(2, 7), 2)) for _ in range(5)]
    rows = []
    for group in groups:
        rows += [["part", 2024, *row] for row in group] + [[label, 2024, *group.sum(axis=0)]]
    rows.append(["Country", 2024, *np.vstack(groups).sum(axis=0)])
    step = -1 if is_before else 1
    columns, warning_text = read_columns(format_csv([["a", "year", "x", "y"], *rows[::step]]))
    assert columns["y"] == np.vstack(groups)[::step, 1].tolist()
    assert "6 totals rows" in warning_text


def test_cyclic_values_are_not_subtotals():
    rows = [[i % 3 + 1, 10 * (i % 3 + 1)] for i in range(60)]
    assert len(read_columns(format_csv([["visit", "y"], *rows]))[0]["y"]) == 60


def test_two_digit_years_need_a_century_if_they_would_be_in_the_future():
    cells = ["14-Mar-66", "20-Jun-99", "21-Jun-03"]
    with pytest.raises(ValueError, match="1 two-digit year .* line 2 .* --min-year"):
        read_single_column(cells)
    assert [day.year for day in read_single_column(cells, min_year=1930)[0]] == [1966, 1999, 2003]
    assert [day.year for day in read_single_column(cells[1:])[0]] == [1999, 2003]


@pytest.mark.parametrize(
    "cell, expected",
    [
        ("17FEB2015:08:05:00", dt.datetime(2015, 2, 17, 8, 5)),
        ("FEB2015", dt.datetime(2015, 2, 1)),
        ("2015m11", dt.datetime(2015, 11, 1)),
        ("2015q3", dt.datetime(2015, 7, 1)),
    ],
)
def test_sas_and_stata_dates(cell, expected):
    assert read_single_column([cell] * 2)[0] == [expected] * 2


@pytest.mark.parametrize(
    "cells, note",
    [
        (["2001", "2002", "2003", "2003/2004"], "text ('2003/2004')"),
        (["12k", "30k", "4.5M", "Varies"], "numbers in M ('4.5M')"),
        (["43900", "43901", "3/14/2020", "3/15/2020"], "dates ('3/15/2020')"),
    ],
)
def test_mixed_column_note_names_the_cause(cells, note):
    assert note in read_single_column(cells * 3)[1]


def test_one_error_lists_every_problem_and_its_options_settle_them():
    rows = [[i + 0.5, f"{i}.25", f"{i}%", f"0{i % 9 + 1}/02/2020", i / 3] for i in range(1, 41)]
    rows[3][0] = "tbc"
    rows[5][1] = "5.25 p"
    rows[6][1] = ":"
    rows[7][2] = "8"
    text = format_csv([["a", "b", "c", "d", "y"], *rows])
    with pytest.raises(ValueError) as error_info:
        read_columns(f"{text}1,2\n")
    title, *lines = str(error_info.value).splitlines()
    expected_parts = [
        ("'d'", "line 3 ", "--date-format"),
        ("'a'", "line 5 ", "--missing tbc"),
        ("'b'", "line 7 ", "--ignore-suffix p"),
        ("'b'", "line 8 ", "--missing :"),
        ("'c'", "line 9 ", "--percent-scale"),
        ("5 cells", "line 42 ", "quotes"),
    ]
    assert "6 problems" in title
    for line, parts in zip(lines, expected_parts, strict=True):
        assert all(part in line for part in parts), line
    options = {"ignore_suffix": ["p"], "percent_scale": "100", "date_format": "%d/%m/%Y"}
    columns, _ = read_columns(text, missing=["tbc", ":"], **options)
    assert (columns["a"][3], columns["b"][5:7], columns["c"][7]) == (None, [5.25, None], 0.08)


def test_second_currency_is_an_error():
    with pytest.raises(ValueError, match=r"another unit than \$, at line 4 .*£7"):
        read_single_column(["$5", "USD 6", "£7", "$8"])


def test_omitted_last_cells_are_missing_if_other_rows_lack_them_too():
    columns, _ = read_columns("y;x;note\n1;5;late\n2;6\n3;7\n4;8;\n")
    assert columns["note"] == ["late", None, None, None]


def test_two_header_rows_are_joined():
    text = "Pets,,Age of pets,,y\nCat,Dog,Cat,Dog,Response\nCat,,3,,1\nCat,Dog,4,9,0\n,Dog,,2,1\n"
    expected_names = ["Pets Cat", "Pets Dog", "Age of pets Cat", "Age of pets Dog", "y"]
    assert list(read_columns(text)[0]) == expected_names


def test_pandas_multiindex_sheet():
    index = pd.MultiIndex.from_product([["north", "south"], ["a", "b"]])
    columns = pd.MultiIndex.from_product([["cost", "price"], ["min", "max"]])
    frame = pd.DataFrame(np.arange(16).reshape(4, 4) + 0.5, index, columns)
    frame.to_excel("t.xlsx")
    actual, _ = read_columns(name="t.xlsx", target="price max")
    assert list(actual)[2:] == ["cost min", "cost max", "price min", "price max"]
    assert actual["column 1"] == ["north", "north", "south", "south"]


def test_xlsx_percent_cells_match_percent_text():
    workbook = openpyxl.Workbook()
    for row in ["a", "y"], [0.29, 1], [0.01234, 0], [1, 1]:
        workbook.active.append(row)
        workbook.active.cell(workbook.active.max_row, 1).number_format = "0.0%"
    workbook.save("t.xlsx")
    columns, notes = read_columns(name="t.xlsx", decimal=",")
    assert columns["a"] == [0.29, 0.01234, 1]
    assert "number in %" in notes


@pytest.mark.parametrize("is_calculated", [False, True])
def test_zero_formula_result_is_trusted_only_after_calculation(is_calculated):
    """XlsxWriter stores 0 for every formula, and sets fullCalcOnLoad."""
    save_workbook(("s", "visible", [["a", "y"], [0, 1], ["=A2*2", 0]]))
    with zipfile.ZipFile("t.xlsx") as source, zipfile.ZipFile("z.xlsx", "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b"<v />", b"<v>0</v>")
            content = content.replace(b"<v></v>", b"<v>0</v>").replace(b"<v/>", b"<v>0</v>")
            if is_calculated:
                content = content.replace(b'fullCalcOnLoad="1"', b"")
            target.writestr(name, content)
    if is_calculated:
        assert read_columns(name="z.xlsx")[0]["a"] == [0, 0]
    else:
        with pytest.raises(ValueError, match="1 formula without a saved value.*cell A3"):
            read_columns(name="z.xlsx")


def test_parquet_int96_timestamps_and_uuids():
    days = [dt.datetime(9999, 12, 31), dt.datetime(2020, 1, 1), None]
    ids = [uuid.UUID(int=1), uuid.UUID(int=2**127), None]
    id_column = pa.array([value and value.bytes for value in ids], pa.uuid())
    table = pa.table({"day": days, "shop": id_column, "y": [1, 2, 3]})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True)
    columns, _ = read_columns(name="t.parquet")
    assert (columns["day"], columns["shop"]) == (days, [value and str(value) for value in ids])


def test_column_table(capsys):
    Path("t.csv").write_text("id;rate;seen;y\n7;2,5%;13.01.2024;no\n9;3%;14.01.2024;yes\n")
    print_column_table(read_training(open_data(Path("t.csv"), ReadOptions()), ColumnRoles(["y"])))
    assert capsys.readouterr().err.splitlines() == [
        "Column  Read as      Example                   Note",
        "id      row ID       7                         not used; --numeric or --categorical overrides",  # noqa: E501
        "rate    number in %  2,5% -> 0.025",
        "seen    date         13.01.2024 -> 2024-01-13  format %d.%m.%Y",
        "y       category     no                        target",
    ]
