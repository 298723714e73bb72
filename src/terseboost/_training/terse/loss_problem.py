"""Rows with targets, weights and a loss: what a model's weights are fitted to."""

import numpy as np

from ..._kernels.losses import SQUARED
from ..._losses.functions import LossFunction
from ..._threads import Threads
from . import hyperparameters as hp
from .objectives import Derivatives, compute_derivatives
from .row_data import RowData


class LossProblem:
    """Immutable. Arrays are float32, with the rows padded for the kernels."""

    def __init__(
        self,
        function: LossFunction,
        parameters: np.ndarray,
        row_data: RowData,
        sample_weight: np.ndarray,
        threads: Threads,
        temperature: float = 1.0,
    ) -> None:
        """The loss is that of `(scores + row_data.offset) / temperature`."""
        self.function = function
        self.parameters = parameters
        self.row_data = row_data
        self.targets = row_data.targets
        self.sample_weight = sample_weight
        self.weights = row_data.class_weights * sample_weight
        self.threads = threads
        self.temperature = np.float32(temperature)
        self.total_weight = float(sample_weight.sum(dtype=float))
        self.has_constant_hessian = function.code == SQUARED
        self._has_offset = bool(row_data.offset.any())
        self._min_loss = 0.0

    def with_offset(self, scores: np.ndarray) -> "LossProblem":
        """Return the problem of fitting a change to `scores`."""
        row_data = self.row_data._replace(offset=self.row_data.offset + scores)
        return LossProblem(
            self.function, self.parameters, row_data, self.sample_weight, self.threads
        )

    def get_loss_inputs(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores` with the offset and the temperature applied."""
        if self._has_offset:
            scores = scores + self.row_data.offset
        return scores if self.temperature == 1 else scores / self.temperature

    def compute_derivatives(self, scores: np.ndarray) -> Derivatives:
        """Return the mean loss, with the derivatives of its sum."""
        loss, gradients, hessians = compute_derivatives(
            self.function, self.parameters, self.get_loss_inputs(scores), self.targets, self.weights
        )
        if self.temperature != 1:
            gradients *= self.temperature
        mean_loss = loss * float(self.temperature) ** 2 / self.total_weight
        return Derivatives(mean_loss - self._min_loss, gradients, hessians)

    def compute_loss(self, scores: np.ndarray) -> float:
        return self.compute_derivatives(scores).loss

    def compute_damped_hessians(self, derivatives: Derivatives) -> np.ndarray:
        """Return the hessians, raised so that a Newton step is safe on saturated rows."""
        if self.has_constant_hessian:
            return derivatives.hessians
        damping = np.float32(hp.HESSIAN_DAMPING) * np.abs(derivatives.gradients)
        hessians = derivatives.hessians + damping
        floors = np.float32(hp.MIN_RELATIVE_HESSIAN / self.total_weight) * hessians.sum(axis=1)
        return np.asarray(hessians + floors[:, None] * self.sample_weight)

    def compute_shared_hessian(
        self, derivatives: Derivatives, ridge: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one hessian for each row, and each output's weight scale that compensates."""
        hessians = self.compute_damped_hessians(derivatives)
        sums = hessians.sum(axis=1, dtype=float)
        return hessians.mean(axis=0), np.sqrt((sums.mean() + ridge) / (sums + ridge))
