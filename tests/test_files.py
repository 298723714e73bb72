"""Reading of training files: parsed values, warnings and errors."""

import contextlib
import datetime as dt
import decimal
import io
import re
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from terseboost._cli.column_table import print_column_table
from terseboost._io import delimited
from terseboost._io.files import open_data
from terseboost._io.options import ReadOptions
from terseboost._io.training_input import ColumnRoles, read_training

NOTE_PATTERN = re.compile("mixes|merged|number in|NA is|repeats|as numbers")
ROW_COUNT = 30
X_VALUES = [(7 * i) % 31 + 0.25 for i in range(ROW_COUNT)]
Y_VALUES = [(11 * i) % 37 + 1 for i in range(ROW_COUNT)]
SHOPS = ["north", "south", "west"] * 10
BODY = "".join(f"{shop},{x},{y}\n" for shop, x, y in zip(SHOPS, X_VALUES, Y_VALUES, strict=True))
TABLE = f"shop,x,y\n{BODY}"
EXPECTED_COLUMNS = {"shop": SHOPS, "x": X_VALUES, "y": Y_VALUES}
SUMS = f"{sum(X_VALUES)},{sum(Y_VALUES)}"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_columns(text=None, name="t.csv", target="y", categorical=(), **options):
    """Read a training file; return its columns as lists, and its warnings and notes."""
    if text is not None:
        Path(name).write_text(text, encoding="utf-8", newline="")
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        data = open_data(Path(name), ReadOptions(**options))
        rows = read_training(data, ColumnRoles([target], categorical=categorical))
    columns = rows.X.to_pydict() | rows.targets.to_pydict()
    columns |= {} if rows.weights is None else {"weights": rows.weights.tolist()}
    with contextlib.redirect_stderr(io.StringIO()) as table:
        print_column_table(rows)
    notes = [line for line in table.getvalue().splitlines() if NOTE_PATTERN.search(line)]
    return columns, "\n".join([*(str(warning.message) for warning in caught_warnings), *notes])


def read_single_column(cells, **options):
    """Write `cells` as a CSV column; return the parsed values and the text of the warnings."""
    rows = "".join(f'"{cell}",{i % 2}\n' for i, cell in enumerate(cells))
    columns, warning_text = read_columns(f"a,y\n{rows}", **options)
    return columns["a"], warning_text


def insert_line(line_number, line, text=TABLE):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[: line_number - 1], f"{line}\n", *lines[line_number - 1 :]])


