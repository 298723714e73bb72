"""Refinement: removing each of a student's terms in turn, and searching its conditions again."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backend.term_constraints import TermConstraints
from ..._backend.term_rows import MAX_ACTIVE_COLUMNS, CategoryBuffer, TermSearcher
from ..._kernels.terse.histograms import pad_channel_count
from ..._kernels.terse.term_replacement import (
    LeastSquaresModel,
    replace_term,
    write_search_channels,
)
from ..._kernels.vectors import allocate_aligned_zeros
from . import hyperparameters as hp
from .binned_model import (
    BinnedModel,
    are_long_products,
    find_distinct_terms,
    get_condition_columns,
)
from .distillation_data import DistillationSet
from .linear_algebra import compute_gram
from .support import SupportChecker


class _SearchTask(NamedTuple):
    """The search for one term's replacement."""

    term_index: int
    model: LeastSquaresModel  # shared, except for its scratch arrays
    constraints: TermConstraints
    columns: np.ndarray
    seed: int


class _Workspace(NamedTuple):
    """The memory of one thread's searches."""

    searcher: TermSearcher
    targets: np.ndarray


def iter_independent_batches(order: list[int], neighbors: np.ndarray) -> Iterator[list[int]]:
    """Split `order` into consecutive batches, in which no term is a neighbour of another."""
    batch: list[int] = []
    batch_neighbors: set[int] = set()
    for index, term_neighbors in zip(order, map(set, neighbors[order].tolist()), strict=True):
        is_full = len(batch) == hp.MAX_REFINEMENT_BATCH
        if is_full or index in batch_neighbors or not term_neighbors.isdisjoint(batch):
            yield batch
            batch = []
            batch_neighbors.clear()
        batch.append(index)
        batch_neighbors |= term_neighbors
    yield batch


def _iter_task_batches(
    model: LeastSquaresModel,
    constraints: TermConstraints,
    columns: np.ndarray,
    rng: np.random.Generator,
    is_readable: bool,
) -> Iterator[list[_SearchTask]]:
    """Yield a task for each term, in random order. A batch reuses the last one's scratch arrays."""
    terms = model.terms
    seed = int(rng.integers(2**62))
    used_columns = np.unique(get_condition_columns(terms))
    short_limits = constraints._replace(max_product_length=min(constraints.max_product_length, 2))
    stays_short = ~are_long_products(terms) & (is_readable and constraints.max_rule_length > 1)

    def create_task(index: int, task_model: LeastSquaresModel) -> _SearchTask:
        term_columns = columns
        if len(columns) > MAX_ACTIVE_COLUMNS:
            others = rng.permutation(used_columns)[: hp.WIDE_REFINEMENT_COLUMNS]
            current_columns = get_condition_columns(terms[index : index + 1])
            term_columns = np.union1d(current_columns, others).astype(np.int64)
        term_constraints = short_limits if stays_short[index] else constraints
        return _SearchTask(index, task_model, term_constraints, term_columns, seed + index)

    task_models = [model]
    for batch in iter_independent_batches(rng.permutation(len(terms)).tolist(), model.neighbors):
        task_models += [model.copy_scratch() for _ in batch[len(task_models) :]]
        yield list(map(create_task, batch, task_models))


