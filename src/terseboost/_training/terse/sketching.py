"""Boosting many outputs at the cost of a few.

A batch of terms is found by boosting on a *sketch*: a few random linear combinations of the
gradients (Iosipoi and Vakhrushev, 2022). One Newton step then gives the whole batch its weights on
all outputs. So histograms are narrow, and the full arrays are read once for each batch.
"""

from collections.abc import Callable

import numpy as np

from ..._backend.term_rows import TermSearcher
from ..._kernels.losses import SQUARED, compute_gradients_hessians
from ..._kernels.terse.binned_data import MONOTONE
from ..._kernels.terse.boosting import BoostingParams, BoostingRows
from . import hyperparameters as hp
from .binned_model import count_conditions

TermFinder = Callable[[BoostingRows, BoostingParams, range], np.ndarray]


def count_search_outputs(output_count: int, column_fields: np.ndarray) -> int:
    """Return the outputs that a search sees. A sketch would hide the signs of monotone weights."""
    if output_count <= hp.MAX_UNSKETCHED_OUTPUTS or column_fields[:, MONOTONE].any():
        return output_count
    return hp.SKETCH_OUTPUTS


def _fill_sketch(
    rows: BoostingRows, sketch: BoostingRows, ridge: float, rng: np.random.Generator
) -> None:
    """Make `sketch` the least squares problem of random combinations of the outputs."""
    output_count = len(rows.scores)
    hessian_sums = rows.hessians @ np.ones(rows.hessians.shape[1], np.float32)
    scales = np.sqrt((hessian_sums.mean() + ridge) / (hessian_sums + ridge))
    directions = np.linalg.qr(rng.normal(size=(output_count, len(sketch.scores))))[0]
    hessian = np.full(output_count, 1 / output_count, np.float32) @ rows.hessians
    sketch.weights[0] = hessian
    np.matmul((directions.T * -scales).astype(np.float32), rows.gradients, out=sketch.targets)
    sketch.targets[:] /= np.maximum(hessian, np.float32(1e-20))
    sketch.scores[:] = 0


def _compute_joint_step(
    values: np.ndarray, rows: BoostingRows, params: BoostingParams
) -> np.ndarray:
    """Return the coefficients (terms, 2, outputs) of a damped Newton step on terms with `values`.

    For uncorrelated terms, damping the diagonal equals the learning rate. Correlated terms share
    their step, as they would in consecutive iterations.
    """
    design = np.vstack([np.ones_like(values[:1]), values])
    centers = values.mean(axis=1, keepdims=True)
    design[1:] -= centers  # keeps float32 sums accurate
    first, second = np.triu_indices(len(design))
    products = np.concatenate([design[index] * design[index:] for index in range(len(design))])
    moments = np.empty((len(rows.scores), len(design), len(design)))
    moments[:, first, second] = moments[:, second, first] = rows.hessians @ products.T
    gradients = (rows.gradients @ design.T).astype(float)
    hessian_sums = moments[:, 0, :1] + 1e-20
    means = moments[:, 0, 1:] / hessian_sums
    covariances = moments[:, 1:, 1:] - means[:, :, None] * moments[:, :1, 1:]
    diagonal = np.arange(len(values))
    rate = params.learning_rate
    # Inflating the diagonal outweighs single-precision rounding.
    variances = (
        np.abs(covariances[:, diagonal, diagonal]) + 1e-5 * moments[:, 1 + diagonal, 1 + diagonal]
    )
    covariances[:, diagonal, diagonal] = (variances + params.ridge) / rate
    right_side = means * gradients[:, :1] - gradients[:, 1:]
    limit = rate * params.max_step
    weights = np.linalg.solve(covariances, right_side[..., None])[..., 0].clip(-limit, limit)
    offsets = -weights * (means + centers.T)
    intercept_steps = -gradients[:, :1] / (hessian_sums + params.ridge)
    # Each term carries an equal part of what consecutive iterations would add to the intercept.
    intercept_rate = (1 - (1 - rate) ** len(values)) / len(values)
    offsets += intercept_rate * intercept_steps.clip(-params.max_step, params.max_step)
    return np.ascontiguousarray(np.stack([weights.T, offsets.T], axis=1), np.float32)


def boost_on_sketches(
    searcher: TermSearcher,
    find_terms: TermFinder,
    rows: BoostingRows,
    params: BoostingParams,
    loss_parameters: np.ndarray,
    iterations: range,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Run boosting iterations on `rows`, and return their terms and coefficients."""
    sketch_size = searcher.n_outputs
    scores, targets, gradients, hessians = np.empty((4, sketch_size, rows.scores.shape[1]), "f4")
    sketch = rows._replace(
        scores=scores,
        targets=targets,
        weights=np.empty_like(scores[:1]),
        gradients=gradients,
        hessians=hessians,
    )
    sketch_params = params._replace(loss=SQUARED)
    batch_count = -(-len(iterations) // hp.SKETCH_ITERATIONS)
    batches = []
    for batch in np.array_split(iterations, batch_count):
        compute_gradients_hessians(
            params.loss,
            loss_parameters,
            1.0,
            rows.scores,
            rows.targets,
            rows.weights,
            rows.gradients,
            rows.hessians,
            False,
        )
        _fill_sketch(rows, sketch, params.ridge, rng)
        terms = find_terms(sketch, sketch_params, range(batch[0], batch[-1] + 1))
        values = searcher.rows.evaluate_terms(terms, searcher.categories)
        values[count_conditions(terms) == 0] = 0
        coefficients = _compute_joint_step(values, rows, params)
        searcher.rows.add_to_scores(terms, searcher.categories, coefficients, rows.scores)
        batches.append((terms, coefficients))
    all_terms, all_coefficients = map(np.concatenate, zip(*batches, strict=True))
    return all_terms, all_coefficients
