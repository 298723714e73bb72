"""Rating tables: predictions recomputed from the workbook alone, by the rule printed in it."""

import re
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from effect_models import (
    BINARY,
    INCOME,
    RAMP_TERMS,
    STEP_TERMS,
    attach_statistics,
    make_loan_model,
    make_loan_rows,
)
from numpy.testing import assert_allclose
from random_models import SCHEMA, make_random_model, make_random_rows, wrap_in_estimator
from scipy.special import expit, softmax

from terseboost._inspection.effects import build_effects, get_effects
from terseboost._inspection.rating_tables import write_rating_tables
from terseboost._model.survival import BaselineHazard


def read_workbook(path):
    """Return each sheet's rows as dicts without their empty cells."""
    sheets = {}
    for sheet in openpyxl.load_workbook(path):
        header, *rows = sheet.values
        sheets[sheet.title] = [
            {name: cell for name, cell in zip(header, row, strict=True) if cell is not None}
            for row in rows
        ]
    return sheets


def read_feature_value(sheets, name, case):
    [feature] = [row for row in sheets["Features"] if row["feature"] == name]
    if match := re.match(r"\[(\w+)\] / \[(\w+)\]", feature["definition"]):
        return case[match[1]] / case[match[2]]
    value = case[name]
    if pd.isna(value):
        return None
    return value.timestamp() if feature["kind"] == "date" else value


def select_fitting_rows(rows, suffix, value):
    def select_kinds(*kinds):
        return [row for row in rows if row[f"kind{suffix}"] in kinds]

    equal_rows = [r for r in select_kinds("category", "special") if r[f"equals{suffix}"] == value]
    interval_rows = [
        row
        for row in select_kinds("interval")
        if value is not None
        and row.get(f"at least{suffix}", -np.inf) <= value < row.get(f"below{suffix}", np.inf)
    ]
    return equal_rows or interval_rows or select_kinds("missing")


def compute_total(sheets, case, base):
    rule = " ".join(text for row in sheets["Rule"] for text in row.values())
    is_product = '"Base" times' in rule
    total = base["base value"]
    for effect in sheets["Effects"]:
        rows = [r for r in sheets[effect["sheet"]] if r.get("output") in (None, base["output"])]
        names = {"": effect["feature 1"]}
        if "feature 2" in effect:
            names = {" 1": effect["feature 1"], " 2": effect["feature 2"]}
        values = {suffix: read_feature_value(sheets, name, case) for suffix, name in names.items()}
        for suffix, value in values.items():
            rows = select_fitting_rows(rows, suffix, value)
        [row] = rows
        variables = {
            f"t{suffix.strip()}": (value - row[f"origin{suffix}"]) / row[f"unit{suffix}"]
            for suffix, value in values.items()
            if f"origin{suffix}" in row
        }
        for header, cell in row.items():
            if re.match("effect|multiplier|hazard ratio", header):
                factors = re.findall(r"\b(t[12]?)\b(?:\^(\d))?", header)
                quantity = np.prod([variables.get(t, 0) ** int(n or 1) for t, n in factors])
                total = total * cell**quantity if is_product else total + cell * quantity
    if match := re.search(r"gives, times exp\((\w+)\)", rule):
        total *= np.exp(case[match[1]])
    return total


def recompute_totals(path, X):
    sheets = read_workbook(path)
    cases = X.to_dict("records")
    return np.array([[compute_total(sheets, c, base) for base in sheets["Base"]] for c in cases])


def make_pair_model(seed, task):
    model = make_random_model(seed, task, ("rule", "product") * 8 + ("linear", "lookup", "factor"))
    terms = [term for term in model.terms if len({c.feature for c in term.conditions}) <= 2]
    return replace(model, terms=tuple(terms))


@pytest.mark.parametrize("seed, task", list(enumerate(["log", "identity", "binary", "softmax"])))
def test_workbook_reproduces_predictions(seed, task, tmp_path):
    model = make_pair_model(seed, task)
    estimator = attach_statistics(model, make_random_rows(seed + 10, 12))
    write_rating_tables(tmp_path / "t.xlsx", build_effects(estimator.model_))
    X = make_random_rows(seed, 8 if task == "softmax" else 25)  # also beyond the training ranges
    totals = recompute_totals(tmp_path / "t.xlsx", X)
    if task == "binary":
        assert "1 / (1 + exp(-(2.0 * total + 0.0)))" in str(read_workbook(tmp_path / "t.xlsx"))
        assert_allclose(expit(2 * totals[:, 0]), estimator.predict_proba(X)[:, 1], rtol=1e-10)
    elif task == "softmax":
        assert_allclose(softmax(totals, axis=1), estimator.predict_proba(X), rtol=1e-10)
    else:
        assert_allclose(totals.squeeze(), estimator.predict(X), rtol=1e-10)