@pytest.mark.parametrize(
    "text, expected_warning",
    [
        (TABLE, ""),
        (f"{TABLE}Grand Total,{SUMS}\n", "1 totals row, at line 32 of t.csv ('Grand Total')"),
        (f"{TABLE}\nYhteensä,{SUMS}\nSource: a survey,,\n", "1 totals row, at line 33"),
        (f"{TABLE},{SUMS}\n", "1 totals row, at line 32"),
        (
            f"{TABLE}Total,{SUMS}\nAverage,{np.mean(X_VALUES):.2f},{np.mean(Y_VALUES):.2f}\n",
            "2 totals rows",
        ),
        (f"{TABLE}Total,{sum(Y_VALUES)}\n", "1 footer line, at line 32"),
        (insert_line(2, f"Total,{SUMS}"), "1 totals row, at line 2"),
        (
            insert_line(5, f"Subtotal,{sum(X_VALUES[:3])},{sum(Y_VALUES[:3])}"),
            "1 totals row, at line 5",
        ),
        (insert_line(2, ",kg,EUR"), "1 row of units, at line 2"),
        (insert_line(2, "(name),[m/s],"), "1 row of units"),
        (insert_line(9, "shop,x,y"), "1 repeated header row, at line 9"),
        (insert_line(9, "# checked up to here"), "1 comment line, at line 9"),
        (
            insert_line(4, "east,1,NA", insert_line(9, "east,2,")),
            "2 rows without a target, first at line 4",
        ),
        (f"{TABLE}\n30 rows were selected\n", "1 footer line, at line 33"),
        (f"y\nWhere,Measured,Measured\n{TABLE}", "2 rows above the table, first at line 1"),
        ('shop,x,"y\n"\n' + BODY, ""),
        ("shop,x,y\n" + BODY.replace("\n", ",\n"), ""),
        ("shop,x,y,\n" + BODY, ""),
        (TABLE.replace(",", ", ").replace("north, 0.25", 'north, "0.25"'), ""),
        (TABLE.replace(",", " "), ""),
        ("".join("{:>9}\t{:>7}{:>5} \n".format(*row.split(",")) for row in TABLE.split()), ""),
        ("shop,x,y\n" + "".join(f'"r{i}",{row}\n' for i, row in enumerate(BODY.split())), ""),
        (",shop,x,y\n" + "".join(f"{29 - i},{row}\n" for i, row in enumerate(BODY.split())), ""),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_non_data_rows_are_dropped(text, expected_warning):
    columns, warning_text = read_columns(text)
    assert columns == EXPECTED_COLUMNS
    assert expected_warning in warning_text if expected_warning else not warning_text


def test_totals_label_is_detected_in_first_nonempty_column():
    rows = "".join(f"u,v,w,{shop},{y}\n" for shop, y in zip(SHOPS, Y_VALUES, strict=True))
    assert read_columns(f"a,b,c,shop,y\n{rows},,,Total,{sum(Y_VALUES)}\n")[0]["y"] == Y_VALUES


@pytest.mark.parametrize(
    "last_row", ["Total,3.5,20", "Total Wine,,3", "Total,9000,7", "average,9.5,20", "north,5000,20"]
)
def test_last_row_without_sums_is_kept(last_row):
    columns, warning_text = read_columns(f"{TABLE}{last_row}\n")
    assert len(columns["y"]) == ROW_COUNT + 1
    assert ("totals label but no sums" in warning_text) == (not last_row.startswith("north"))


@pytest.mark.parametrize("seed", range(30))
def test_random_table_keeps_all_rows(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(3, 60)
    words = ["Total", "average", "All", "Shell", "Sum Ting", "BP"]
    frame = pd.DataFrame({f"x{j}": rng.poisson(rng.choice([0.3, 50]), n_rows) for j in range(4)})
    frame.insert(0, "firm", rng.choice(words, n_rows))
    frame["y"] = rng.lognormal(3, 1, n_rows).round(2)
    assert read_columns(frame.to_csv(index=False))[0] == frame.to_dict("list")


@pytest.mark.parametrize(
    "text, message",
    [
        ('y,a\n1,x\n0,"5 inch\n1,x\n0,z\n', "line 3 opens a quote"),
        ('y,a\n1,x\n0,"5 inch\n1,x\n0,"6 inch\n1,z\n', "line 3 opens a quote"),
        ('y,a\n1,x\n0,"5 inch\n1,x\n0,6 inch"\n1,z\n', "line 3 opens a quote"),
        (insert_line(7, "north,1"), "without exactly 3 cells, at line 7"),
        (insert_line(7, "Total,1"), "without exactly 3 cells, at line 7"),
        (f"{TABLE}north,1,2,3\n", "without exactly 3 cells, at line 32"),
        (insert_line(2, "north,oops,3"), "'x' has 1 value .* number, at line 2 .*'oops'"),
        (insert_line(9, "west,oops,1", insert_line(3, '"two\nlines",1,1\n')), "at line 9 .*'oops'"),
        ("a;y\n1.200;1\n3.500;0\n", "at line 2 .*'1.200'.* --decimal"),
        ('a,b,y\n"1,5",0.5,1\n"1,234",0.25,0\n', "at line 3 .*'1,234'.* --decimal"),
        ("a,y\n1,EU\n2,NA\n3,APAC\n", "at line 3 .*'NA'.* --categorical y or --missing NA"),
        (insert_line(4, "west,1,inf"), "'y' has 1 infinite value, at line 4"),
        (BODY, "looks like data. Pass --no-header"),
        ("a,b,y\n" + "c,b,y\na,d,n\n" * 5, "--no-header"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_invalid_or_ambiguous_input_raises_with_line_number(text, message):
    with pytest.raises(ValueError, match=message):
        read_columns(text)


def test_line_numbers_are_correct_after_csv_module_fallback(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1000)
    text = insert_line(400, '"two\nlines, quoted",1,1', f"Title\n\n{TABLE}{BODY * 19}")
    columns, warning_text = read_columns(insert_line(500, "west,1,", text))
    assert columns["y"] == [*(Y_VALUES * 20)[:396], 1, *(Y_VALUES * 20)[396:]]
    assert "without a target, at line 500 " in warning_text


def test_header_detection_and_column_naming():
    columns, _ = read_columns(BODY, target="column 3", header=False)
    assert list(columns.values()) == list(EXPECTED_COLUMNS.values())
    assert read_columns(f"shop,0.5,7\n{BODY}", target="7", header=True)[0]["7"] == Y_VALUES
    assert read_columns(f"shop,2019,2024\n{BODY}", target="2024")[0]["2024"] == Y_VALUES
    columns, warning_text = read_columns(f"x,x,y\n{BODY}")
    assert columns == {"x": SHOPS, "x.1": X_VALUES, "y": Y_VALUES}
    assert "the header repeats 'x'" in warning_text
    assert read_columns(",y\na,5\nb,6\na,7\n")[0] == {"column 1": ["a", "b", "a"], "y": [5, 6, 7]}


def test_row_number_column_is_dropped_despite_unlabelled_rows():
    rows = "".join(f"{i + 1},{i % 3},{i % 4 or ''}\n" for i in range(40))
    assert list(read_columns(f"n,a,y\n{rows}")[0]) == ["a", "y"]


def make_duration(minutes):
    return dt.timedelta(minutes=minutes)


TICKETS = [f"{'PC ' * (i % 4 == 0)}{17000 + i // 2}" for i in range(100)]
LONG_IDS = [str(10**18 + i % 3) for i in range(6)]


@pytest.mark.parametrize(
    "cells, expected, expected_warning",
    [
        (
            ["0.5", "#DIV/0!", "1", "#WERT!"],
            [0.5, None, 1, None],
            "2 spreadsheet errors of column 'a' as missing, first at line 3",
        ),
        (["red", "#REF!", "red"], ["red", None, "red"], "1 spreadsheet error"),
        (["9.5 km/l", "12 km/l", "", "8km/l"], [9.5, 12, None, 8], "number in km/l"),
        (["50 m2", "60 m2", "75 m2"], [50, 60, 75], "number in m2"),
        (["50 sq ft", "1,060 sq ft", "75 sq ft"], [50, 1060, 75], "number in sq ft"),
        (["1 year", "2 years", "3 years", "5 years"], [1, 2, 3, 5], "number in years"),
        (["2WD", "4WD", "6WD"], None, ""),
        (["1k", "2k", "3k", "500"], None, "mixes numbers in k"),
        (["12 34", "5 6"], None, ""),
        (["CHF 1'200.50", "CHF 5"], [1200.5, 5], "number in CHF"),
        (["₹1,23,456", "INR 5"], [123456, 5], "number in ₹"),
        (TICKETS, None, "mixes text ('PC 170"),
        (LONG_IDS, None, "equal as numbers"),
        (["0", "1", "2", "3+"] * 5, None, "text ('3+')"),
        (
            ["9:05", "23:59:30", "12:10 AM", "1:00 pm"],
            list(map(make_duration, [545, 1439.5, 10, 780])),
            "",
        ),
        (["2019-12", "2020-01"], [dt.datetime(2019, 12, 1), dt.datetime(2020, 1, 1)], ""),
        (["Dec 2019", "Jan 2020"], [dt.datetime(2019, 12, 1), dt.datetime(2020, 1, 1)], ""),
        (["2019Q4", "2020-Q1"], [dt.datetime(2019, 10, 1), dt.datetime(2020, 1, 1)], ""),
        (["4711-03", "4712-11"], None, ""),
        (
            ["1/13/2020 1:05 PM", "2/1/2020"],
            [dt.datetime(2020, 1, 13, 13, 5), dt.datetime(2020, 2, 1)],
            "",
        ),
        (["EU", "NA", "", "AS"], ["EU", "NA", None, "AS"], "NA is a category"),
        (["red", "NA", "blue"], ["red", None, "blue"], ""),
        (["YES", "NA", "NO"], ["YES", None, "NO"], ""),
        (
            ["Gold", "gold", "GOLD ", "Gold"],
            ["Gold"] * 4,
            "merged 'gold' into 'Gold' and 1 more",
        ),
    ],
)
def test_column_type_inference(cells, expected, expected_warning):
    actual, warning_text = read_single_column(cells)
    assert actual == (expected or cells)
    assert expected_warning in warning_text if expected_warning else not warning_text


@pytest.mark.parametrize(
    "cells, message",
    [
        ([*map(str, range(100, 200)), "X17"], "at line 102 .*'X17'"),
        ([*["0", "1"] * 50, "oops"], "at line 102 .*'oops'"),
        ([*(f"{i} kg" for i in range(20)), "300 g"], "another unit than kg, .*'300 g'"),
        ([*(f"1:{i + 10}:00" for i in range(20)), "59:30"], "as a duration, .*'59:30'"),
    ],
)
def test_invalid_value_in_typed_column_raises(cells, message):
    with pytest.raises(ValueError, match=message):
        read_single_column(cells)


def test_na_is_resolved_by_options_or_other_columns():
    assert read_single_column(["EU", "NA", "AS"], categorical=["a"])[0] == ["EU", "NA", "AS"]
    assert read_single_column(["EU", "NA", ""], missing=["NA"])[0] == ["EU", None, None]
    assert read_columns("a,b,y\nEU,,1\nNA,2,0\n")[0]["a"] == ["EU", "NA"]
    assert read_columns("a,b,y\nEU,NA,1\nNA,2,0\n")[0]["a"] == ["EU", None]
    assert read_single_column(["1", "-999.0", "n.d."], missing=["-999", "n.d."])[0] == [
        1,
        None,
        None,
    ]


def save_workbook(*sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, state, rows in sheets:
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = state
        for row in rows:
            sheet.append(row)
    workbook.active = len(sheets) - 1
    workbook.save("t.xlsx")


def test_xlsx():
    rows = [
        list(EXPECTED_COLUMNS),
        [None, "kg", "EUR"],
        *zip(*EXPECTED_COLUMNS.values(), strict=True),
    ]
    hidden_sheet = ("old", "hidden", [["x", "y"], [1, 2]])
    notes_sheet = ("notes", "visible", [["Read me"]])
    save_workbook(
        hidden_sheet,
        notes_sheet,
        ("data", "visible", [*rows, ["Total", sum(X_VALUES), sum(Y_VALUES)]]),
    )
    columns, warning_text = read_columns(name="t.xlsx")
    assert columns == EXPECTED_COLUMNS
    assert all(
        part in warning_text for part in ("units, at row 2", "totals row, at row 33", "'data'")
    )
    save_workbook(("s", "visible", [["a", "y"], [1.234, 1], ["1.234", 0], ["2,5", 1]]))
    assert read_columns(name="t.xlsx", decimal=",")[0]["a"] == [1.234, 1234, 2.5]
    save_workbook(("s", "visible", [["a", "y"], [1, 1], ["=A2*2", 0]]))
    with pytest.raises(ValueError, match="'a' has 1 formula without .*cell A3"):
        read_columns(name="t.xlsx")


def test_parquet():
    pd.DataFrame(EXPECTED_COLUMNS).sample(frac=1, random_state=0).to_parquet("t.parquet")
    columns, warning_text = read_columns(name="t.parquet")
    assert list(columns) == list(EXPECTED_COLUMNS)
    assert "pandas index" in warning_text
    pd.DataFrame(EXPECTED_COLUMNS).rename_axis("n").sample(frac=1, random_state=0).to_parquet(
        "t.parquet"
    )
    assert list(read_columns(name="t.parquet")[0]) == list(EXPECTED_COLUMNS)
    prices = [decimal.Decimal(text) for text in ("0.10", "1.30", "2.25")]
    ids = pa.array(map(int, LONG_IDS[:3]))
    codes = ["NA", "EU", None]
    pq.write_table(pa.table({"a": ids, "b": codes, "y": prices}), "t.parquet")
    expected = {"a": list(map(int, LONG_IDS[:3])), "b": codes, "y": [0.1, 1.3, 2.25]}
    assert read_columns(name="t.parquet")[0] == expected


@pytest.mark.parametrize("name", ["run=1/parts", "run=1/parts/*/*.parquet", "run=1/parts/*"])
def test_partitioned_directory_is_read_as_one_table(name):
    frame = pd.DataFrame(EXPECTED_COLUMNS | {"shop": [None, "south", "west/far"] * 10})
    pq.write_to_dataset(pa.table(frame), "run=1/parts", partition_cols=["shop"])
    actual = pd.DataFrame(read_columns(name=name)[0])
    pd.testing.assert_frame_equal(
        *(
            table.sort_values("x", ignore_index=True)[list(EXPECTED_COLUMNS)]
            for table in (actual, frame)
        )
    )
    assert len(actual.columns) == 3


ARFF = r"""% A comment's quote is no quote.
@RELATION 'two words'
@attribute "net mass" REAL
@attribute seen date "dd.MM.yyyy 'at' HH:mm"
@attribute kind { NA , 'a, b' ,"it's", 'x\'y', Zürich, '?'}
@attribute remark string
@attribute y {no,yes}

@DATA % here they come
1e3, '02.01.2024 at 03:04', 'a, b', "50% off", no % a comment
?	"03.01.2024 at 00:00"	'x\'y'	plain	yes, {2.5}
{0 -4, 2 Zürich, 3 plain}, {3}
{1 ?, 3 plain, 4 yes}
0,?,'?',plain,no
"""


def test_arff():
    days = [dt.datetime(2024, 1, 2, 3, 4), dt.datetime(2024, 1, 3), dt.datetime(1970, 1, 1)]
    assert read_columns(ARFF, "t.arff")[0] == {
        "net mass": [1000, None, -4, 0, 0],
        "seen": [*days, None, None],
        "kind": ["a, b", "x'y", "Zürich", "NA", "?"],
        "remark": ["50% off", *["plain"] * 4],
        "y": ["no", "yes", "no", "yes", "no"],
        "weights": [1, 2.5, 3, 1, 1],
    }
    for row in "1,?,Bern,a,no", "one,?,NA,a,no", "1,?,NA,no", "1,?,NA,'a,no", "{5 1}":
        with pytest.raises(ValueError, match="line 15"):
            read_columns(f"{ARFF}{row}\n", "t.arff")


def test_svmlight_keeps_long_labels_distinct_and_reports_invalid_line():
    Path("t.svm").write_text("1234567,1234568 1:1\n1234567 2:1\n")
    rows = read_training(open_data(Path("t.svm"), ReadOptions()), ColumnRoles())
    assert rows.targets.to_pydict() == {"1234567": [1, 1], "1234568": [1, 0]}
    with pytest.raises(ValueError, match="line 3 of"):
        read_columns("1 1:1\n0 2:1\n1 x\n0 1:1\n", "t.svm")


def test_decoding_error_reports_line_number():
    Path("t.csv").write_bytes(insert_line(20, "Köln,1,1").encode("cp1252"))
    with pytest.raises(ValueError, match="not utf-8 text, at line 20"):
        read_columns()
