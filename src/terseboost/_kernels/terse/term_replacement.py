"""Replacing one term of a weighted least squares model with the best of several candidates.

Every row is multiplied by the square root of its hessian. The intercept and a few *neighbors*, the
terms most correlated with the removed one, are refitted jointly with its replacement.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import helper, kernel
from ..struct_pointer import as_struct_pointer
from ..vectors import allocate_aligned_zeros, load, store
from .array_ops import LANES, dot
from .binned_data import (
    N_CONDITIONS,
    N_FIELDS,
    BinnedData,
    compute_term_values,
    convert_narrow_ramps,
    get_required_sign,
)

_ROUNDING_MARGIN = 2e-5  # relative excess on a sum of squares, larger than its float32 error
_CACHED_ROWS = 512  # rows whose channels fit in the cache together


class LeastSquaresModel(NamedTuple):
    """A weighted least squares model, and the scratch arrays for replacing its terms."""

    terms: np.ndarray
    values: np.ndarray  # (terms, rows), not multiplied by `sqrt_hessians`
    weights: np.ndarray  # float64 (terms + 1, outputs); the last row is the intercept
    sqrt_hessians: np.ndarray  # (rows,)
    residuals: np.ndarray  # (outputs, rows)
    ridge: float
    neighbors: np.ndarray  # int64 (terms, basis size): rows of `weights`, the intercept's first
    basis: np.ndarray  # (basis size, rows): an orthonormal basis of one term's neighbors
    # float64 (basis size, basis size): each basis vector as a linear combination of the neighbors
    basis_coefficients: np.ndarray
    weighted_values: np.ndarray  # (rows,): one term's values times `sqrt_hessians`
    weight_updates: np.ndarray  # float64 (3, outputs) scratch: for the old term and two candidates

    @classmethod
    def create(
        cls,
        terms: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray,
        sqrt_hessians: np.ndarray,
        residuals: np.ndarray,
        ridge: float,
        neighbors: np.ndarray,
    ) -> "LeastSquaresModel":
        """Create a model that shares the given arrays, and allocate its scratch arrays."""
        basis_size = neighbors.shape[1]
        return cls(
            terms=terms,
            values=values,
            weights=weights,
            sqrt_hessians=sqrt_hessians,
            residuals=residuals,
            ridge=float(ridge),
            neighbors=neighbors,
            basis=allocate_aligned_zeros((basis_size, len(sqrt_hessians)), np.float32),
            basis_coefficients=np.zeros((basis_size, basis_size)),
            weighted_values=allocate_aligned_zeros(sqrt_hessians.shape, np.float32),
            weight_updates=np.zeros((3, len(residuals))),
        )

    def copy_scratch(self) -> "LeastSquaresModel":
        """Return the same model with scratch arrays of its own."""
        return self.create(*self[: self._fields.index("basis")])


@helper
def _add_scaled(source: np.ndarray, scale: float, target: np.ndarray) -> None:
    """Compute `target += scale * source`."""
    for block in range(target.size // LANES):
        store(target, block, load(target, block, LANES) + load(source, block, LANES) * scale)


@helper
def _multiply_arrays(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for block in range(out.size // LANES):
        store(out, block, load(left, block, LANES) * load(right, block, LANES))


@helper
def _build_basis(model: LeastSquaresModel, neighbors: np.ndarray) -> None:
    """Orthonormalize `neighbors` by Gram-Schmidt, with the ridge added to the terms' norms."""
    basis = model.basis
    coefficients = model.basis_coefficients
    for j in range(len(basis)):
        vector = basis[j]
        if j:
            _multiply_arrays(model.values[neighbors[j]], model.sqrt_hessians, vector)
        else:  # the intercept's column is a copy of `sqrt_hessians`
            _add_scaled(vector, -1.0, vector)
            _add_scaled(model.sqrt_hessians, 1.0, vector)
        for k in range(len(basis)):
            coefficients[j, k] = j == k
        projected_squares = 0.0
        for i in range(j + 1):
            product = dot(vector, basis[i])
            for k in range(1, i + 1):
                product += model.ridge * coefficients[j, k] * coefficients[i, k]
            projection = product
            if i == j:  # subtracting this multiple of itself normalizes the vector
                projection = 1 - 1 / math.sqrt(product + _ROUNDING_MARGIN * projected_squares)
            if i:
                projected_squares += projection * projection
            _add_scaled(basis[i], -projection, vector)
            for k in range(i + 1):
                coefficients[j, k] -= projection * coefficients[i, k]


@helper
def _update_weights(
    model: LeastSquaresModel, term_index: int, weighted_values: np.ndarray, updates: np.ndarray
) -> None:
    """Add `updates` (outputs,) to a term's weights, and refit its neighbors' weights."""
    neighbors = model.neighbors[term_index]
    coefficients = model.basis_coefficients
    for output in range(len(updates)):
        residuals = model.residuals[output]
        _add_scaled(weighted_values, -updates[output], residuals)
        model.weights[term_index, output] += updates[output]
        for j in range(len(neighbors)):
            projection = dot(residuals, model.basis[j])
            _add_scaled(model.basis[j], -projection, residuals)
            for k in range(j + 1):
                model.weights[neighbors[k], output] += projection * coefficients[j, k]


