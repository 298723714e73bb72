"""The AdaBoost.MH training loop: warm start, validation and early stopping."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from ..._data.dataset import Dataset
from ..._data.schema import Outputs
from ..._model.model import Model
from ..._model.predictor import Predictor
from ..._model.terms import Term
from ..._threads import Threads
from ..progress import ProgressCallback
from ..reference import add_reference_statistics
from ..validation import Fold, ValidationCurve
from .booster import AdaBoostParams, Booster, bin_training_rows, draw_starts
from .calibration import (
    Calibration,
    Calibrator,
    compute_label_intercepts,
    compute_prior_scores,
    estimate_overfit_rate,
    estimate_scales,
    make_link,
)
from .history import History, Round


class AdaBoostTrainer:
    """Boosts on `data`, and validates on `validation` or else on `folds`, boosted in lockstep."""

    def __init__(
        self,
        data: Dataset,
        validation: Dataset | None,
        folds: Sequence[Fold],
        outputs: Outputs,
        params: AdaBoostParams,
        warm_start_terms: Sequence[Term],
        threads: Threads,
    ) -> None:
        self._data = data
        self._schema = data.table.schema
        self._outputs = outputs
        self._params = params
        self._warm_start_terms = warm_start_terms
        self._threads = threads
        self._intercept = compute_label_intercepts(data, outputs)
        self._validation = validation
        binned = bin_training_rows(data, params, threads)
        get_starts = lru_cache(maxsize=2)(partial(draw_starts, binned, params))
        create_booster = partial(Booster, data, binned, get_starts, outputs.count, params, threads)
        self._main_booster = create_booster()
        self._history = History(self._main_booster.rows)
        self._fold_boosters = [
            (create_booster(train), test.astype(np.int64)) for train, test in folds
        ]
        held_out = [data.take(test) for _, test in folds] if validation is None else [validation]
        sizes = [part.n_rows for part in held_out]
        self._held_out_scores = np.tile(self._intercept, (sum(sizes), 1))
        self._fold_scores = np.split(self._held_out_scores, np.cumsum(sizes))[: len(folds)]
        self._calibrator = None
        if held_out:
            # Without early stopping, the scores are not shifted, so they match the paper's.
            shrinks_to_prior = params.n_iter_no_change is not None
            prior_scores = compute_prior_scores(data, outputs) if shrinks_to_prior else None
            self._calibrator = Calibrator(held_out, outputs, prior_scores, params.learning_rate)
        self.validation_curve = ValidationCurve()  # by round
        self._calibrations: list[Calibration] = []  # one per step of the validation curve

    @property
    def rounds(self) -> list[Round]:
        return self._history.rounds

    def train(self, n_rounds: int, report_progress: ProgressCallback) -> Model:
        """Boost up to `n_rounds`, and return the last model or, with early stopping, the best."""
        if self._calibrator is None:
            self._boost_until(n_rounds, report_progress)
            return self.build_current_model(finished=True)
        curve = self.validation_curve
        n_iter_no_change = self._params.n_iter_no_change
        n_done = 0
        while True:
            # Validation costs more than a round, so its interval grows.
            self._boost_until(min(n_done + 1 + n_done // 10, n_rounds), report_progress)
            if curve.steps and len(self.rounds) == n_done:
                break
            self._score_held_out_rows(n_done)
            n_done = len(self.rounds)
            calibration, loss = self._calibrator.fit_scores(self._held_out_scores)
            self._calibrations.append(calibration)
            curve.add(n_done, loss)
            if n_iter_no_change is not None and n_done - curve.best_step >= n_iter_no_change:
                break
        if n_iter_no_change is None:
            return self.build_current_model(finished=True)
        best_calibration = self._calibrations[curve.best_index]
        return self._build_model(int(curve.best_step), best_calibration, finished=True)

    def _boost_until(self, n_rounds: int, report_progress: ProgressCallback) -> None:
        """Advance the booster on all rows to `n_rounds`, unless it finishes earlier."""
        booster = self._main_booster
        while booster.n_rounds < n_rounds:
            if booster.n_rounds < len(self._warm_start_terms):
                term = self._warm_start_terms[booster.n_rounds]
                self.rounds.append(Round(term, (), *booster.restore_round(term)))
            elif not booster.finished and (batch := booster.run_rounds(n_rounds)):
                self._history.add_batch(batch)
            else:
                return
            report_progress(booster.n_rounds, f"training loss {self.rounds[-1].loss:.4g}")

    def _score_held_out_rows(self, n_scored: int) -> None:
        """Add the rounds after the first `n_scored` to the held-out scores."""
        n_rounds = len(self.rounds)
        if self._validation is not None:
            terms = self._history.build_terms(n_scored, n_rounds)
            predictor = Predictor(terms, self._schema, self._outputs.count)
            predictor.add_scores(self._held_out_scores, self._validation.table, self._threads)
        for (booster, rows), scores in zip(self._fold_boosters, self._fold_scores, strict=True):
            while booster.n_rounds < n_rounds and not booster.finished:
                if batch := booster.run_rounds(n_rounds):
                    booster.rows.add_scores(batch.leaves, batch.weights, rows, scores)

    def build_current_model(self, finished: bool = False) -> Model:
        """Build a model from all completed rounds."""
        if self._calibrations:
            return self._build_model(len(self.rounds), self._calibrations[-1], finished)
        terms = [boosting_round.term for boosting_round in self.rounds]
        overfit_rate = estimate_overfit_rate(self._outputs, self._main_booster.n_effective_rows)
        scales = estimate_scales(
            terms, self._outputs.count, self._params.learning_rate, overfit_rate
        )
        return self._build_model(len(terms), Calibration(scale=float(scales[-1])), finished)

    def _build_model(self, n_terms: int, calibration: Calibration, finished: bool) -> Model:
        boosted_terms = self._history.build_terms(0, n_terms)
        annotated_terms = add_reference_statistics(
            boosted_terms, self._data, self._threads, finished
        )
        # Copy only `reference`, since `estimate_scales` depends on the booster's importances.
        terms = tuple(
            term._replace(reference=annotated.reference)
            for term, annotated in zip(boosted_terms, annotated_terms, strict=True)
        )
        link = make_link(self._outputs, calibration.scale)
        return Model(self._schema, self._outputs, self._intercept + calibration.shift, terms, link)
