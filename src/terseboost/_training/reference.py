"""Reference statistics: the training-set summaries that each term stores for explanations."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.table import Entries, SparseTable, Table
from .._kernels.model.shapley import COLUMN, FIRST_MEAN, N_PLAYERS, accumulate_deviations
from .._model.lowering import lower_term
from .._model.products import MAX_SAVED_JOINT_FEATURES, ProductEvaluator, concatenate_ranges
from .._model.terms import Reference, Term
from .._threads import Threads

_MIN_SAMPLE_ROWS = 512
_MAX_SAMPLE_ROWS = 8192
_MAX_ROWS_FOR_MEANS = 1 << 18  # equally weighted rows: a standard error of 0.2% of the deviation
_MAX_IMPORTANCE_COST = 1 << 25  # approximate number of multiplications
_BLOCK_ELEMENTS = 1 << 16
_SINGLE_PRODUCT_KINDS = ("rule", "product")


def add_reference_statistics(
    terms: Sequence[Term], data: Dataset, threads: Threads, finished: bool = True
) -> tuple[Term, ...]:
    """Return `terms` with `reference`, `coverage` and `importance` computed on `data`.

    Every worker must pass the same terms. If not `finished`, the statistics come from a sample of
    the rows, so that an interrupted fit returns quickly.
    """
    return add_reference_statistics_to_models([terms], data, threads, finished)[0]


def add_reference_statistics_to_models(
    models: Sequence[Sequence[Term]],
    data: Dataset,
    threads: Threads,
    finished: bool = True,
    selected_index: int | None = None,
) -> list[tuple[Term, ...]]:
    """Add reference statistics to the terms of several models, in one pass over the rows.

    Rules and products that share their `Condition` objects are evaluated once, regardless of their
    weights. If `selected_index` is given, the other models' importances use the minimum sample.
    """
    if not finished:
        data = sample_rows(data, _MAX_SAMPLE_ROWS)
    nonlinear_models = [[term for term in terms if term.kind != "linear"] for terms in models]
    get_sample = cache(partial(sample_rows, data))
    statistics = _ProductStatistics(
        nonlinear_models, get_sample(_choose_mean_sample_size(data)), threads
    )
    annotated_models = []
    for model_index, terms in enumerate(models):
        linear_terms = [term for term in terms if term.kind == "linear"]
        linear_terms = _add_linear_references(linear_terms, data)
        nonlinear_terms = nonlinear_models[model_index]
        if nonlinear_terms:
            sample_size = _MIN_SAMPLE_ROWS
            if selected_index in (model_index, None):
                sample_size = _choose_importance_sample_size(nonlinear_terms)
            sample = get_sample(sample_size)
            nonlinear_terms = statistics.add_references(nonlinear_terms, sample, threads)
        linear = iter(linear_terms)
        nonlinear = iter(nonlinear_terms)
        annotated_models.append(
            tuple(next(linear if term.kind == "linear" else nonlinear) for term in terms)
        )
    return annotated_models


def _choose_mean_sample_size(data: Dataset) -> int:
    """Return the row count for estimating means. Unequal weights need more rows."""
    if data.partitioning.n_rows <= _MAX_ROWS_FOR_MEANS:
        return _MAX_ROWS_FOR_MEANS
    weights = _normalize_weights_by_max(data)
    total_weight, sum_squares = data.communicator.sum_each(weights.sum(), np.square(weights).sum())
    return round(_MAX_ROWS_FOR_MEANS * data.partitioning.n_rows * sum_squares / total_weight**2)


def _choose_importance_sample_size(terms: Sequence[Term]) -> int:
    """Return the row count for feature importances, halved to fit `_MAX_IMPORTANCE_COST`."""
    cost_per_row = sum(
        len(term.conditions) * (term.weights.size + 8 * len(term.weights)) for term in terms
    )
    sample_size = _MAX_SAMPLE_ROWS
    while sample_size > _MIN_SAMPLE_ROWS and sample_size * cost_per_row > _MAX_IMPORTANCE_COST:
        sample_size //= 2
    return sample_size


def sample_rows(data: Dataset, sample_size: int) -> Dataset:
    n_rows = data.partitioning.n_rows
    if n_rows <= sample_size:
        return data
    global_indices = np.random.default_rng(0).choice(n_rows, sample_size, replace=False)
    return data.take(data.partitioning.to_local_indices(global_indices))


def _get_term_key(term: Term) -> Any:
    """Return a key that is equal for terms with the same products."""
    if term.kind in _SINGLE_PRODUCT_KINDS:
        return (term.kind, *map(id, term.conditions))
    return id(term)


def _to_six_digits(values: np.ndarray) -> list[float]:
    """Round to six significant digits, to keep descriptive statistics short in model files."""
    return [float(f"{value:.6g}") for value in values.tolist()]


class _ProductStatistics:
    """The means and moments of the terms' products, which are independent of a rule's weights."""

    def __init__(self, models: Sequence[Sequence[Term]], data: Dataset, threads: Threads) -> None:
        distinct_terms = {_get_term_key(term): term for terms in models for term in terms}
        self._index_by_key = dict(zip(distinct_terms, itertools.count()))
        self._lowered_terms = list(map(lower_term, distinct_terms.values()))
        self._n_products = np.array(list(map(len, self._lowered_terms)), np.int64)
        self._product_offsets = np.cumsum(self._n_products) - self._n_products
        self._products = ProductEvaluator(
            list(itertools.chain(*self._lowered_terms)), MAX_SAVED_JOINT_FEATURES
        )
        weights = _normalize_weights_by_max(data)
        local_sums = self._products.sum_moments(data.table, weights, threads)
        value_sums, moment_sums, total_weight = data.communicator.sum_each(
            *local_sums, weights.sum()
        )
        self._means = value_sums / total_weight
        self._moments = moment_sums / total_weight
        mean_offsets = self._products.packed.products[self._product_offsets, FIRST_MEAN].tolist()
        means = self._means.tolist()
        bounds = itertools.pairwise([*mean_offsets, len(means)])
        self._means_by_term = [tuple(means[start:stop]) for start, stop in bounds]

    def add_references(
        self, terms: Sequence[Term], sample: Dataset, threads: Threads
    ) -> list[Term]:
        """Return `terms` with their statistics. Feature importances are computed on `sample`."""
        indices = [self._index_by_key[_get_term_key(term)] for term in terms]
        n_products = self._n_products[indices]
        product_indices = concatenate_ranges(self._product_offsets[indices], n_products)
        offsets = np.cumsum(n_products) - n_products
        weights = np.concatenate(list(map(self._get_product_weights, terms, indices)))
        weight_scale = np.abs(weights).max() or 1.0  # so squares neither overflow nor underflow
        weights = weights / weight_scale
        mean, mean_square, positive_fraction = self._moments[product_indices].T
        # At most one product of a term is nonzero per row and output, so their squares add up.
        variances = np.add.reduceat(mean_square * (weights**2).sum(axis=1), offsets)
        variances -= (np.add.reduceat(mean[:, None] * weights, offsets) ** 2).sum(axis=1)
        term_by_product = np.repeat(np.arange(len(terms)), n_products)
        importances, n_features = self._compute_importances(
            product_indices, weights, term_by_product, sample, threads
        )
        rounded_importances = iter(_to_six_digits(importances * weight_scale))
        coverages = positive_fraction[offsets].round(6).tolist()
        deviations = _to_six_digits(np.sqrt(np.maximum(variances, 0)) * weight_scale)
        return [
            term._replace(
                coverage=coverage if term.kind in _SINGLE_PRODUCT_KINDS else term.coverage,
                importance=deviation,
                reference=Reference(
                    self._means_by_term[index],
                    tuple(itertools.islice(rounded_importances, feature_count)),
                ),
            )
            for term, index, coverage, deviation, feature_count in zip(
                terms, indices, coverages, deviations, n_features, strict=True
            )
        ]

    def _get_product_weights(self, term: Term, index: int) -> np.ndarray:
        if term.kind in _SINGLE_PRODUCT_KINDS:
            return term.weights
        return np.array([product.weights for product in self._lowered_terms[index]])

    def _compute_importances(
        self,
        product_indices: np.ndarray,
        weights: np.ndarray,
        term_by_product: np.ndarray,
        sample: Dataset,
        threads: Threads,
    ) -> tuple[np.ndarray, list[int]]:
        """Divide each feature's mean absolute Shapley value among the terms that use it.

        A term's part is proportional to its own absolute Shapley values. Return the importances,
        ordered by term and then by feature, and the number of features in each term.
        """
        products = self._products.take(product_indices)
        row_weights = _normalize_weights_by_max(sample)
        mean_offsets = self._products.packed.products[product_indices, FIRST_MEAN]
        means = self._means[concatenate_ranges(mean_offsets, products.n_means)]
        block_sums = {}

        def accumulate_block(rows: slice, values: np.ndarray) -> None:
            block_weights = row_weights[rows]
            absolute_values = np.abs(values, out=values)[..., : len(block_weights)]
            block_sums[rows.start] = (absolute_values @ block_weights).sum(axis=1)

        player_sums = products.compute_shapley_values(
            means, weights, sample.table, threads, accumulate_block, row_weights
        )
        n_columns = len(products.features)
        n_players = products.packed.products[:, N_PLAYERS]
        column_sums = sum((block_sums[start] for start in sorted(block_sums)), np.zeros(n_columns))
        player_sums, column_sums, total_weight = sample.communicator.sum_each(
            player_sums, column_sums, row_weights.sum()
        )
        player_sums = player_sums * np.abs(weights).sum(axis=1).repeat(n_players)
        columns = products.packed.players[:, COLUMN]
        scales = column_sums / total_weight / np.maximum(np.bincount(columns, player_sums), 1e-300)
        term_column_pairs, pair_indices = np.unique(
            term_by_product.repeat(n_players) * n_columns + columns, return_inverse=True
        )
        n_features = np.bincount(
            term_column_pairs // max(n_columns, 1), minlength=term_by_product[-1] + 1
        )
        return np.bincount(pair_indices, player_sums * scales[columns]), n_features.tolist()


def _normalize_weights_by_max(data: Dataset) -> np.ndarray:
    return np.asarray(data.weights / data.communicator.max(data.weights.max(initial=0)))


def _add_linear_references(terms: Sequence[Term], data: Dataset) -> list[Term]:
    """Return linear `terms` with their references, reading only the table's stored entries."""
    if not terms:
        return []
    features = np.array([term.conditions[0].feature for term in terms], np.intp)
    slopes, missing_scores = np.array([term.weights for term in terms]).transpose(1, 0, 2)
    weights = _normalize_weights_by_max(data)
    total_weight = data.communicator.sum(weights.sum())

    def sum_deviations(centers: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(features), 4))
        for (offsets, rows, values), block in _iter_entry_blocks(data.table, features):
            accumulate_deviations(
                offsets, rows, values, weights[block] / total_weight, centers, sums
            )
        return np.asarray(data.communicator.sum(sums).T)

    _, missing_fraction, zero_filled_mean, _ = sum_deviations(np.zeros(len(features)))
    centers = zero_filled_mean / np.maximum(1 - missing_fraction, 1e-300)
    stored_fraction, _, _, absolute_deviation = sum_deviations(centers)
    if isinstance(data.table, SparseTable):
        zero_fraction = np.maximum(1 - missing_fraction - stored_fraction, 0)
        absolute_deviation += zero_fraction * np.abs(centers)
    # Exact without missing values. With them, the effects of a value and of its presence are
    # combined as if orthogonal.
    missing_variance = missing_fraction * (1 - missing_fraction)
    missing_effects = np.abs(missing_scores - slopes * centers[:, None]) * missing_variance[:, None]
    present_effects = np.hypot(slopes * absolute_deviation[:, None], missing_effects)
    importances = _to_six_digits((present_effects + missing_effects).sum(axis=1))
    return [
        term._replace(reference=Reference((mean, missing), (importance,)))
        for term, mean, missing, importance in zip(
            terms, zero_filled_mean.tolist(), missing_fraction.tolist(), importances, strict=True
        )
    ]


def _iter_entry_blocks(table: Table, features: np.ndarray) -> Iterator[tuple[Entries, slice]]:
    """Yield (stored entries of `features`, row block). Row indices are relative to the block."""
    if isinstance(table, SparseTable):
        subtable = SparseTable(table.schema, table.values[:, features])
        yield subtable.get_entries(0, len(features)), slice(None)
        return
    block_size = max(16, _BLOCK_ELEMENTS // len(features))
    for start in range(0, table.n_rows, block_size):
        values = table.get_block(features, start, min(start + block_size, table.n_rows))
        n_rows = values.shape[1]
        rows = np.tile(np.arange(n_rows, dtype=np.uint32), len(features))
        offsets = np.arange(len(features) + 1) * n_rows
        yield Entries(offsets, rows, values.ravel()), slice(start, start + n_rows)
