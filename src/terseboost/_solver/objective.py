"""The two terms of the objective: the loss and the penalty."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._communicator import Communicator
from .._data.dataset import Dataset
from .._data.partitioning import Partitioning
from .._data.schema import Outputs
from .._kernels.linear import penalties
from .._kernels.losses import ROW_LANES, SQUARED, compute_gradients_hessians
from .._losses.functions import LossFunction, get_loss_function, make_loss_targets
from .._threads import Threads

PENALTIES = {
    "l1": penalties.L1,
    "l1/l2": penalties.L1_L2,
    "l1/linf": penalties.L1_LINF,
    "l2": penalties.RIDGE,
}
_BLOCK_ELEMENTS = 1 << 14
# The solver's model of a multiclass loss ignores the curvature between classes, which makes the
# true curvature from one to two times that of a class alone.
MULTICLASS_HESSIAN_SCALE = 1.5
_SECANT_FRACTION = 0.2  # where a robust loss is linear, the hessian is this * secant slope
_MIN_HESSIAN = 1e-9


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A loss value and its derivatives with respect to `scores`. The arrays are (rows, outputs)."""

    value: float
    scores: np.ndarray
    gradient: np.ndarray
    intercept_gradient: np.ndarray  # (outputs,): the gradient's sum over all workers' rows
    assemble_hessian: Callable[[], np.ndarray]

    @cached_property
    def hessian(self) -> np.ndarray:
        """Assembled on demand, since most steps on dense columns reuse their Gram matrices."""
        return self.assemble_hessian()


