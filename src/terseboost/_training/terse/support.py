"""`min_samples_leaf`: whether enough training rows stand behind a term and each condition."""

from functools import cached_property, partial

import numpy as np

from ..._backend.factory import create_term_rows
from ..._backend.term_rows import CategoryBuffer, TermRows
from ..._kernels.terse.binned_data import IS_PRODUCT
from . import hyperparameters as hp
from .binned_model import count_conditions, list_shortened_terms
from .teacher import TeacherEnsemble

_PREFIX_ROWS = (256, 4096)  # most terms are supported by the first rows alone
_MAX_ELEMENTS = 1 << 20  # of term values at a time
_ROW_OPERATIONS = 4  # approximately, for one term


class SupportChecker:
    """Each condition splits the rows that the term's other conditions select into two groups.

    Both must have `min_rows` rows. Under "auto" both must also carry information: the sum of the
    baseline's hessians plus the size of its gradient sum. That counts events rather than rows, so
    a few rows of a rare class suffice where as many rows of the common class do not.
    """

    def __init__(self, teacher: TeacherEnsemble, min_samples_leaf: int | None) -> None:
        self._rows = teacher.subsample.rows
        self._threads = teacher.context.threads
        sample_weight = teacher.subsample.sample_weight
        _, gradients, hessians = teacher.compute_baseline_derivatives()
        scaled_derivatives = np.vstack([hessians, gradients]) / np.float32(teacher.dispersion)
        self._statistics = np.vstack([sample_weight, scaled_derivatives]).T.copy()
        self._is_automatic = min_samples_leaf is None
        self.min_rows = float(min_samples_leaf or min(hp.MIN_LEAF_ROWS, sample_weight.sum() / 8))
        self._min_information = 0.0
        if self._is_automatic:
            total_information = float(hessians.sum(axis=1).min()) / teacher.dispersion
            self._min_information = min(hp.MIN_LEAF_INFORMATION, total_information / 2)

    @cached_property
    def _prefixes(self) -> list[TermRows]:
        binned = self._rows.binned_rows
        return [
            create_term_rows(binned.take(np.arange(count)), self._rows.encoder)
            for count in _PREFIX_ROWS
            if 2 * count < binned.n_rows
        ]

    def estimate_min_hessian(self, hessian: np.ndarray) -> float:
        """Return a hessian sum below which a search should skip a group, as likely too small."""
        if self._is_automatic:
            return 0.0
        return float(self.min_rows * hessian.sum() / self._statistics[:, 0].sum())

    def are_supported(
        self, terms: np.ndarray, categories: CategoryBuffer, is_readable: bool
    ) -> np.ndarray:
        """Under "auto", a large model's conditions may exclude few rows: they sharpen borders."""
        checks_conditions = is_readable or not self._is_automatic
        is_supported = np.zeros(len(terms), bool)
        for rows in *self._prefixes, self._rows:
            undecided = np.flatnonzero(~is_supported)
            if not len(undecided):
                break
            batch_size = 1 + _MAX_ELEMENTS // (rows.n_padded * terms.shape[1])
            batches = np.split(undecided, range(batch_size, len(undecided), batch_size))
            check = partial(self._check_on_rows, categories, rows, checks_conditions)
            is_supported[undecided] = np.concatenate(
                self._threads.map(
                    check,
                    [terms[batch] for batch in batches],
                    _ROW_OPERATIONS * len(undecided[batch_size:]) * rows.n_padded,
                )
            )
        return is_supported

    def _check_on_rows(
        self, categories: CategoryBuffer, rows: TermRows, checks_conditions: bool, terms: np.ndarray
    ) -> np.ndarray:
        values = rows.evaluate_terms(terms, categories)
        # Where a condition fails, a rule is 0 and a product is minus that of the others.
        failing_signs = -terms[:, -1, IS_PRODUCT, None].astype(np.float32)
        owners = np.arange(len(terms))
        others = np.ones(1, np.float32)
        if checks_conditions:
            owners = owners.repeat(count_conditions(terms))
            values = values[owners]
            others = rows.evaluate_terms(list_shortened_terms(terms), categories)
        statistics = self._statistics[: rows.n_padded]
        is_supported = np.ones(len(owners), bool)
        for group in values != others, values != others * failing_signs[owners]:
            sums = group.astype(np.float32) @ statistics
            hessian_sums, gradient_sums = np.split(sums[:, 1:], 2, axis=1)
            information = (hessian_sums + np.abs(gradient_sums)).max(axis=1)
            is_decisive = (gradient_sums**2 > hp.DECISIVE_Z_SCORE**2 * hessian_sums).any(axis=1)
            decisive_rows = min(hp.MIN_DECISIVE_ROWS, self.min_rows)
            min_rows = np.where(is_decisive & self._is_automatic, decisive_rows, self.min_rows)
            is_supported &= sums[:, 0] >= min_rows * (1 - 1e-6)
            is_supported &= information >= self._min_information
        return np.asarray(np.bincount(owners, ~is_supported, len(terms)) == 0)
