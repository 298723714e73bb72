"""Running an exported model with the real tool. Each runner returns (scores, predictions)."""

import ctypes
import runpy
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from databases import SERVERS, require_tool, to_python_rows


def to_float_array(column):
    if column.dtype.kind == "M":
        return ((column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(seconds=1)).to_numpy()
    return column.to_numpy(float, na_value=np.nan)


def run_python(model, X, output_directory):
    model.export(output_directory / "model.py")
    module = runpy.run_path(output_directory / "model.py")
    rows = to_python_rows(X)
    if hasattr(model, "classes_"):
        probabilities = [module["predict_proba"](row) for row in rows]
        np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-9)
    row_dicts = [dict(zip(X, row, strict=True)) for row in rows]
    return list(map(module["predict_scores"], rows)), list(map(module["predict"], row_dicts))


def compile_library(path):
    require_tool(shutil.which("gcc"), "gcc")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "-xc", path, "-o", f"{path}.so", "-lm"], check=True)
    return ctypes.CDLL(f"{path}.so")


def run_c(model, X, output_directory, precision="double", tolerance=1e-9):
    model.export(output_directory / "model.c", precision=precision)
    c_type = getattr(ctypes, f"c_{precision}")
    library = compile_library(output_directory / "model.c")
    outputs = model.model_.outputs
    values = np.empty(X.shape, c_type)
    for j, name in enumerate(X):
        if j in model.model_.schema.categories:
            library.category_code.restype = c_type
            texts = [None if pd.isna(value) else str(value).encode() for value in X[name]]
            values[:, j] = [library.category_code(ctypes.c_long(j), text) for text in texts]
        else:
            values[:, j] = to_float_array(X[name])

    def call_per_row(function):
        out = np.empty((len(X), outputs.count), c_type)
        for row, result in zip(values, out, strict=True):
            function(row.ctypes, result.ctypes)
        return out

    scores = call_per_row(library.predict_scores)
    if outputs.task == "regression":
        return scores, call_per_row(library.predict_values)
    expected = model.predict_proba(X)[:, -outputs.count :]
    np.testing.assert_allclose(
        call_per_row(library.predict_probabilities), expected, atol=tolerance
    )
    if outputs.task == "multilabel":
        return scores, outputs.labels[(scores > 0) * 1]
    texts = (ctypes.c_char_p * len(outputs.labels)).in_dll(library, "class_labels")
    labels = {str(label).encode(): label for label in outputs.labels}
    return scores, [labels[texts[library.predict_class(row.ctypes)]] for row in values]


def run_onnx(model, X, output_directory):
    path = output_directory / "model.onnx"
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    feed = {}
    for graph_input in session.get_inputs():
        if graph_input.name == "X":
            feed["X"] = np.column_stack([to_float_array(X[name]) for name in X])
        elif graph_input.type == "tensor(string)":
            feed[graph_input.name] = X[graph_input.name].map(str).to_numpy(object, na_value="")
        else:
            feed[graph_input.name] = to_float_array(X[graph_input.name])
    if hasattr(model, "classes_"):
        probabilities = session.run(["probabilities"], feed)[0]
        np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-9)
    return session.run(["scores", "prediction"], feed)


def _make_sql_runner(database):
    def run(model, X, output_directory):
        result = database.run_export(
            model, X, output_directory, probabilities=hasattr(model, "classes_")
        )
        if hasattr(model, "classes_"):
            probabilities = result.filter(like="probability_").astype(float)
            np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-9)
        return result.filter(like="score_").to_numpy(), result.filter(like="prediction").to_numpy()

    run.__name__ = database.name
    return run


SQL_RUNNERS = list(map(_make_sql_runner, SERVERS))
run_sqlite, run_duckdb, run_postgres, run_mariadb, run_mysql = SQL_RUNNERS
ALL_RUNNERS = [run_python, run_c, run_onnx, *SQL_RUNNERS]
