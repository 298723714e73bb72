"""The fixed-point C export, run under the undefined-behaviour sanitizer."""

import ctypes
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import runners
from c_tools import STRICT_FLAGS, run_tool
from databases import require_tool
from numpy.testing import assert_allclose, assert_array_equal
from random_models import (
    TASKS,
    make_derived_model,
    make_derived_rows,
    make_random_model,
    make_random_rows,
    make_rule_regressor,
    wrap_in_estimator,
)

from terseboost._data.derived import compute_derived_values
from terseboost._data.schema import DerivedFeature, Outputs, Schema
from terseboost._inspection.scorecard import Scorecard
from terseboost._model.link import Link
from terseboost._model.lowering import lower_term
from terseboost._model.model import Model
from terseboost._model.statistics import TrainingStatistics, ValueRange
from terseboost._model.terms import Condition, Term

INT32_MAX = 2**31 - 1
MISSING = -(2**31)
EXTREME_INTEGERS = [MISSING, -INT32_MAX, -(2**30), -65536, -1, 0, 1, 3, 65535, 2**30, INT32_MAX]


class FixedPointExport:
    """Compiles an export with the sanitizer, and scales rows and results as its header says."""

    def __init__(self, exporter, schema, directory, **options):
        exporter.export(directory / "model.c", precision="int", **options)
        flags = ["-std=c99", *STRICT_FLAGS, "-O0", "-fsanitize=undefined", "-shared", "-fPIC"]
        run_tool(directory, "gcc", *flags, "model.c", "-o", "model.so")
        self.library = ctypes.CDLL(directory / "model.so")
        self.schema = schema
        definitions = re.findall(
            r"#define (\w+) (-?\d[\d.e+-]*)\b", (directory / "model.h").read_text()
        )
        self.macros = {name: float(value) for name, value in definitions}

    def encode_rows(self, X):
        rows = np.zeros(X.shape, np.int32)
        for macro, index in self.macros.items():
            if not macro.startswith("FEATURE_"):
                continue
            feature = int(index)
            column = X.iloc[:, feature]
            if feature in self.schema.categories:
                texts = [None if pd.isna(value) else str(value).encode() for value in column]
                code = self.library.category_code
                rows[:, feature] = [code(ctypes.c_long(feature), text) for text in texts]
            else:
                scale = self.macros[macro.replace("FEATURE_", "SCALE_", 1)]
                values = (runners.to_float_array(column) * scale).round()
                rows[:, feature] = np.nan_to_num(values.clip(-INT32_MAX, INT32_MAX), nan=MISSING)
        return rows

    def call(self, function_name, rows):
        function = getattr(self.library, function_name)
        if function_name in ("predict_class", "predict_points"):
            return np.array([function(row.ctypes) for row in rows])
        results = np.empty((len(rows), int(self.macros["N_OUTPUTS"])), np.int32)
        for row, result in zip(rows, results, strict=True):
            function(row.ctypes, result.ctypes)
        return results

    def get_output_macro(self, name):
        """Return a macro that is either shared by the outputs, or has a suffix for each."""
        return np.array([value for key, value in self.macros.items() if key.startswith(name)])

    def assert_scores_match(self, rows, expected):
        """Assert the header's error bound, and return it in the units of a score."""
        scales = self.get_output_macro("SCORE_SCALE")
        max_errors = self.get_output_macro("MAX_SCORE_ERROR")
        errors = np.abs(self.call("predict_scores", rows) - expected * scales)
        assert (errors <= max_errors + 1e-3).all(), (errors.max(axis=0), max_errors)
        return max_errors / scales


@pytest.fixture
def compile_export(tmp_path, capfd):
    def compile_estimator(estimator, exporter=None, **options):
        return FixedPointExport(exporter or estimator, estimator.model_.schema, tmp_path, **options)

    yield compile_estimator
    assert "runtime error" not in capfd.readouterr().err  # the sanitizer's reports


def attach_ranges(model, X):
    """Return an estimator of `model` with the statistics that a fit on X would store."""
    ranges = {}
    for feature in model.input_features - model.schema.categories.keys():
        values = runners.to_float_array(X.iloc[:, feature])
        values = values[np.isfinite(values)]
        ranges[feature] = ValueRange(values.min(), values.max(), bool((values % 1 == 0).all()))
    return wrap_in_estimator(replace(model, statistics=TrainingStatistics(ranges, {}, ())))


