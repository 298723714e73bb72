"""The predictor, the lowered form and the file, on models with every kind of term and condition."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from random_models import TASKS, make_random_model, make_random_rows, wrap_in_estimator
from test_model_file import compute_documented_scores

from terseboost._data.schema import Schema
from terseboost._data.table import DenseTable, get_feature_values
from terseboost._kernels.model.predict import BLOCK_ROWS, MIN_BLOCK_ROWS
from terseboost._model.link import Link
from terseboost._model.lowering import evaluate_condition, lower_term
from terseboost._model.reader import read_model
from terseboost._model.terms import Condition, Term
from terseboost._model.writer import write_model
from terseboost._threads import Threads


def make_feature_values(model, seed):
    return get_feature_values(
        wrap_in_estimator(model)._read_features(make_random_rows(seed)), range(6)
    )


def compute_model_scores(model, feature_values):
    return model.compute_scores(DenseTable(model.schema, list(feature_values)), Threads(1))


@pytest.mark.parametrize(("seed", "task"), list(enumerate(TASKS)))
def test_predictor_lowered_form_and_file_agree(seed, task, tmp_path):
    model = make_random_model(seed, task)
    feature_values = make_feature_values(model, seed)
    scores = compute_model_scores(model, feature_values)
    lowered = model.make_initial_scores(feature_values.shape[1])
    for weights, factors in (
        product_term for term in model.terms for product_term in lower_term(term)
    ):
        lowered += (
            np.prod([f.evaluate(feature_values[f.feature]) for f in factors], axis=0)[..., None]
            * weights
        )
    assert_allclose(lowered, scores, atol=1e-12)

    path = tmp_path / "model.json"
    write_model(path, model, {})
    assert_array_equal(compute_model_scores(read_model(path)[0], feature_values), scores)
    document = json.loads(path.read_text(encoding="utf-8"))
    rows = feature_values.T.tolist()
    for row in rows:
        for j, categories in model.schema.categories.items():
            row[j] = categories[int(row[j])] if row[j] >= 0 else None
    assert_allclose([compute_documented_scores(document, row) for row in rows], scores, atol=1e-12)


@pytest.mark.parametrize("task", ["log", "quantile"])
def test_scores_are_independent_of_batch_size_and_storage(task):
    model = make_random_model(0, task, ["rule", "product"] * 40)
    X = np.ascontiguousarray(make_feature_values(model, 0).T)
    terms = tuple(t for t in model.terms if all(c.categories is None for c in t.conditions))
    estimator = wrap_in_estimator(replace(model, schema=Schema(6), terms=terms))
    expected = estimator.predict(X)
    assert_array_equal([estimator.predict(row[None])[0] for row in X], expected)
    assert_array_equal(estimator.predict(scipy.sparse.csr_array(X)), expected)


@pytest.mark.parametrize("row_count", [MIN_BLOCK_ROWS, BLOCK_ROWS, 2 * BLOCK_ROWS + 1])
def test_block_scores_equal_row_scores(row_count):
    model = make_random_model(1, "quantile", ["rule", "product", "tree"] * 20)
    values = np.tile(make_feature_values(model, 1), row_count)[:, :row_count]
    expected = [compute_model_scores(model, column[:, None])[0] for column in values.T]
    assert_array_equal(compute_model_scores(model, values), expected)


@pytest.mark.parametrize("density", [0.05, 0.9])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_sparse_scores_equal_dense_scores(density, dtype):
    model = make_random_model(0, "quantile", ["rule", "product"] * 40)
    terms = tuple(t for t in model.terms if all(c.categories is None for c in t.conditions))
    estimator = wrap_in_estimator(replace(model, schema=Schema(6), terms=terms))
    rng = np.random.default_rng(0)
    X = (rng.normal(0, 2, (20_000, 6)) * (rng.random((20_000, 6)) < density)).astype(dtype)
    assert_array_equal(estimator.predict(scipy.sparse.csr_array(X)), estimator.predict(X))


def test_ramp_values_and_size():
    ramp = Condition(0, threshold=1.0, missing=0.25, negated=True, ramp_end=3.0)
    values = [-np.inf, 1, 1.5, 3, np.inf, np.nan]
    expected = [1, 1, 0.75, 0, 0, 0.75]
    assert_array_equal(evaluate_condition(ramp, np.array(values)), expected)
    terms = (Term("rule", (ramp,), np.ones((1, 1))),)
    model = replace(
        make_random_model(0, "log"), schema=Schema(1), intercept=np.zeros(1), terms=terms
    )
    assert_allclose(wrap_in_estimator(model).predict(np.c_[values]), np.exp(expected))
    assert model.size == (1, 1, 1, 4)


def test_lookup_size_counts_distinct_weights():
    lookup = Term("lookup", (Condition(2, categories=np.arange(4)),), np.c_[[1.0, 2, 1, 0, 0]])
    assert replace(make_random_model(0, "log"), terms=(lookup,)).size.conditions == 3


def test_quantiles_never_cross():
    assert Link("quantile").compute_values(np.array([[1.0, 0, 2]])).tolist() == [[1, 1, 2]]
