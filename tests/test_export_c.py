"""The C export on microcontrollers, in single precision, and linked with other models."""

import ctypes
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import runners
from c_tools import STRICT_FLAGS, run_tool
from numpy.testing import assert_allclose
from random_models import (
    TASKS,
    make_derived_model,
    make_random_model,
    make_random_rows,
    make_rule_regressor,
    wrap_in_estimator,
)

from terseboost._data.schema import DerivedFeature, Schema
from terseboost._model.terms import Condition


@pytest.mark.parametrize(("seed", "task"), list(enumerate(TASKS)))
def test_single_precision_matches_to_five_decimals(seed, task, tmp_path):
    model = wrap_in_estimator(make_random_model(seed, task))
    X = make_random_rows(seed)
    X["day"] = X.day.dt.floor("D")  # a float holds only every 128th second
    scores, _ = runners.run_c(model, X, tmp_path, "float", tolerance=1e-5)
    assert_allclose(scores, model._compute_scores(X), rtol=0, atol=1e-5)


def test_threshold_separates_adjacent_floats(tmp_path):
    low = np.float32(0.3)
    high = np.nextafter(low, np.float32(1))
    X = pd.DataFrame({"x": [low, high]})
    model = make_rule_regressor(
        Schema(1, ("x",)), Condition(0, 0.9 * float(low) + 0.1 * float(high))
    )
    assert runners.run_c(model, X, tmp_path, "float")[0].ravel().tolist() == [0, 1]


def test_single_precision_keeps_whole_hours(tmp_path):
    schema = Schema(1, ("time",), kinds={0: "date"})
    schema = schema.replace_derived([DerivedFeature("calendar", (0,), "hour", 7200)])
    model = make_rule_regressor(schema, Condition(1, 0.0, ramp_end=32.0))
    X = pd.DataFrame({"time": pd.date_range("2026-12-30", periods=100, freq="h")})
    assert_allclose(runners.run_c(model, X, tmp_path, "float")[0][:, 0], model.predict(X))


def test_survival_follows_baseline_hazard_and_needs_offset(tmp_path):
    model = make_derived_model(0, "survival")
    wrap_in_estimator(model).export(tmp_path / "model.c")
    library = runners.compile_library(tmp_path / "model.c")
    library.predict_survival.restype = ctypes.c_double
    x = np.ones(model.schema.n_inputs)
    score = np.empty(1)
    library.predict_scores(x.ctypes, score.ctypes)
    times = [0.5, 1.0, 1.5, 2.0, 9.0]
    survival = [library.predict_survival(x.ctypes, ctypes.c_double(time)) for time in times]
    assert_allclose(survival, np.exp(-np.array([0, 0.1, 0.1, 0.3, 0.3]) * np.exp(score)))
    x[model.offset_feature] = np.nan
    assert np.isnan(library.predict_survival(x.ctypes, ctypes.c_double(1.0)))


def test_comment_delimiters_in_labels_stay_in_comment(tmp_path):
    model = make_derived_model(0, "binary")
    outputs = replace(model.outputs, labels=np.array(["*/ #error /*", "??/\n"]))
    wrap_in_estimator(replace(model, outputs=outputs)).export(tmp_path / "m.c", precision="float")
    run_tool(tmp_path, "gcc", "-std=c99", *STRICT_FLAGS, "-Wdouble-promotion", "-c", "m.c")
    run_tool(tmp_path, "avr-gcc", "-mmcu=atmega328p", "-std=c99", *STRICT_FLAGS, "-c", "m.c")


def test_float_overflow_raises(tmp_path):
    with pytest.raises(ValueError, match="too large for a float"):
        make_rule_regressor(Schema(1), Condition(0, 1e40)).export(
            tmp_path / "model.c", precision="float"
        )


TWO_MODELS_MAIN = """
#include <stdio.h>
#include "a.h"
#include "b.h"
int main(void) {
    double x[A_N_FEATURES] = {0};
    float y[B_N_FEATURES] = {0}, value;
    x[A_FEATURE_GROSSE] = 0.5;
    x[A_FEATURE_THE_COLOUR] = a_category_code(A_FEATURE_THE_COLOUR, "red");
    x[A_FEATURE_SHOP] = a_category_code(A_FEATURE_SHOP, "11");
    y[B_FEATURE_X_Y_2] = 3;
    b_predict_values(y, &value);
    printf("%s %g", a_class_labels[a_predict_class(x)], value);
    return 0;
}
"""


@pytest.mark.parametrize("compilers", [("gcc", "gcc"), ("gcc", "g++"), ("g++", "g++")])
def test_two_models_link_in_c_and_cpp(compilers, tmp_path):
    first = wrap_in_estimator(make_random_model(0, "softmax"))
    first.export(tmp_path / "a.c", prefix="a")
    second = make_rule_regressor(Schema(2, ("x y", "x-y")), Condition(0, 1.0), Condition(1, 1.0))
    second.export(tmp_path / "b.c", prefix="b", precision="float")
    (tmp_path / "main.c").write_text(TWO_MODELS_MAIN)
    run_tool(tmp_path, compilers[0], *STRICT_FLAGS, "-c", "a.c", "b.c")
    run_tool(tmp_path, compilers[1], *STRICT_FLAGS, "main.c", "a.o", "b.o", "-lm")
    row = pd.DataFrame(
        [[0, 0.5, "red", 11, False, pd.Timestamp(0)]], columns=first.feature_names_in_
    )
    assert run_tool(tmp_path, "./a.out") == f"{first.predict(row)[0]} 2"


