"""Setting the weights of a finished model from rows: for `refit`, and for a numeric `alpha`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._backend.factory import create_dense_matrix
from ..._data.dataset import Dataset
from ..._model.model import Model
from ..._model.predictor import Predictor
from ..._solver.objective import PENALTIES, Loss, Penalty
from ..._solver.solver import Solver
from ..._threads import Threads
from .final_weights import correct_weights
from .loss_problem import LossProblem
from .monotone import get_required_sign
from .objectives import Objective, pad_rows
from .unbinning import round_weights

_MAX_ELEMENTS = 1 << 29  # of the matrix of term values; a larger table is subsampled
_BLOCK_TERMS = 16
_MAX_ITER = 100


def _solve_with_signs(
    values: np.ndarray, loss: Loss, penalty: str, alpha: float, signs: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return the weights of the columns of `values` (rows, terms), and then the intercept.

    A weight that violates its entry of `signs` is fixed at 0.
    """
    point = start.copy()
    free_mask = np.ones(len(signs), bool)
    while True:
        ones = np.ones(np.count_nonzero(free_mask))
        norms = Penalty(PENALTIES[penalty], ones.astype(int), ones, ones < 0, ones)
        free_values = values if free_mask.all() else values[:, free_mask]
        matrix = create_dense_matrix(free_values, loss.partitioning, loss.threads)
        solver = Solver(matrix, loss, norms, max_iter=_MAX_ITER)
        solver.start_from(point[:-1][free_mask], point[-1])
        solver.solve(alpha, 1e-6)
        weights, intercept = loss.communicator.broadcast((solver.weights, solver.intercept))
        point[:-1][free_mask] = weights
        point[-1] = intercept
        violations = point[:-1] * signs[:, None] < 0
        point[:-1][violations] = 0
        if not violations.all(axis=1).any():
            return point
        free_mask &= ~violations.all(axis=1)


def compute_term_values(model: Model, data: Dataset, threads: Threads) -> np.ndarray:
    """Return each term's unweighted value on each row, as float32 (rows, terms)."""
    values = np.empty((data.n_rows, len(model.terms)), np.float32)
    for start in range(0, len(model.terms), _BLOCK_TERMS):
        block = model.terms[start : start + _BLOCK_TERMS]
        one_hot_terms = [
            term._replace(weights=row[None])
            for term, row in zip(block, np.eye(len(block)), strict=True)
        ]
        scores = np.zeros((data.n_rows, len(block)))
        Predictor(one_hot_terms, model.schema, len(block)).add_scores(scores, data.table, threads)
        values[:, start : start + len(block)] = scores
    return values


def _subsample_rows(data: Dataset, divisor: float) -> Dataset:
    if divisor <= 1:
        return data
    uniform_draws = data.partitioning.draw_uniform(np.random.default_rng(0))
    return data.take(np.flatnonzero(uniform_draws * divisor < 1))


def _solve_with_penalty(
    model: Model,
    data: Dataset,
    objective: Objective,
    parameter: Any,
    penalty: str,
    alpha: float,
    signs: np.ndarray,
    threads: Threads,
) -> np.ndarray:
    """Return the weights and the intercept that the sparse solver finds."""
    origin = np.zeros(objective.n_outputs)
    scale = np.ones(objective.n_outputs)
    if objective.refits_in_training_units:
        origin = objective.origin
        scale = objective.scale
        y = data.y if data.offset is None else data.y - data.offset[:, None]
        data = replace(data, y=(y - origin) / scale, offset=None)
    loss = Loss.from_dataset(objective.function.name, parameter, data, model.outputs, threads)
    start = np.vstack([*(term.weights for term in model.terms), model.intercept - origin]) / scale
    values = compute_term_values(model, data, threads)
    point = _solve_with_signs(values, loss, penalty, alpha, signs, start) * scale
    point[-1] += origin
    return point


def _compute_corrected_weights(
    model: Model, data: Dataset, objective: Objective, signs: np.ndarray, threads: Threads
) -> np.ndarray:
    """Return the weights and the intercept after `correct_weights`, on one machine."""
    link_scale = objective.function.link_scale
    row_data = objective.encode_rows(data)
    row_data = row_data._replace(offset=row_data.offset * link_scale).apply(pad_rows)
    problem = LossProblem(
        objective.validation_function,
        objective.parameters,
        row_data,
        pad_rows(data.weights),
        threads,
    )
    scale = objective.scale / link_scale
    prior = np.vstack([*(term.weights for term in model.terms), model.intercept - objective.origin])
    values = pad_rows(compute_term_values(model, data, threads).T)
    category_counts = np.array(
        [
            sum(len(c.categories) - 1 for c in term.conditions if c.categories is not None)
            for term in model.terms
        ]
    )
    point = (
        correct_weights(objective, problem, values, prior / scale, signs, category_counts) * scale
    )
    point[-1] += objective.origin
    return point


def refit_weights(
    model: Model,
    data: Dataset,
    objective: Objective,
    parameter: Any,
    penalty: str,
    alpha: float | None,
    monotone_signs: np.ndarray,
    threads: Threads,
) -> Model:
    """Return the model with weights for these rows, some of which may be 0.

    With an `alpha` they minimise the penalised loss. Otherwise they stay near the model's own.
    """
    rows = _subsample_rows(data, data.partitioning.n_rows * len(model.terms) / _MAX_ELEMENTS)
    signs = np.array(
        [get_required_sign(term, monotone_signs, model.schema) for term in model.terms], int
    )
    if alpha is None:
        point = _compute_corrected_weights(model, rows, objective, signs, threads)
    else:
        point = _solve_with_penalty(
            model, rows, objective, parameter, penalty, alpha, signs, threads
        )
    terms = tuple(
        term._replace(weights=row[None])
        for term, row in zip(model.terms, round_weights(point[:-1]), strict=True)
    )
    refitted = replace(model, terms=terms, intercept=point[-1])
    return replace(
        refitted, intercept=objective.calibrate_intercept(refitted, data, threads, model)
    )