class Refiner:
    """The workspace for refining on one distillation set.

    It works on a quadratic approximation of the loss, with one hessian for each row. A candidate's
    gain is exact given that the weights of the term's nearest neighbours are refitted with it.
    Those neighbours occupy the spare channels of a histogram.

    The terms of a batch are searched in parallel on the same residuals, and then replaced one after
    another. The batches do not depend on the thread count, so neither does the result.
    """

    def __init__(
        self,
        dataset: DistillationSet,
        constraints: TermConstraints,
        categories: CategoryBuffer,
        support: SupportChecker,
        min_neighbors: int,
        max_search_outputs: int,
        ridge: float,
        min_ramp_width: float,
    ) -> None:
        """With more than `max_search_outputs`, a search keeps the direction of a term's weights."""
        self._dataset = dataset
        self._constraints = constraints
        self._categories = categories
        self._support = support
        self._ridge = ridge
        self._min_ramp_width = min_ramp_width
        self.min_neighbors = min_neighbors
        output_count = len(dataset.targets)
        self._search_outputs = output_count if output_count <= max_search_outputs else 1
        fixed_channels = 2 + self._search_outputs
        self._channel_count = pad_channel_count(fixed_channels + min_neighbors)
        self._max_neighbors = self._channel_count - fixed_channels
        self._idle_workspaces: list[_Workspace] = []

    def _acquire_workspace(self) -> _Workspace:
        with contextlib.suppress(IndexError):
            return self._idle_workspaces.pop()
        rows = self._dataset.rows
        return _Workspace(
            rows.create_searcher(self._constraints, self._channel_count, CategoryBuffer(), 0),
            allocate_aligned_zeros((self._search_outputs, rows.n_padded), np.float32),
        )

    def refine(
        self,
        model: BinnedModel,
        constraints: TermConstraints,
        columns: np.ndarray,
        rng: np.random.Generator,
        *,
        condition_penalty: float,
        is_readable: bool,
        may_grow: bool,
        tries_replacements: bool = False,
    ) -> BinnedModel:
        """Return the refined model, or `model` if refinement did not lower its penalised loss.

        A condition must gain `condition_penalty`. With `may_grow` a term can gain conditions, and
        with `tries_replacements` a new term competes with each. In a model that `is_readable`, no
        product grows beyond two conditions, and no ramp is narrow.
        """
        if not len(model.terms):
            return model
        dataset = self._dataset
        terms = model.terms.copy()
        values = dataset.rows.evaluate_terms(terms, self._categories, dataset.threads)
        derivatives = dataset.compute_derivatives(dataset.compute_scores(values, model))
        hessian, scales = dataset.compute_shared_hessian(derivatives, self._ridge)
        root_hessian = np.sqrt(hessian) + np.float32(1e-12)
        # The kernels update `terms` and `values` in place, through this record.
        quadratic = LeastSquaresModel.create(
            terms,
            values,
            np.vstack([model.weights, model.intercept]) / scales,
            root_hessian,
            derivatives.gradients * (-scales[:, None]).astype(np.float32) / root_hessian,
            self._ridge,
            self._find_neighbors(values, hessian),
        )
        row_mask = (hessian > hp.MIN_REFINED_HESSIAN * hessian.mean()).astype(np.float32)
        min_hessian = self._support.estimate_min_hessian(hessian)
        trial_count = 2 if tries_replacements else 1
        fields = dataset.rows.binned_data.columns

        def search_replacements(task: _SearchTask) -> tuple[np.ndarray, np.ndarray]:
            """Return the trial terms, and the category bins that they list."""
            searcher, targets = workspace = self._acquire_workspace()
            write_search_channels(task.model, task.term_index, targets, searcher.channels)
            searcher.configure_search(
                len(quadratic.basis), len(targets), hp.THRESHOLD_PREFERENCE, task.seed
            )
            searcher.set_row_mask(row_mask)
            searcher.min_hessian = min_hessian
            searcher.constraints = task.constraints
            trials = terms[[task.term_index] * trial_count]
            categories = searcher.categories
            categories.size = 0
            categories.import_lists(trials[:1], self._categories.bins, fields)
            searcher.refine_terms(trials, task.columns, self._ridge, condition_penalty, may_grow)
            category_bins = categories.bins[: categories.size].copy()
            self._idle_workspaces.append(workspace)
            return trials, category_bins

        scratch = dataset.rows.allocate_scratch(terms.shape[1], trial_count)
        term_operations = dataset.rows.n_padded * (min(len(columns), MAX_ACTIVE_COLUMNS) + 40)
        for tasks in _iter_task_batches(quadratic, constraints, columns, rng, is_readable):
            results = dataset.threads.map(
                search_replacements, tasks, (len(tasks) - 1) * term_operations
            )
            for task, (trials, category_bins) in zip(tasks, results, strict=True):
                self._categories.import_lists(trials, category_bins, fields)
                replace_term(
                    task.model,
                    task.term_index,
                    dataset.rows.binned_data,
                    self._categories.bins,
                    trials,
                    float(condition_penalty),
                    self._min_ramp_width if is_readable else 0.0,
                    scratch,
                )
        weights = quadratic.weights * scales
        rejected = np.flatnonzero(
            ~self._support.are_supported(terms, self._categories, is_readable)
        )
        terms[rejected] = model.terms[rejected]
        weights[rejected] = model.weights[rejected]
        values[rejected] = dataset.rows.evaluate_terms(terms[rejected], self._categories)
        distinct = find_distinct_terms(terms)
        refined = BinnedModel(terms, weights[:-1], weights[-1]).take(distinct)
        refined = dataset.fit_weights(refined, values[distinct], self._ridge)
        # The quadratic approximation can be wrong, above all with many classes.
        added_conditions = refined.n_conditions - model.n_conditions
        penalty = condition_penalty / 2 / dataset.total_weight * added_conditions
        if refined.distillation_loss + penalty < derivatives.loss:
            return refined
        return model._replace(distillation_loss=derivatives.loss)

    def _find_neighbors(self, values: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """Return, for each term, the intercept's index and its most partially correlated terms."""
        term_count = len(values)
        sample_rows = hp.NEIGHBOR_SAMPLE_ROWS + 3 * term_count
        gram = compute_gram(values, hessian, self._ridge, self._dataset.threads, sample_rows)
        precision = np.linalg.inv(gram.matrix)
        similarity = np.abs(precision) / np.sqrt(np.abs(precision.diagonal()))
        np.fill_diagonal(similarity, -1)
        count = min(self._max_neighbors, term_count - 1)
        neighbors = np.full((term_count, 1 + count), term_count)
        neighbors[:, 1:] = np.argpartition(-similarity, count)[:, :count]
        return neighbors
