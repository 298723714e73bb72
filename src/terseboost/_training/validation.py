"""Construction of validation folds, and the validation curve for early stopping."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from .._communicator import SINGLE_PROCESS
from .._data.dataset import Dataset
from .._data.hashing import mix_bits
from .._data.partitioning import Partitioning
from .duplicates import StratifiedSample, find_duplicates

Fold = tuple[np.ndarray, np.ndarray]  # (training row indices, validation row indices)

_MIN_VALIDATION_ROWS_PER_CLASS = 100  # estimates the class's loss to about 10%
_MAX_FULLY_VALIDATED_OUTPUTS = 7
_FOLD_RNG_STREAM = 1 << 22  # makes fold draws independent of a trainer's draws with the same seed


class FoldGroups(NamedTuple):
    """The groups of rows that folds never split: the user's groups, or else duplicated rows."""

    strata: np.ndarray  # of each row; folds get equal parts of each stratum
    keys: np.ndarray | None  # equal for the rows of a group; None if each row is its own group
    group_counts: np.ndarray  # number of groups with rows in each stratum, over all workers
    duplication_factor: float = 1.0  # mean number of rows per distinct row
    positions: np.ndarray | None = None  # in [0, 1), if they replace the rows' random draws


def _assign_strata(data: Dataset) -> np.ndarray:
    """Return each row's stratum: its class, or a flag for the rarest label or a rare nonzero y."""
    y = data.y
    if y.ndim == 1:
        return y
    if y.dtype.kind == "i":
        counts = data.communicator.sum(np.array([(y < 0).sum(axis=0), (y > 0).sum(axis=0)]))
        is_positive, label = divmod(int(np.where(counts, counts, np.inf).argmin()), y.shape[1])
        return np.asarray(y[:, label] == (1 if is_positive else -1), np.intp)
    is_nonzero = y.any(axis=1)
    is_minority = 2 * data.communicator.sum(is_nonzero.sum()) < data.partitioning.n_rows
    return np.asarray(is_nonzero & is_minority, np.intp)


def find_fold_groups(
    data: Dataset, group_keys: np.ndarray | None, makes_folds: bool, positions: np.ndarray | None
) -> FoldGroups:
    """Find the strata, and the groups of rows that must share a fold.

    Duplicates are groups only if the fit `makes_folds`. `positions` are those of the shards of a
    count table, which are no duplicates.
    """
    strata = _assign_strata(data)
    n_strata = data.communicator.max(strata.max(initial=0)) + 1
    stratum_sizes = data.communicator.sum(np.bincount(strata, minlength=n_strata))
    fold_groups = FoldGroups(
        strata=strata, keys=None, group_counts=stratum_sizes, positions=positions
    )
    if not makes_folds and group_keys is None:
        return fold_groups
    sample = StratifiedSample(data.partitioning, strata, stratum_sizes)
    has_duplicate_search = makes_folds and positions is None
    duplicates = find_duplicates(data, sample, stratum_sizes) if has_duplicate_search else None
    if duplicates is not None:
        group_counts = stratum_sizes / duplicates.duplication_factors
        fold_groups = FoldGroups(
            strata=strata,
            keys=duplicates.keys,
            group_counts=group_counts,
            duplication_factor=float(stratum_sizes.sum() / group_counts.sum()),
        )
    if group_keys is None:
        return fold_groups
    group_sizes = sample.count_equal_keys(group_keys + mix_bits(strata.astype(np.int64)))
    group_counts = np.bincount(sample.strata, sample.weights / group_sizes, n_strata)
    return fold_groups._replace(keys=group_keys, group_counts=group_counts, positions=None)


def count_required_folds(fold_groups: FoldGroups, n_folds: int, n_rows: int, n_outputs: int) -> int:
    """Return how many of `n_folds` are needed to validate on `n_rows` groups and on each class."""
    counts = fold_groups.group_counts[fold_groups.group_counts > 0]
    # With many outputs, a rare one contributes little to the loss, and each fold is expensive.
    fraction_for_rarest = min(
        _MIN_VALIDATION_ROWS_PER_CLASS / counts.min(), _MAX_FULLY_VALIDATED_OUTPUTS / n_outputs
    )
    fraction = max(n_rows / counts.sum(), fraction_for_rarest)
    return min(math.ceil(n_folds * fraction - 1e-9), n_folds)