@helper
def _compute_search_targets(model: LeastSquaresModel, term_index: int, targets: np.ndarray) -> None:
    """Write the residuals without a term, after refitting its neighbors, to `targets`.

    One target for several outputs is along the unit vector of ±weights whose sum is not negative.
    """
    weights = model.weights[term_index]
    is_projected = len(targets) < len(weights)
    sum_squares = total = 1e-300
    for output in range(len(weights)):
        sum_squares += weights[output] * weights[output]
        total += weights[output]
    scale = (-1 if total < 0 else 1) / math.sqrt(sum_squares)
    _multiply_arrays(model.values[term_index], model.sqrt_hessians, model.weighted_values)
    for index in range(len(targets)):
        target = targets[index]
        _add_scaled(target, -1.0, target)
        term_weight = 0.0
        for output in range(index, len(weights) if is_projected else index + 1):
            multiplier = weights[output] * scale if is_projected else 1.0
            _add_scaled(model.residuals[output], multiplier, target)
            term_weight += multiplier * weights[output]
        _add_scaled(model.weighted_values, term_weight, target)
        for j in range(len(model.basis)):
            _add_scaled(model.basis[j], -dot(target, model.basis[j]), target)


@kernel
def write_search_channels(
    model: LeastSquaresModel, term_index: int, targets: np.ndarray, channels: np.ndarray
) -> None:
    """Write the `channels` (rows, width) on which to search for a term's replacement.

    `targets` (1 or outputs, rows) is finite scratch. Of `model`, only the scratch arrays change.
    """
    model = as_struct_pointer(model)
    width = channels.shape[1]
    sqrt_hessians = model.sqrt_hessians
    n_rows = sqrt_hessians.size
    basis_size = len(model.basis)
    _build_basis(model, model.neighbors[term_index])
    _compute_search_targets(model, term_index, targets)
    for start in range(0, n_rows, _CACHED_ROWS):
        stop = start + _CACHED_ROWS
        for channel in range(1 + basis_size + len(targets)):
            if channel == 0:
                source = sqrt_hessians
            elif channel <= basis_size:
                source = model.basis[channel - 1]
            else:
                source = targets[channel - 1 - basis_size]
            sign = np.float32(-1 if channel > basis_size else 1)
            for row in range(start, stop if stop < n_rows else n_rows):
                value = load(source, row, 1) * load(sqrt_hessians, row, 1) * sign
                store(channels, row * width + channel, value)


@helper
def _compute_gain(
    model: LeastSquaresModel, weighted_values: np.ndarray, sign: int, weights: np.ndarray
) -> float:
    """Return the gain of a replacement term, and write its optimal `weights` (outputs,).

    Both are zero if the sum of the weights has the opposite sign to `sign`.
    """
    variance = dot(weighted_values, weighted_values) * (1 + _ROUNDING_MARGIN)
    for j in range(len(model.basis)):
        projection = dot(weighted_values, model.basis[j])
        variance -= projection * projection
    variance = abs(variance) + model.ridge
    sum_squares = sum_weights = 0.0
    for output in range(len(weights)):
        weight = dot(weighted_values, model.residuals[output]) / variance
        weights[output] = weight
        sum_squares += weight * weight
        sum_weights += weight
    if sign * sum_weights < 0:
        sum_squares = 0.0
        for output in range(len(weights)):
            weights[output] = 0.0
    return sum_squares * variance


@kernel
def replace_term(
    model: LeastSquaresModel,
    term_index: int,
    data: BinnedData,
    category_bins: np.ndarray,
    candidates: np.ndarray,
    condition_penalty: float,
    narrow_ramp_fraction: float,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Replace a term with the candidate of the best penalized gain, or only refit its weights.

    `model` must hold the scratch arrays that `write_search_channels` filled for this term.
    Ties go to the old term, and then to the first candidate. There are at most two `candidates`.
    `scratch` holds the last three arguments of `compute_term_values`.
    """
    bin_values, condition_values, candidate_values = scratch
    convert_narrow_ramps(data, candidates, narrow_ramp_fraction)
    compute_term_values(
        data, candidates, category_bins, bin_values, condition_values, candidate_values
    )
    model = as_struct_pointer(model)
    weighted_values = model.weighted_values
    removal = model.weight_updates[0]
    for output in range(len(removal)):
        removal[output] = -model.weights[term_index, output]
    _update_weights(model, term_index, weighted_values, removal)
    best_option = 0  # option 0 is the old term, and option i is candidate i - 1
    best_gain = -math.inf
    for option in range(len(candidates) + 1):
        if option:
            term = candidates[option - 1]
            option_values = candidate_values[option - 1]
        else:
            term = model.terms[term_index]
            option_values = model.values[term_index]
        _multiply_arrays(option_values, model.sqrt_hessians, weighted_values)
        sign = get_required_sign(data.columns, term, np.int64(-1))
        gain = _compute_gain(model, weighted_values, sign, model.weight_updates[option])
        penalized_gain = gain - condition_penalty * term[-1, N_CONDITIONS]
        if term[-1, N_CONDITIONS] and penalized_gain > best_gain:
            best_option = option
            best_gain = penalized_gain
    values = model.values[term_index]
    if best_option:
        _add_scaled(values, -1.0, values)
        _add_scaled(candidate_values[best_option - 1], 1.0, values)
        for index in range(candidates.shape[1]):
            for field in range(N_FIELDS):
                model.terms[term_index, index, field] = candidates[best_option - 1, index, field]
    _multiply_arrays(values, model.sqrt_hessians, weighted_values)
    _update_weights(model, term_index, weighted_values, model.weight_updates[best_option])