def test_user_header_is_not_overwritten(tmp_path):
    model = wrap_in_estimator(make_random_model(0, "log"))
    header = tmp_path / "model.h"
    for prefix in None, "a":
        model.export(tmp_path / "model.c", prefix=prefix)
    assert "a_predict_values" in header.read_text()
    header.write_text("/* mine */")
    model.export(tmp_path / "model.c")
    with pytest.raises(FileExistsError, match="did not write"):
        model.export(tmp_path / "model.c", prefix="a")
    assert header.read_text() == "/* mine */"


@pytest.mark.parametrize("task", ["one_vs_rest", "log"])
def test_float_export_uses_no_double_arithmetic_on_cortex_m0(task, tmp_path):
    wrap_in_estimator(make_random_model(0, task)).export(tmp_path / "model.c", precision="float")
    flags = "-mcpu=cortex-m0", "-mthumb", "-std=c99", "-Wdouble-promotion"
    run_tool(tmp_path, "arm-none-eabi-gcc", *flags, *STRICT_FLAGS, "-c", "model.c")
    undefined_symbols = set(run_tool(tmp_path, "arm-none-eabi-nm", "-uj", "model.o").split()) - {
        "expf",
        "memcpy",
        "memset",
    }
    assert undefined_symbols
    assert all(
        re.fullmatch(r"__aeabi_(f[^2]+|f2u?iz|u?i2f)|__gnu_thumb.*", symbol)
        for symbol in undefined_symbols
    )


AVR_MAIN = """
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#include <math.h>
#include <stdlib.h>
#include "model.h"
static const float rows[][N_FEATURES] PROGMEM = {%s};
static void uart_write(const char *text) {
    for (; *text; text++) { loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = *text; }
}
int main(void) {
    float x[N_FEATURES], p[N_OUTPUTS];
    char text[40];
    UCSR0B = 1 << TXEN0;
    for (unsigned row = 0; row < sizeof rows / sizeof *rows; row++) {
        memcpy_P(x, rows[row], sizeof x);
        x[FEATURE_THE_COLOUR] = category_code(FEATURE_THE_COLOUR, strcpy_P(text, PSTR("red")));
        x[FEATURE_SHOP] = category_code(FEATURE_SHOP, strcpy_P(text, PSTR("13")));
        predict_probabilities(x, p);
        uart_write(strcpy_P(text, PSTR("row ")));
        uart_write(strcpy_P(text, (const char *)pgm_read_word(&class_labels_P[predict_class(x)])));
        uart_write(strcpy_P(text, PSTR(" ")));
        uart_write(dtostrf(p[0], 0, 7, text));
        uart_write(strcpy_P(text, PSTR("\\n")));
    }
    cli();
    sleep_mode();
}
"""


@pytest.mark.parametrize("task", ["one_vs_rest", "softmax"])
def test_atmega_matches_predictions_without_static_ram(task, tmp_path):
    model = make_random_model(3, task)
    X = make_random_rows(3, 25)
    outputs = replace(model.outputs, labels=np.array(list("abcde")[: model.outputs.count]))
    model = wrap_in_estimator(replace(model, outputs=outputs))
    model.export(tmp_path / "model.c", precision="float")
    X["day"] = X.day.dt.floor("D")
    X.iloc[:, 2] = "red"
    X["shop"] = 13
    values = np.column_stack(
        [runners.to_float_array(X[name if index != 2 else "shop"]) for index, name in enumerate(X)]
    )
    rows = str(values.tolist())[1:-1].replace("[", "{").replace("]", "}").replace("nan", "NAN")
    (tmp_path / "main.c").write_text(AVR_MAIN % rows)
    mcu_flag = "-mmcu=atmega328p"
    run_tool(tmp_path, "avr-g++", mcu_flag, *STRICT_FLAGS, "-fsyntax-only", "model.c")
    run_tool(tmp_path, "avr-gcc", mcu_flag, "-std=c99", *STRICT_FLAGS, "-c", "model.c")
    run_tool(
        tmp_path,
        "avr-gcc",
        mcu_flag,
        "-std=c99",
        "-Os",
        "main.c",
        "model.o",
        "-lm",
        "-o",
        "main.elf",
    )
    assert run_tool(tmp_path, "avr-size", "main.elf").splitlines()[1].split()[1:3] == [
        "0",
        "0",
    ]  # static RAM
    printed = re.findall(
        r"row (\w) (\d\.\d+)",
        run_tool(tmp_path, "simavr", "-m", "atmega328p", "-f", "16000000", "main.elf"),
    )
    assert [label for label, _ in printed] == model.predict(X).tolist()
    assert_allclose([float(p) for _, p in printed], model.predict_proba(X)[:, 0], atol=1e-5)