def _split_target_blocks(targets: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """Split `targets` into row blocks, and return each block's slice and kernel-ready targets."""
    block_rows = ROW_LANES * max(1, _BLOCK_ELEMENTS // targets.shape[1] // ROW_LANES)
    blocks = [slice(start, start + block_rows) for start in range(0, len(targets), block_rows)]
    return [(rows, _transpose_and_pad(targets[rows])) for rows in blocks]


def _transpose_and_pad(values: np.ndarray) -> np.ndarray:
    """Convert (rows, outputs) to (outputs, rows), zero-padded to a multiple of `ROW_LANES` rows."""
    out = np.empty((values.shape[1], len(values) + -len(values) % ROW_LANES))
    out[:, : len(values)] = values.T
    out[:, len(values) :] = 0
    return out


@dataclass(frozen=True, eq=False)
class Loss:
    """A weighted mean loss over a fixed set of rows."""

    function: LossFunction
    parameters: np.ndarray  # each output's epsilon or power
    targets: np.ndarray  # (rows, outputs): values, or the probabilities of classes
    weights: np.ndarray  # (rows, 1) or (rows, outputs), divided by the total sample weight
    row_fractions: np.ndarray  # each row's fraction of the total sample weight
    partitioning: Partitioning
    threads: Threads
    _blocks: list[tuple[slice, np.ndarray]]  # row slices and their transposed, padded targets
    offset: np.ndarray | None = None  # (rows, 1), which the solver adds to its scores

    @classmethod
    def from_dataset(
        cls,
        name: str,
        parameter: Any,
        data: Dataset,
        outputs: Outputs,
        threads: Threads,
        targets: np.ndarray | None = None,
    ) -> Self:
        """Create loss `name` on `data`. Optional `targets`, possibly soft, replace `data.y`."""
        weights = data.compute_loss_weights()
        fractions = weights.mean(axis=1)
        missing = np.zeros(1, bool)
        if targets is None:
            targets, missing = make_loss_targets(data.y, outputs)
        total, n_missing = data.communicator.sum_each(fractions.sum(), np.count_nonzero(missing))
        if n_missing:
            weights = weights * ~missing
        total = total or 1.0
        return cls(
            function=get_loss_function(name, outputs.task),
            parameters=np.full(targets.shape[1], parameter, np.float64),
            targets=targets,
            weights=np.ascontiguousarray(weights / total),
            row_fractions=fractions / total,
            partitioning=data.partitioning,
            threads=threads,
            _blocks=_split_target_blocks(targets),
            offset=None if data.offset is None else data.offset[:, None],
        )

    @property
    def communicator(self) -> Communicator:
        return self.partitioning.communicator

    @property
    def n_outputs(self) -> int:
        return len(self.parameters)

    @property
    def has_constant_hessian(self) -> bool:
        return self.function.code == SQUARED

    @property
    def n_hessians(self) -> int:
        """The number of distinct hessian columns: 1 if all outputs share one."""
        return self.weights.shape[1] if self.has_constant_hessian else self.n_outputs

    def mask_rows(self, rows: np.ndarray) -> Self:
        """Return the mean loss over `rows`, keeping the other rows with zero weight."""
        counts = np.bincount(rows, minlength=len(self.weights))
        multipliers = counts.astype(float)
        multipliers /= self.communicator.sum(multipliers @ self.row_fractions) or 1.0
        return replace(
            self,
            weights=self.weights * multipliers[:, None],
            row_fractions=self.row_fractions * multipliers,
        )

    def take(self, rows: np.ndarray) -> Self:
        """Return the mean loss over `rows`, as a function of only those rows' scores."""
        targets = self.targets[rows]
        fractions = self.row_fractions[rows]
        total = self.communicator.sum(fractions.sum()) or 1.0
        return replace(
            self,
            targets=targets,
            weights=self.weights[rows] / total,
            row_fractions=fractions / total,
            partitioning=self.partitioning.take(rows),
            _blocks=_split_target_blocks(targets),
            offset=None if self.offset is None else self.offset[rows],
        )

    @cached_property
    def _block_weights(self) -> list[np.ndarray]:
        return [_transpose_and_pad(self.weights[rows]) for rows, _ in self._blocks]

    def evaluate(self, scores: np.ndarray) -> Evaluation:
        """Return the loss and its derivatives at `scores` (rows, outputs)."""
        gradient = np.empty_like(scores)
        block_hessians = {}
        function = self.function
        hessian_scale = MULTICLASS_HESSIAN_SCALE if function.is_multiclass else 1.0
        if function.link == "log":
            # The hessians are already positive, and are on the scale of the targets.
            secant_fraction = 0.0
            min_hessian = 0.0
        else:
            secant_fraction = _SECANT_FRACTION
            min_hessian = _MIN_HESSIAN

        def evaluate_block(block_index: int) -> tuple[float, np.ndarray]:
            rows, targets = self._blocks[block_index]
            weights = self._block_weights[block_index]
            gradients = np.empty(targets.shape)
            hessians = np.empty(targets.shape)
            value = compute_gradients_hessians(
                function.code,
                self.parameters,
                secant_fraction,
                _transpose_and_pad(scores[rows]),
                targets,
                weights,
                gradients,
                hessians,
                True,
            )
            gradient[rows] = gradients[:, : len(gradient[rows])].T
            block_hessians[block_index] = hessians
            return value, gradients.sum(axis=1)

        def assemble_hessian() -> np.ndarray:
            hessian = np.empty_like(scores)

            def store_block(block_index: int) -> None:
                hessians = block_hessians.pop(block_index)
                if not self.has_constant_hessian:
                    hessians *= hessian_scale
                    hessians += min_hessian * self._block_weights[block_index]
                rows = self._blocks[block_index][0]
                hessian[rows] = hessians[:, : len(hessian[rows])].T

            self.threads.map(store_block, range(len(self._blocks)), scores.size)
            return hessian

        block_results = self.threads.map(evaluate_block, range(len(self._blocks)), 4 * scores.size)
        value, gradient_sum = self.communicator.sum_each(
            math.fsum(value for value, _ in block_results),
            sum((gradient_sum for _, gradient_sum in block_results), np.zeros(self.n_outputs)),
        )
        return Evaluation(
            value=float(value),
            scores=scores,
            gradient=gradient,
            intercept_gradient=gradient_sum,
            assemble_hessian=assemble_hessian,
        )

    def add_offset(self, scores: np.ndarray) -> np.ndarray:
        """Add the offset to `scores` in place, and return them."""
        if self.offset is not None:
            scores += self.offset
        return scores

    def compute_baseline_prediction(self) -> np.ndarray:
        """Return an intercept at or near the best one for a model without terms."""
        targets = self.targets
        mean_offset = 0.0
        if self.offset is not None and self.function.link == "identity":
            targets = targets - self.offset
        elif self.offset is not None:
            mean_offset = self.communicator.sum(self.row_fractions @ self.offset)
        baseline = self.function.compute_baseline_prediction(
            targets, self.weights, self.parameters, self.communicator
        )
        return baseline - mean_offset


@dataclass(frozen=True, eq=False)
class Penalty:
    """The sum over groups of `multipliers` times a norm (see `_kernels.linear.penalties`)."""

    code: int
    widths: np.ndarray  # columns in each group
    multipliers: np.ndarray
    is_partition: np.ndarray  # whether a group is one-hot: one nonzero column in each row
    level_value: np.ndarray  # the nonzero value of a one-hot group

    @cached_property
    def group_start(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.widths)])

    @cached_property
    def max_width(self) -> int:
        return int(self.widths.max(initial=1))

    @property
    def overlap(self) -> np.ndarray:
        """Each group's maximum number of nonzero columns in a row."""
        return np.where(self.is_partition, 1, self.widths)

    def take(self, groups: np.ndarray) -> tuple["Penalty", np.ndarray]:
        """Return the penalty restricted to `groups`, and the indices of their columns."""
        subset = Penalty(
            code=self.code,
            widths=self.widths[groups],
            multipliers=self.multipliers[groups],
            is_partition=self.is_partition[groups],
            level_value=self.level_value[groups],
        )
        shifts = np.repeat(self.group_start[groups] - subset.group_start[:-1], subset.widths)
        return subset, np.arange(len(shifts)) + shifts

    def compute_norms(self, values: np.ndarray, dual: bool = False) -> np.ndarray:
        """Return each group's norm of `values` (columns, outputs), or its dual norm if `dual`."""
        out = np.empty(len(self.widths))
        penalties.compute_group_norms(
            self.code, dual, self.group_start, values.ravel(), values.shape[1], out
        )
        return out

    def evaluate(self, weights: np.ndarray) -> float:
        """Return the penalty of `weights`, not multiplied by alpha."""
        return float(self.multipliers @ self.compute_norms(weights))

    def compute_violations(
        self, alpha: float, weights: np.ndarray, gradient: np.ndarray, hessian_scale: float
    ) -> np.ndarray:
        """Return each group's optimality violation. `hessian_scale` is a typical hessian."""
        n_outputs = weights.shape[1]
        out = np.empty(len(self.widths))
        scratch = np.ones((2, self.max_width * n_outputs))
        strengths = alpha / hessian_scale * self.multipliers
        penalties.compute_group_violations(
            self.code,
            self.group_start,
            strengths,
            weights.ravel(),
            gradient.ravel() / hessian_scale,
            n_outputs,
            scratch,
            out,
        )
        return out * hessian_scale
