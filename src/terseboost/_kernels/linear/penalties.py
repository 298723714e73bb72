"""Values, dual norms and proximal operators of the penalties.

A *group* is the columns of one feature: one for a numeric feature, one more if it has missing
values, and one per level for a categorical feature. Its weights are a flat *block* of (columns,
outputs). `group_start` holds the index of each group's first column.

    L1       the sum over outputs of the Euclidean norm over the group's columns
    L1_L2    the Euclidean norm of the block
    L1_LINF  the largest absolute weight in the block
    RIDGE    half the squared Euclidean norm of the block
"""

import math

import numpy as np

from ..jit import helper, kernel

L1 = 0
L1_L2 = 1
L1_LINF = 2
RIDGE = 3


@helper
def _compute_l2_norm(block: np.ndarray, offset: int, stride: int) -> float:
    """Return the Euclidean norm of `block[offset::stride]`."""
    total = 0.0
    for i in range(offset, block.size, stride):
        total += block[i] * block[i]
    return math.sqrt(total)


@helper
def compute_block_penalty(penalty: int, block: np.ndarray, n_outputs: int) -> float:
    """Return the penalty of one group's weights."""
    total = 0.0
    if penalty == L1:
        for k in range(n_outputs):
            total += _compute_l2_norm(block, k, n_outputs)
    elif penalty == L1_LINF:
        for i in range(block.size):
            total = abs(block[i]) if abs(block[i]) > total else total
    else:
        total = _compute_l2_norm(block, np.int64(0), np.int64(1))
    return total * total / 2 if penalty == RIDGE else total


@helper
def _compute_dual_norm(penalty: int, block: np.ndarray, n_outputs: int) -> float:
    """Return the dual norm of one block. RIDGE uses the Euclidean norm."""
    total = 0.0
    if penalty == L1:
        for k in range(n_outputs):
            norm = _compute_l2_norm(block, k, n_outputs)
            total = norm if norm > total else total
    elif penalty == L1_LINF:
        for i in range(block.size):
            total += abs(block[i])
    else:
        total = _compute_l2_norm(block, np.int64(0), np.int64(1))
    return total


@helper
def _apply_l2_prox(
    linear: np.ndarray, curvature: np.ndarray, strength: float, offset: int, stride: int
) -> None:
    """Apply the proximal operator of the L2 norm to `linear[offset::stride]` in place.

    Newton's method solves for the norm of the result.
    """
    excess = _compute_l2_norm(linear, offset, stride) - strength
    max_curvature = 0.0
    for i in range(offset, linear.size, stride):
        max_curvature = curvature[i] if curvature[i] > max_curvature else max_curvature
    norm = excess / max_curvature if excess > 0 else 0.0  # a lower bound; exact if uniform
    for _ in range(50 if excess > 0 and offset + stride < linear.size else 0):
        total = slope = 0.0
        for i in range(offset, linear.size, stride):
            inverse = 1 / (curvature[i] * norm + strength)
            square = (linear[i] * inverse) ** 2
            total += square
            slope += square * curvature[i] * inverse
        change = total * (math.sqrt(total) - 1) / slope
        norm += change
        if change <= 1e-8 * norm:
            break
    for i in range(offset, linear.size, stride):
        linear[i] = linear[i] * norm / (curvature[i] * norm + strength) if excess > 0 else 0.0


@helper
def _apply_linf_prox(linear: np.ndarray, curvature: np.ndarray, strength: float) -> None:
    """Apply the proximal operator of the L∞ norm in place.

    The clip limit increases until the set of clipped weights stops changing.
    """
    clip_limit = 0.0
    n_clipped = linear.size + 1
    while True:
        total = -strength
        total_curvature = 0.0
        count = 0
        for i in range(linear.size):
            if abs(linear[i]) > curvature[i] * clip_limit:
                total += abs(linear[i])
                total_curvature += curvature[i]
                count += 1
        if total <= 0 or count >= n_clipped:
            break
        clip_limit = total / total_curvature
        n_clipped = count
    for i in range(linear.size):
        unconstrained = linear[i] / curvature[i]
        linear[i] = (
            unconstrained
            if abs(unconstrained) < clip_limit
            else math.copysign(clip_limit, unconstrained) + 0.0
        )


@helper
def apply_prox(
    penalty: int, linear: np.ndarray, curvature: np.ndarray, strength: float, n_outputs: int
) -> None:
    """Overwrite `linear` with argmin_w Σ (curvature w²/2 - linear w) + strength penalty(w)."""
    if penalty == RIDGE or strength == 0:
        for i in range(linear.size):
            linear[i] /= curvature[i] + strength
    elif linear.size == 1 or (penalty == L1 and linear.size == n_outputs):
        for i in range(linear.size):
            excess = abs(linear[i]) - strength
            linear[i] = math.copysign(excess, linear[i]) / curvature[i] if excess > 0 else 0.0
    elif penalty == L1_LINF:
        _apply_linf_prox(linear, curvature, strength)
    else:
        stride = n_outputs if penalty == L1 else 1
        for offset in range(stride):
            _apply_l2_prox(linear, curvature, strength, offset, stride)


@kernel
def compute_group_norms(
    penalty: int,
    dual: bool,
    group_start: np.ndarray,
    values: np.ndarray,
    n_outputs: int,
    out: np.ndarray,
) -> None:
    """Write each group's penalty, or dual norm if `dual`. `values` is flat (columns, outputs)."""
    for group in range(out.size):
        block = values[group_start[group] * n_outputs : group_start[group + 1] * n_outputs]
        if dual:
            out[group] = _compute_dual_norm(penalty, block, n_outputs)
        else:
            out[group] = compute_block_penalty(penalty, block, n_outputs)


@kernel
def compute_group_violations(
    penalty: int,
    group_start: np.ndarray,
    strengths: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    n_outputs: int,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each group's optimality violation: the length of a unit proximal gradient step.

    It is 0 only at the optimum. For a zero group it is the gradient's distance from the dual ball,
    which is the square root of Duchi and Singer's score. `scratch` is (2, largest block size) of
    ones.
    """
    for group in range(out.size):
        offset = group_start[group] * n_outputs
        size = (group_start[group + 1] - group_start[group]) * n_outputs
        updated = scratch[0, :size]
        total = 0.0
        for i in range(size):
            updated[i] = weights[offset + i] - gradient[offset + i]
        apply_prox(penalty, updated, scratch[1, :size], strengths[group], n_outputs)
        for i in range(size):
            total += (updated[i] - weights[offset + i]) ** 2
        out[group] = math.sqrt(total)