def make_extreme_rows(seed, n_rows, n_features):
    return np.random.default_rng(seed).choice(EXTREME_INTEGERS, (n_rows, n_features)).astype("i4")


def decode_rows(rows):
    """Return the values of integers whose scale is 1."""
    return pd.DataFrame(np.where(rows == MISSING, np.nan, rows))


@pytest.mark.parametrize("has_derived", [False, True])
@pytest.mark.parametrize(("seed", "task"), list(enumerate(TASKS)))
def test_random_models_match_within_error_bound(seed, task, has_derived, compile_export):
    X = make_derived_rows(seed) if has_derived else make_random_rows(seed)
    if has_derived:  # these dates exceed an int32, so they are given in units of 10 seconds
        X["due"] = X.due.dt.tz_convert("UTC").dt.floor("10s")
    model = (make_derived_model if has_derived else make_random_model)(seed, task)
    estimator = attach_ranges(model, X)
    is_classifier = model.outputs.task != "regression"
    export = compile_export(estimator, probabilities=is_classifier)
    rows = export.encode_rows(X)
    scores = estimator._compute_scores(X)

    max_error = export.assert_scores_match(rows, scores).max()

    assert max_error < 0.02
    if task == "log":
        values = export.call("predict_values", rows)[:, 0] / export.macros["VALUE_SCALE"]
        unit = 1 / export.macros["VALUE_SCALE"]
        assert_allclose(values, estimator.predict(X), rtol=1.1 * max_error, atol=unit)
    elif not is_classifier:
        values = export.call("predict_values", rows) / export.get_output_macro("SCORE_SCALE")
        assert_allclose(values, estimator.predict(X), rtol=0, atol=max_error)
    else:
        probabilities = export.call("predict_probabilities", rows) / 65536
        expected = estimator.predict_proba(X)[:, -model.outputs.count :]
        assert_allclose(probabilities, expected, rtol=0, atol=max_error)
    if model.outputs.task in ("binary", "multiclass"):
        labels = model.outputs.labels[export.call("predict_class", rows)]
        assert np.mean(labels == estimator.predict(X)) > 0.99  # a near tie may round either way
    extreme_rows = make_extreme_rows(seed, 300, X.shape[1])
    export.call("predict_probabilities" if is_classifier else "predict_values", extreme_rows)


def make_sensor_model(seed, n_classes, n_conditions=60, span=4096):
    """Return a classifier of ten whole-number inputs, with the shapes of terms that a fit gives."""
    rng = np.random.default_rng(seed)
    X = rng.integers(span, size=(500, 10))
    terms = []
    while n_conditions > 0:
        kind, length = [("rule", 1), ("product", 2), ("rule", 3), ("product", 3)][
            rng.choice(4, p=[0.6, 0.3, 0.07, 0.03])
        ]
        conditions = []
        for _ in range(length):
            start = float(rng.integers(0.7 * span))
            end = start + float(rng.integers(1, 0.3 * span)) if rng.random() < 0.8 else None
            missing = rng.random() if end else False
            conditions.append(
                Condition(int(rng.integers(10)), start, missing, None, rng.random() < 0.5, end)
            )
        weights = rng.normal(0, 0.7, (1, n_classes))
        term = Term(kind, tuple(conditions), weights)
        factors = lower_term(term)[0].factors
        mean = np.prod([factor.evaluate(X[:, factor.feature]) for factor in factors], axis=0).mean()
        terms.append(term._replace(coverage=mean if kind == "rule" else (1 + mean) / 2))
        n_conditions -= length
    model = Model(
        schema=Schema(10),
        outputs=Outputs("multiclass", n_classes, np.arange(n_classes)),
        intercept=rng.normal(size=n_classes),
        terms=tuple(terms),
        link=Link("softmax"),
    )
    return attach_ranges(model, pd.DataFrame(X)), X.astype(np.int32)


@pytest.mark.parametrize(("n_classes", "span"), [(3, 16), (7, 4096), (26, 2**31 - 1)])
def test_whole_numbers_are_unscaled_and_never_overflow(n_classes, span, compile_export):
    estimator, X = make_sensor_model(n_classes, n_classes, span=span)
    export = compile_export(estimator)
    rows = np.vstack([X, make_extreme_rows(0, 500, 10)])

    export.assert_scores_match(rows, estimator.decision_function(decode_rows(rows)))

    classes = export.call("predict_class", rows)
    assert_array_equal(classes, export.call("predict_scores", rows).argmax(axis=1))
    assert np.mean(classes == estimator.predict(decode_rows(rows))) >= 0.995