def _rank_groups(fold_groups: FoldGroups, seed: int) -> np.ndarray:
    """Return the rank of each row's group, ordered by stratum and shuffled within each stratum."""
    strata = fold_groups.strata
    group_ids = None
    if fold_groups.keys is not None:
        # Numbered by first occurrence, so that duplicating the rows leaves the folds unchanged.
        _, first_rows, group_ids = np.unique(
            fold_groups.keys, return_index=True, return_inverse=True
        )
        group_ids = np.argsort(np.argsort(first_rows))[group_ids]
        rarest_last = np.argsort(-fold_groups.group_counts[strata], kind="stable")
        strata = np.empty(len(first_rows), np.intp)
        strata[group_ids[rarest_last]] = fold_groups.strata[rarest_last]
    order = np.random.default_rng(seed).permutation(len(strata))
    if group_ids is not None:  # groups of similar size go to different folds
        log_sizes = np.log2(np.bincount(group_ids)).astype(int)
        order = order[np.argsort(-log_sizes[order], kind="stable")]
    compact_strata = strata.astype(np.min_scalar_type(strata.max()))  # enables radix sort
    ranks = np.empty_like(order)
    ranks[order[np.argsort(compact_strata[order], kind="stable")]] = np.arange(len(order))
    return ranks if group_ids is None else ranks[group_ids]


def _drop_empty_folds(folds: Iterable[Fold], data: Dataset) -> list[Fold]:
    """Drop the folds that have no training rows or no validation rows on any worker."""
    return [fold for fold in folds if all(data.communicator.sum_each(len(fold[0]), len(fold[1])))]


def make_shuffled_folds(
    data: Dataset, fold_groups: FoldGroups, validation_fraction: float, n_folds: int, seed: int
) -> list[Fold]:
    """Return up to `n_folds` folds, each holding out a disjoint `validation_fraction` of groups."""
    if fold_groups.positions is not None:
        uniform_draws = fold_groups.positions
    elif data.communicator is SINGLE_PROCESS:
        uniform_draws = (_rank_groups(fold_groups, seed) + 0.5) * validation_fraction % 1
    elif fold_groups.keys is None:  # no worker can shuffle all rows, so draws are independent
        uniform_draws = data.partitioning.draw_uniform(
            np.random.default_rng([seed, _FOLD_RNG_STREAM])
        )
    else:
        hashes = mix_bits(fold_groups.keys + np.uint64(seed), seed)
        uniform_draws = (hashes >> np.uint64(11)) / 2.0**53
    fold_ids = (uniform_draws / validation_fraction).astype(np.intp)
    masks = (fold_ids == fold_id for fold_id in range(min(n_folds, data.partitioning.n_rows)))
    folds = ((np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks)
    return _drop_empty_folds(folds, data)


def make_user_folds(
    cv: Any,
    data: Dataset,
    fold_groups: FoldGroups,
    groups: Any,
    kept_rows: np.ndarray | None,
    input_partitioning: Partitioning,
) -> list[Fold]:
    """Return the folds of `cv`, a splitter or a list of splits, as row indices into `data`.

    `cv` and `groups` refer to the user's input rows, of which `data` holds `kept_rows`.
    """
    data_index = np.full(input_partitioning.sizes[input_partitioning.local_partitions].sum(), -1)
    data_index[slice(None) if kept_rows is None else kept_rows] = np.arange(data.n_rows)
    if data.communicator is SINGLE_PROCESS:
        options = {} if groups is None else {"groups": groups}
        placeholder_X = np.zeros((len(data_index), 1))
        splits = check_cv(cv).split(placeholder_X, fold_groups.strata[data_index], **options)
    else:
        splits = (
            [input_partitioning.to_local_indices(indices) for indices in split] for split in cv
        )
    mapped_splits = ((data_index[train], data_index[test]) for train, test in splits)
    folds = _drop_empty_folds(
        ((train[train >= 0], test[test >= 0]) for train, test in mapped_splits), data
    )
    if not folds:
        raise ValueError(
            "cv gave no split in which both the training set and the validation set have rows "
            "with a positive sample weight. Pass another cv."
        )
    return folds


class ValidationCurve:
    """The validation loss at each step of a fit, such as a round or an alpha, and the best step."""

    def __init__(self) -> None:
        self.steps: list[float] = []
        self.losses: list[float] = []
        self.best_index = 0

    def add(self, step: float, loss: float) -> bool:
        """Record a step, and return whether it is the new best. Ties keep the earlier step."""
        is_best = not self.losses or loss < self.best_loss - 1e-12 * abs(self.best_loss)
        self.steps.append(step)
        self.losses.append(float(loss))
        if is_best:
            self.best_index = len(self.steps) - 1
        return is_best

    @property
    def best_step(self) -> float:
        return self.steps[self.best_index]

    @property
    def best_loss(self) -> float:
        return self.losses[self.best_index]

    def to_dict(self, step_name: str) -> dict[str, np.ndarray]:
        return {step_name: np.array(self.steps), "loss": np.array(self.losses)}
