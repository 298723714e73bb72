"""The factorisation trainer: select the rounds or alpha by validation, then fit all entries."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..progress import ProgressCallback
from ..validation import ValidationCurve
from .observations import FactorModel, Observations
from .real import RealBooster
from .signs import SignBooster

_ALPHA_DECAY = 0.8
_MAX_ALPHAS = 40
_ROUNDS_PER_ALPHA = 4


class MatrixParams(NamedTuple):
    biases: bool
    max_rank: float
    alpha: float | None  # None selects it by validation
    n_rounds: int
    learning_rate: float
    seed: int


class MatrixTrainer:
    """Fits sign or real factors. `get_current_model` is always valid, even after an interrupt."""

    def __init__(
        self,
        observations: Observations,
        folds: Sequence[tuple[Observations, Observations]],
        params: MatrixParams,
        report_progress: ProgressCallback,
    ) -> None:
        self._observations = observations
        self._folds = folds
        self._params = params
        self._report_progress = report_progress
        self.get_current_model: Callable[[], FactorModel] = lambda: observations.fit_baseline_model(
            params.biases
        )
        self.alpha = params.alpha or 0.0
        self.n_rounds_done = 0
        self.validation_curve = ValidationCurve()  # by round or by alpha

    def _validate_step(self, step: float, boosters: Sequence[SignBooster | RealBooster]) -> float:
        """Record the mean validation loss at `step`, a round or alpha, and return the best step."""
        fold_losses = [
            validation.compute_loss(booster.get_model())
            for booster, (_, validation) in zip(boosters, self._folds, strict=True)
        ]
        loss = float(np.mean(fold_losses))
        self.validation_curve.add(step, loss)
        self._report_progress(len(self.validation_curve.steps), f"validation loss {loss:.4g}")
        return self.validation_curve.best_step

    def _compute_size_ratio(self) -> float:
        """Return the weight of all entries divided by the mean weight of a training fold."""
        mean_fold_weight = float(np.mean([train.total_weight for train, _ in self._folds]))
        return self._observations.total_weight / mean_fold_weight

    def _release_folds(self, model: FactorModel) -> None:
        """Free the folds and their boosters, which use as much memory as the final fit."""
        self._folds = ()
        self.get_current_model = lambda: model

    def _create_sign_booster(self, observations: Observations) -> SignBooster:
        params = self._params
        return SignBooster(
            observations, params.biases, params.learning_rate, params.max_rank, params.seed
        )

    def _create_real_booster(self, observations: Observations) -> RealBooster:
        params = self._params
        return RealBooster(observations, params.biases, params.max_rank, params.seed)

    def _select_round_count(self) -> int:
        max_rounds = self._params.n_rounds
        learning_rate = self._params.learning_rate
        boosters = [self._create_sign_booster(train) for train, _ in self._folds]
        self.get_current_model = boosters[0].get_model
        n_done = 0
        best_round = self._validate_step(0, boosters)
        is_improving = True
        while is_improving and n_done < min(max_rounds, 1.3 * best_round + 2 / learning_rate + 5):
            for _ in range(min(1 + n_done // 10, max_rounds - n_done)):
                is_improving = sum(booster.run_round(self.alpha) for booster in boosters) > 0
                n_done += 1
            best_round = self._validate_step(n_done, boosters)
        n_rounds = min(round(best_round * self._compute_size_ratio()), max_rounds)
        self._release_folds(boosters[0].get_model())
        return n_rounds

    def fit_signs(self) -> None:
        """Fit ±1 factors. With folds, the number of rounds is selected by validation."""
        n_rounds = self._select_round_count() if self._folds else self._params.n_rounds
        booster = self._create_sign_booster(self._observations)
        self.get_current_model = booster.get_model
        while self.n_rounds_done < n_rounds and booster.run_round(self.alpha):
            self.n_rounds_done += 1
            self._report_progress(self.n_rounds_done, "rounds on all entries")

    def fit_real(self) -> None:
        """Fit real factors. If `alpha` is None, it is selected by validation."""
        params = self._params
        initial_model = None
        if params.alpha is None and self._folds:
            initial_model = self._select_alpha()
        booster = self._create_real_booster(self._observations)
        if initial_model is not None:
            booster.set_model(initial_model)
        elif params.alpha is None:  # too few entries to validate on
            self.alpha = booster.compute_max_alpha() / 2
        self.get_current_model = booster.get_model
        while self.n_rounds_done < params.n_rounds and booster.run_round(self.alpha):
            self.n_rounds_done += 1
            self._report_progress(
                self.n_rounds_done, f"rank {booster.get_model().factors[0].shape[1]}"
            )

    def _select_alpha(self) -> FactorModel:
        """Set `alpha` by validation, and return the first fold's best model as a warm start."""
        boosters = [self._create_real_booster(train) for train, _ in self._folds]
        self.get_current_model = boosters[0].get_model
        alpha = 1.05 * boosters[0].compute_max_alpha()
        best_model = boosters[0].get_model()
        best_alpha = self._validate_step(alpha, boosters)
        while (
            alpha > best_alpha * _ALPHA_DECAY**1.5
            and len(self.validation_curve.steps) < _MAX_ALPHAS
        ):
            alpha *= _ALPHA_DECAY
            for booster in boosters:
                for _ in range(_ROUNDS_PER_ALPHA):
                    if not booster.run_round(alpha):
                        break
            best_alpha = self._validate_step(alpha, boosters)
            if best_alpha == alpha:
                best_model = boosters[0].get_model()
        # The noise of a mean gradient decreases with the square root of the number of entries.
        self.alpha = best_alpha / math.sqrt(self._compute_size_ratio())
        self._release_folds(best_model)
        return best_model