def test_sixty_conditions_fit_cortex_m0_budget(tmp_path):
    require_tool(shutil.which("arm-none-eabi-gcc"), "arm-none-eabi-gcc")
    emulator = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "cortex_m0.py")
    estimator, X = make_sensor_model(0, n_classes=7)
    estimator.export(tmp_path / "model.c", precision="int")
    firmware = emulator["link_function"](tmp_path / "model.c", "predict_class")
    classes, instruction_counts = emulator["run_function"](firmware, X[:50])
    assert_array_equal(classes, estimator.predict(X[:50]))
    assert firmware.flash_size <= 2500
    assert instruction_counts.mean() <= 1500


def test_arithmetic_on_extreme_integers_saturates(compile_export):
    kinds = "sum", "difference", "ratio"
    schema = Schema(2).replace_derived([DerivedFeature(kind, (0, 1)) for kind in kinds])
    thresholds = [[-2e9, -1, 0, 4, 2e9]] * 2 + [[-1000, -1, -0.3, 0, 0.3, 1, 1000]]
    conditions = [
        Condition(feature, threshold, missing=True)
        for feature, values in enumerate(thresholds, 2)
        for threshold in values
    ]
    integers = [*EXTREME_INTEGERS, -10, 10, -3]
    rows = np.array([(a, b) for a in integers for b in integers], np.int32)
    estimator = attach_ranges(make_rule_regressor(schema, *conditions).model_, decode_rows(rows))
    export = compile_export(estimator)
    assert export.assert_scores_match(rows, estimator.predict(decode_rows(rows))[:, None]) < 0.5


@pytest.mark.parametrize("part", ["hour", "day_of_month", "month", "day_of_year"])
def test_calendar_parts_match_on_every_day(part, compile_export):
    derived = DerivedFeature("calendar", (0,), part, utc_offset=-12_600)
    schema = Schema(1, kinds={0: "date"}).replace_derived([derived])
    export = compile_export(make_rule_regressor(schema, Condition(1, 0.0, ramp_end=512.0)))
    seconds = np.arange(-INT32_MAX, INT32_MAX, 86_399)[: 50_000 if part == "day_of_year" else 2000]
    scores = export.call("predict_scores", seconds.astype(np.int32)[:, None])[:, 0]
    expected = compute_derived_values(derived, [seconds.astype(float)])
    assert_array_equal(scores * 512.0 / export.macros["SCORE_SCALE"], expected)


def test_targets_of_different_magnitudes_keep_their_precision(compile_export):
    X = make_random_rows(0)
    model = make_random_model(0, "identity")
    units = np.array([1e-20, 1e12])
    terms = tuple(term._replace(weights=term.weights * units) for term in model.terms)
    estimator = attach_ranges(replace(model, terms=terms, intercept=1e4 * units), X)
    export = compile_export(estimator)
    max_errors = export.assert_scores_match(export.encode_rows(X), estimator.predict(X))
    assert (max_errors < 0.02 * units).all()


@pytest.mark.parametrize("task", ["softmax", "log"])
def test_model_without_terms_gives_intercept(task, compile_export):
    model = make_random_model(0, task, kinds=())
    export = compile_export(wrap_in_estimator(model))
    assert export.assert_scores_match(make_extreme_rows(0, 3, 6), model.intercept) < 1e-6


def test_missing_offset_gives_missing_outputs(compile_export):
    X = make_derived_rows(0, 30)
    export = compile_export(attach_ranges(make_derived_model(0, "binary"), X), probabilities=True)
    rows = export.encode_rows(X.assign(**{"log exposure": np.nan}))
    assert set(export.call("predict_class", rows)) == {-1}
    assert set(export.call("predict_probabilities", rows)[:, 0]) == {MISSING}