def test_workbook_has_special_values_derived_features_and_offset(tmp_path):
    X = make_loan_rows(n_rows=60)
    offset_terms = [term for term in RAMP_TERMS[:-1] if term is not STEP_TERMS[-1]]
    for model in (
        make_loan_model(link="log"),
        make_loan_model(offset_terms, link="log", offset_feature=INCOME),
    ):
        for estimator in attach_statistics(model, X), wrap_in_estimator(model):
            write_rating_tables(tmp_path / "t.xlsx", build_effects(estimator.model_))
            totals = recompute_totals(tmp_path / "t.xlsx", X)
            assert_allclose(totals[:, 0], estimator.predict(X), rtol=1e-10)


def test_workbook_states_positive_class_and_hazard_ratios(tmp_path):
    X = make_loan_rows(n_rows=30)
    estimator = attach_statistics(make_loan_model(outputs=replace(BINARY, positive_index=0)), X)
    write_rating_tables(tmp_path / "t.xlsx", build_effects(estimator.model_))
    assert "The probability of 'churned' is" in str(read_workbook(tmp_path / "t.xlsx")["Rule"])
    totals = recompute_totals(tmp_path / "t.xlsx", X)
    assert_allclose(expit(totals[:, 0]), estimator.predict_proba(X)[:, 0])

    baseline = BaselineHazard(np.array([1.0, 2]), np.array([0.1, 0.3]))
    estimator = attach_statistics(make_loan_model(baseline_hazard=baseline), X)
    write_rating_tables(tmp_path / "t.xlsx", build_effects(estimator.model_))
    assert_allclose(np.log(recompute_totals(tmp_path / "t.xlsx", X)[:, 0]), estimator.predict(X))
    assert read_workbook(tmp_path / "t.xlsx")["Baseline hazard"][1]["cumulative hazard"] == 0.3


def test_evidence_comes_from_training_or_from_given_rows(tmp_path):
    X = make_loan_rows()
    X_new = make_loan_rows(1, 300)
    estimator = attach_statistics(make_loan_model(link="log"), X, X[["age"]].to_numpy(float))
    estimator.set_params(loss="poisson")
    new_effects = get_effects(
        estimator, X_new, X_new.age, keep_training_reference=True, split_ranges=False
    )
    multipliers = []
    for rows, effects in (X, build_effects(estimator.model_)), (X_new, new_effects):
        write_rating_tables(tmp_path / "t.xlsx", effects)
        sheets = read_workbook(tmp_path / "t.xlsx")
        [sheet] = [pd.DataFrame(sheets[name]) for name in sheets if re.fullmatch(r"\d+ age", name)]
        assert sheet["rows"].sum() == len(rows)
        assert (sheet["rows"] * sheet["observed"]).sum() == pytest.approx(rows.age.sum(), rel=1e-5)
        assert ("90% band, lower" in sheet) == (rows is X_new)
        multipliers.append(sheet["multiplier"].tolist())
    assert multipliers[0] == multipliers[1]


def test_user_text_stays_text(tmp_path):
    names = ("=cmd()|[a]:*?/\\'", "#N/A", "\x1b[31m_x0041_", *SCHEMA.names[3:])
    model = replace(make_pair_model(1, "log"), schema=replace(SCHEMA, names=names))
    write_rating_tables(tmp_path / "t.xlsx", build_effects(model))
    workbook = openpyxl.load_workbook(tmp_path / "t.xlsx")
    cells = [cell for sheet in workbook for row in sheet.rows for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert {"=1+1", *names[:2]} <= {cell.value for cell in cells}
    with zipfile.ZipFile(tmp_path / "t.xlsx") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"<f>" not in content
    assert b"_x001B_[31m_x005F_x0041_" in content


def test_term_on_three_features_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"at most two features, but term \d+ reads [34]"):
        write_rating_tables(tmp_path / "t.xlsx", build_effects(make_random_model(0, "log")))
    assert not (tmp_path / "t.xlsx").exists()
