"""How the time and memory of each operation on a fitted model grow with its input.

Usage: python benchmarks/inspection.py [PART...]
"""

import contextlib
import io
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import print_header, print_row, run_parts
from threadpoolctl import threadpool_limits

from terseboost import TerseClassifier, TerseSurvival
from terseboost._cli.app import app

MIN_SECONDS = 0.1  # a faster operation is repeated
TERMS_PER_COLUMN = 2
LISTED_EFFECTS = 10


class Shape(NamedTuple):
    rows: int = 2000
    columns: int = 5
    classes: int = 2
    categories: int = 50


BASE_SHAPE = Shape()
# Each dimension's (base, ten times) shapes.
SCALED_SHAPES = {
    "Rows": (BASE_SHAPE, Shape(rows=20_000)),
    "Columns": (BASE_SHAPE, Shape(columns=50)),
    "Classes": (Shape(classes=3), Shape(classes=30)),
    "Categories": (BASE_SHAPE, Shape(categories=500)),
}


def generate_data(shape):
    """Every column and category has an effect, so that the model grows with them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape.rows, shape.columns)).round(3)
    codes = rng.integers(shape.categories, size=shape.rows)
    signal = np.column_stack([np.tanh(X), X[:, 0] * X[:, 1]])
    scores = signal @ rng.normal(size=(shape.columns + 1, shape.classes))
    scores += rng.normal(size=(shape.categories, shape.classes))[codes]
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    times = rng.exponential(np.exp(-scores[:, 0] / scores[:, 0].std()))
    outcomes = pd.DataFrame({"event": times < 2, "time": np.minimum(times, 2)})
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {code}" for code in codes])
    return frame, np.column_stack([X, codes]), y, outcomes


def fit_model(estimator, X, y):
    """Return a model whose term count depends only on the column count, so shapes compare."""
    model = estimator.fit(X[: BASE_SHAPE.rows], y[: BASE_SHAPE.rows])
    dropped_terms = range(TERMS_PER_COLUMN * X.shape[1], model.size_.terms)
    return model.without_terms(dropped_terms).refit(X, y)


def run_command(command):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        exit_code = app(command.split(), standalone_mode=False)
    if exit_code:
        raise RuntimeError(f"`terseboost {command}` exited with code {exit_code}.")


def list_effect_records(model, *data):
    """Decompose the model, and tabulate its strongest effects. Others are tabulated on demand."""
    return [effect.records for effect in model.get_effects(*data)[:LISTED_EFFECTS]]


def create_operations(shape, interface):
    """Return the operations by name. Their files are in the working directory."""
    frame, array, y, outcomes = generate_data(shape)
    X = array if interface == "arrays" else frame
    options = {"effort": "quick", "categorical_features": [shape.columns], "n_jobs": 1}
    model = fit_model(TerseClassifier(**options), X, y)
    step_model = fit_model(TerseClassifier(max_factors=2, ramps=False, **options), X, y)
    if interface in ("commands", "documents"):
        model.save("m.json")
        step_model.save("steps.json")
        frame.assign(y=y).to_csv("data.csv", index=False)
        commands = {
            "show": "show m.json",
            "show with rows": "show m.json data.csv --target y",
            "predict --reasons": "predict m.json data.csv --reasons 3 -o p.csv",
            "drift": "drift m.json data.csv",
            "evaluate": "evaluate m.json data.csv --target y",
            "edit --refit": "edit m.json --drop 0 --refit data.csv --target y -o e.json",
            "export C": "export m.json -o m.c",
        }
        if shape.classes == 2:
            commands["scorecard"] = "scorecard steps.json"
        if interface == "documents":
            commands = {
                "report": "report m.json data.csv --target y -o r.html",
                "rating tables": "export steps.json data.csv --target y -o t.xlsx",
            }
        return {name: partial(run_command, command) for name, command in commands.items()}
    rule = [{"feature": 0 if interface == "arrays" else "x0", "at_least": 0.5}]
    operations = {
        "get_effects": partial(list_effect_records, model),
        "get_effects with rows": partial(list_effect_records, model, X, y),
        "summary": lambda: str(model.summary()),
        "explain": partial(model.explain, X),
        "reasons": partial(model.reasons, X),
        "check_drift": partial(model.check_drift, X),
        "evaluate": partial(model.evaluate, X, y),
        "edits": lambda: model.without_terms(0).with_rule(rule),
        "refit": partial(model.refit, X, y),
    }
    for suffix in "c", "sql", "onnx", "py":
        operations[f"export .{suffix}"] = partial(model.export, f"m.{suffix}")
    if shape.classes == 2:
        survival_model = fit_model(TerseSurvival(**options), X, outcomes)
        operations |= {
            "scorecard": lambda: (str(card := step_model.scorecard()), card.points(X)),
            "survival fit": partial(TerseSurvival(**options).fit, X, outcomes),
            "survival evaluate": partial(survival_model.evaluate, X, outcomes),
            "survival curves": partial(survival_model.predict_survival_function, X, [0.5, 1]),
        }
    return operations


def measure_operation(operation, traces_memory):
    """Return the minimum CPU seconds, and the peak bytes of Python and NumPy."""
    peak_bytes = np.nan
    if traces_memory:
        tracemalloc.start()
        operation()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    durations = []
    while sum(durations) < MIN_SECONDS and len(durations) < 5:
        start_time = time.process_time()
        operation()
        durations.append(time.process_time() - start_time)
    return np.array([min(durations), peak_bytes])


def print_scaling(interface):
    @cache
    def measure_shape(shape):
        operations = create_operations(shape, interface)
        # Tracing the allocations of matplotlib and openpyxl would take minutes.
        traces_memory = interface != "documents"
        return {name: measure_operation(call, traces_memory) for name, call in operations.items()}

    tiny_shape = Shape(rows=200)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for operation in create_operations(tiny_shape, interface).values():
            operation()  # loads the modules and the kernels
        title = f"{interface.capitalize()}: CPU time, and (time, memory) ratios at ten times"
        print_header(title, "Operation", "200 rows, ms", "2,000 rows, ms", *SCALED_SHAPES)
        for name in measure_shape(BASE_SHAPE):
            cells = [
                f"{1e3 * measure_shape(shape)[name][0]:.1f}" for shape in (tiny_shape, BASE_SHAPE)
            ]
            for shapes in SCALED_SHAPES.values():
                small, large = (measure_shape(shape).get(name) for shape in shapes)
                ratios = () if small is None else large / small
                cells.append(", ".join(f"{ratio:.1f}" for ratio in ratios if np.isfinite(ratio)))
            print_row(name, *cells)


def run_frames():
    print_scaling("frames")


def run_arrays():
    print_scaling("arrays")


def run_commands():
    print_scaling("commands")


def run_documents():
    print_scaling("documents")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        run_parts([run_frames, run_arrays, run_commands, run_documents], sys.argv[1:])