def test_scorecard_points_are_exact(compile_export):
    X = make_random_rows(0)
    model = make_random_model(0, "binary", kinds=["rule"] * 60)
    terms = [term for term in model.terms if len(term.conditions) == 1]
    terms = tuple(term for term in terms if term.conditions[0].ramp_end is None)
    estimator = wrap_in_estimator(replace(model, terms=terms))
    scorecard = Scorecard(estimator.model_, 0, 1, 200, None)
    with pytest.warns(UserWarning, match="does not record which features are whole"):
        export = compile_export(estimator, scorecard)
    assert_array_equal(export.call("predict_points", export.encode_rows(X)), scorecard.points(X))


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([Condition(0, 1e-12), Condition(0, 1e-11), Condition(0, 0.5)], "between 1e-12 and 1e-11"),
        ([Condition(0, 1e6, ramp_end=1e6 + 1e-4)], "cannot resolve 'x0'"),
    ],
)
def test_insufficient_resolution_raises(conditions, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        make_rule_regressor(Schema(1), *conditions).export(tmp_path / "model.c", precision="int")


def test_linear_term_without_training_range_raises(tmp_path):
    estimator = wrap_in_estimator(make_random_model(0, "log", kinds=["linear"]))
    with pytest.raises(ValueError, match="needs the training range"):
        estimator.export(tmp_path / "model.c", precision="int")


@pytest.mark.parametrize(
    ("toolchain", "flags"),
    [
        ("arm-none-eabi", "-mcpu=cortex-m0 -mthumb -Os"),
        ("arm-none-eabi", "-mcpu=cortex-m0 -mthumb -O2"),
        ("avr", "-mmcu=atmega328p -Os"),
    ],
)
def test_objects_have_no_undefined_symbols(toolchain, flags, tmp_path):
    estimators = {
        "derived": attach_ranges(make_derived_model(0, "one_vs_rest"), make_derived_rows(0)),
        "wide": make_sensor_model(0, 26)[0],
    }
    for prefix, estimator in estimators.items():
        estimator.export(tmp_path / "model.c", precision="int", prefix=prefix, probabilities=True)
        compiler = [f"{toolchain}-gcc", "-std=c99", *STRICT_FLAGS, *flags.split()]
        run_tool(tmp_path, *compiler, "-c", "model.c")
        assert run_tool(tmp_path, f"{toolchain}-nm", "-u", "model.o") == ""
    run_tool(tmp_path, "g++", *STRICT_FLAGS, "-fsyntax-only", "model.c")


AVR_MAIN = """
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#include <stdlib.h>
#include "model.h"
static const int32_t rows[][N_FEATURES] PROGMEM = {%s};
static void uart_write(const char *text) {
    for (; *text; text++) { loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = *text; }
}
int main(void) {
    int32_t x[N_FEATURES], p[N_OUTPUTS];
    char text[16];
    UCSR0B = 1 << TXEN0;
    for (unsigned row = 0; row < sizeof rows / sizeof *rows; row++) {
        memcpy_P(x, rows[row], sizeof x);
        x[FEATURE_SHOP] = category_code(FEATURE_SHOP, strcpy_P(text, PSTR("13")));
        predict_probabilities(x, p);
        uart_write(strcpy_P(text, PSTR("row ")));
        uart_write(ltoa(p[0], text, 10));
        uart_write(strcpy_P(text, PSTR("\\n")));
    }
    cli();
    sleep_mode();
}
"""


@pytest.mark.parametrize("task", ["binary", "softmax"])
def test_atmega_gives_same_integers_without_static_ram(task, compile_export, tmp_path):
    X = make_derived_rows(1, 40)
    export = compile_export(attach_ranges(make_derived_model(1, task), X), probabilities=True)
    rows = np.vstack([export.encode_rows(X), make_extreme_rows(0, 40, X.shape[1])])
    rows[:, 3] = export.library.category_code(ctypes.c_long(3), b"13")
    initializer = str(rows.tolist())[1:-1].replace("[", "{").replace("]", "}")
    (tmp_path / "main.c").write_text(AVR_MAIN % initializer)
    compiler = ["avr-gcc", "-mmcu=atmega328p", "-std=c99", "-Os"]
    run_tool(tmp_path, *compiler, "main.c", "model.c", "-o", "main.elf")
    assert run_tool(tmp_path, "avr-size", "main.elf").splitlines()[1].split()[1:3] == ["0", "0"]
    output = run_tool(tmp_path, "simavr", "-m", "atmega328p", "-f", "16000000", "main.elf")
    printed = list(map(int, re.findall(r"row (-?\d+)", output)))
    assert printed == export.call("predict_probabilities", rows)[:, 0].tolist()
