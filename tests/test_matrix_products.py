"""The trainers' matrix products, against NumPy's in double precision."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from terseboost import _threads
from terseboost._backend.matrix import StoredMatrix
from terseboost._data.partitioning import Partitioning
from terseboost._threads import ONE_THREAD, Threads
from terseboost._training.terse import linear_algebra


@pytest.mark.parametrize("n_dense", [0, 3])
@pytest.mark.parametrize("n_outputs", [1, 3, 4, 16, 39])
def test_design_matrix_products_match_dense_array(n_dense, n_outputs):
    rng = np.random.default_rng(n_outputs)
    dense = rng.normal(size=(70, 20)) * (rng.random((70, 20)) < 0.3)
    sparse_columns = sp.csc_array(dense[:, n_dense:])
    matrix = StoredMatrix(
        dense[:, :n_dense], sparse_columns, Partitioning.from_row_count(70), ONE_THREAD
    )
    weights = rng.normal(size=(n_outputs, 20)).T * (rng.random((20, 1)) < 0.7)
    values = rng.normal(size=(n_outputs, 70)).T
    assert_allclose(matrix.multiply(weights), dense @ weights, atol=1e-12)
    assert_allclose(matrix.multiply_transposed(values), dense.T @ values, atol=1e-12)
    assert_allclose(matrix.multiply_transposed(values, True), dense.T**2 @ values, atol=1e-12)


@pytest.mark.parametrize("n_outputs", [1, 5])
def test_term_products_match_numpy_for_any_thread_count(n_outputs, monkeypatch):
    monkeypatch.setattr(_threads, "_MIN_PARALLEL_OPERATIONS", 0)
    monkeypatch.setattr(linear_algebra, "_BLOCK_ELEMENTS", 1000)
    rng = np.random.default_rng(0)
    values = rng.random((37, 6000), np.float32)
    factors = rng.random((n_outputs, 6000), np.float32)
    weights = rng.normal(size=(37, n_outputs))
    hessian = factors[0]

    def compute_products(n_jobs):
        with Threads(n_jobs) as threads:
            return (
                linear_algebra.compute_scores(values, weights, weights[0], threads),
                linear_algebra.compute_term_sums(values, factors, threads),
                linear_algebra.compute_gram(values, hessian, 2.0, threads).matrix,
            )

    exact = values.astype(float)
    gram = np.cov(exact, aweights=hessian, bias=True) * hessian.sum() + 2 * np.eye(37)
    expected = weights.T @ exact + weights[0, :, None], exact @ factors.T, gram
    for serial, parallel, expected_product in zip(
        compute_products(1), compute_products(3), expected, strict=True
    ):
        assert_allclose(serial, expected_product, rtol=1e-4, atol=1e-3)
        assert_array_equal(serial, parallel)
