"""The decomposition of a model's scores into main effects, pair effects and a remainder.

Every term is a sum of products of one-feature factors, so the effects follow in closed form from
the means of the other factors. Products of the same form are processed together, as arrays.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._data.schema import Schema
from .._data.table import Table
from .._threads import ONE_THREAD, Threads
from .effects import Decomposition, EffectFunction
from .effects_features import BasisFunction, EffectFeatures
from .lowering import ByCategory, ProductTerm, lower_term
from .products import MAX_SAVED_JOINT_FEATURES, ProductEvaluator
from .terms import Term

# A longer product has too many pairs, so all of its interactions are left in the remainder.
MAX_PAIRED_FEATURES = 10
_CONSTANT = 0  # the identifier of the basis function without factors
_NO_FEATURE = -1  # the second feature of a main effect

_Subset = tuple[int, ...]  # indices into a product's basis functions
# For each basis function of a product, the ranks of its columns among the product's columns.
_Form = tuple[tuple[int, ...], ...]
# Returns, for each product of a group, the mean of the product of some of its basis functions.
_MeanGetter = Callable[[_Subset], np.ndarray]


class _Product(NamedTuple):
    weights: np.ndarray
    basis_ids: list[int]  # in ascending order of their effect features
    saved_means: tuple[float, ...] | None


class _BasisRegistry:
    """Assigns identifiers to distinct basis functions."""

    def __init__(self) -> None:
        self._identifiers: dict[object, int] = {}
        self.bases: list[BasisFunction] = [()]
        self.features = [_NO_FEATURE]

    def intern_basis(self, feature: int, basis: BasisFunction) -> int:
        key = tuple([id(factor) if type(factor) is ByCategory else factor for factor in basis])
        identifier = self._identifiers.setdefault(key, len(self.bases))
        if identifier == len(self.bases):
            self.bases.append(basis)
            self.features.append(feature)
        return identifier


def decompose_terms(
    terms: Sequence[Term],
    schema: Schema,
    n_outputs: int,
    reference: Table | None = None,
    row_weights: np.ndarray | None = None,
    threads: Threads = ONE_THREAD,
) -> Decomposition:
    """Decompose `terms` over the `reference` rows or, if None, over the saved training means.

    A term without saved means is decomposed as if all were 0. The parts still add up, but are then
    sums of terms and not partial dependence.
    """
    features = EffectFeatures(schema)
    registry = _BasisRegistry()
    groups = _group_products(terms, features, registry, reads_means=reference is None)
    if reference is None:
        mean_getters = list(itertools.starmap(_read_saved_means, groups.items()))
    else:
        if row_weights is None:
            row_weights = np.ones(reference.n_rows)
        mean_getters = _compute_means(groups, registry, reference, row_weights, threads)
    builder = _EffectBuilder(registry)
    mean = np.zeros(n_outputs)
    for (form, products), get_means in zip(groups.items(), mean_getters, strict=True):
        weights = np.array([product.weights for product in products])
        mean += (weights * get_means(tuple(range(len(form))))[:, None]).sum(axis=0)
        builder.add_products(
            np.array([product.basis_ids for product in products]), weights, get_means
        )
    has_remainder = any(len(form) > 2 for form in groups)
    return Decomposition(builder.build_functions(features), mean, has_remainder)


def _count_saved_means(n_columns: int) -> int:
    """Return the number of means that a product saves (see docs/model-format.md)."""
    return (1 << n_columns) - 1 if n_columns <= MAX_SAVED_JOINT_FEATURES else n_columns + 2


def _group_products(
    terms: Sequence[Term], features: EffectFeatures, registry: _BasisRegistry, reads_means: bool
) -> dict[_Form, list[_Product]]:
    """Return the products of `terms` that have a non-zero weight, by form."""
    groups: dict[_Form, list[_Product]] = defaultdict(list)
    for term in terms:
        if not np.count_nonzero(term.weights):
            continue
        mean_offset = 0
        for weights, factors in lower_term(term):
            columns = sorted({factor.feature for factor in factors})
            means = None
            if reads_means and term.reference is not None:
                start = mean_offset
                mean_offset += _count_saved_means(len(columns))
                if mean_offset > len(term.reference.means):
                    raise ValueError(
                        'The model file is damaged: a term has the wrong number of "means".'
                    )
                means = term.reference.means[start:mean_offset]
            if not np.count_nonzero(weights):  # such as the missing weights of a linear term
                continue
            bases = features.group_factors(factors)
            form = tuple(
                [
                    tuple({columns.index(factor.feature) for factor in basis})
                    for basis in bases.values()
                ]
            )
            basis_ids = list(itertools.starmap(registry.intern_basis, bases.items()))
            groups[form].append(_Product(weights, basis_ids, means))
    return groups


def _iter_effect_subsets(n_bases: int) -> Iterator[tuple[_Subset, _Subset]]:
    """Yield (subset, complement) for each effect that a product contributes to."""
    for size in (1, 2) if n_bases <= MAX_PAIRED_FEATURES else (1,):
        for subset in itertools.combinations(range(n_bases), size):
            yield subset, tuple(index for index in range(n_bases) if index not in subset)


def _read_saved_means(form: _Form, products: Sequence[_Product]) -> _MeanGetter:
    """Beyond MAX_SAVED_JOINT_FEATURES columns, a proper subset's mean assumes independence."""
    n_columns = sum(map(len, form))
    zeros = (0.0,) * _count_saved_means(n_columns)
    means = np.array([product.saved_means or zeros for product in products]).T

    def get_means(subset: _Subset) -> np.ndarray:
        ranks = [rank for index in subset for rank in form[index]]
        if not ranks:
            return np.ones(len(products))
        if len(ranks) == n_columns:
            return np.asarray(means[-1])
        if n_columns <= MAX_SAVED_JOINT_FEATURES:
            return np.asarray(means[sum(1 << rank for rank in ranks) - 1])
        return np.asarray(means[ranks].prod(axis=0))

    return get_means


def _compute_means(
    groups: dict[_Form, list[_Product]],
    registry: _BasisRegistry,
    table: Table,
    row_weights: np.ndarray,
    threads: Threads,
) -> list[_MeanGetter]:
    """Compute every mean that the decomposition of `groups` needs, in one pass over `table`."""
    index_by_basis_ids: dict[tuple[int, ...], int] = {(): 0}
    indices_by_group = []
    for form, products in groups.items():
        subsets = {tuple(range(len(form))), *itertools.chain(*_iter_effect_subsets(len(form)))}
        basis_ids = np.array([product.basis_ids for product in products])
        indices_by_group.append(
            {
                subset: [
                    index_by_basis_ids.setdefault(tuple(ids), len(index_by_basis_ids))
                    for ids in basis_ids[:, list(subset)].tolist()
                ]
                for subset in sorted(subsets)
            }
        )
    no_weights = np.zeros(0)
    partial_products = [
        ProductTerm(no_weights, tuple(factor for i in ids for factor in registry.bases[i]))
        for ids in index_by_basis_ids
        if ids
    ]
    sums = ProductEvaluator(partial_products, 0).sum_moments(table, row_weights, threads)[1][:, 0]
    means = np.append(1.0, sums / row_weights.sum())
    return [
        {subset: means[indices] for subset, indices in indices_by_subset.items()}.__getitem__
        for indices_by_subset in indices_by_group
    ]


class _EffectBuilder:
    """Accumulates the weight of each product of basis functions in each effect."""

    def __init__(self, registry: _BasisRegistry) -> None:
        self._bases = registry.bases
        self._basis_features = np.array(registry.features)
        self._basis_means = np.ones(len(registry.bases))
        self._feature_stride = max(registry.features) + 2
        self._product_weights: list[np.ndarray] = []
        # An addend is a multiple of a product's weights. These lists hold arrays of addends.
        self._effect_keys: list[np.ndarray] = []  # encodes the effect's two features
        self._basis_keys: list[np.ndarray] = []  # encodes two basis identifiers
        self._product_indices: list[np.ndarray] = []
        self._multipliers: list[np.ndarray] = []

    def add_products(
        self, basis_ids: np.ndarray, weights: np.ndarray, get_means: _MeanGetter
    ) -> None:
        """Add the products of one form; `basis_ids` is (products, basis functions)."""
        product_indices = sum(map(len, self._product_weights)) + np.arange(len(weights))
        self._product_weights.append(weights)
        ids = basis_ids.T.astype(np.int64)
        left_keys = ids * len(self._bases)
        constant_keys = np.full(len(weights), _CONSTANT)
        features = self._basis_features[ids]
        coefficients = []  # of each basis function in its main effect
        offsets = []  # the mean of that addend
        for subset, complement in _iter_effect_subsets(len(ids)):
            mean = get_means(subset)
            coefficient = get_means(complement)
            left = subset[0]
            effect_keys = features[left] * self._feature_stride
            if len(subset) == 1:
                self._basis_means[ids[left]] = mean
                coefficients.append(coefficient)
                offsets.append(coefficient * mean)
                basis_keys = [left_keys[left], constant_keys]
                self._multipliers += [coefficient, -offsets[left]]
            else:
                right = subset[1]
                effect_keys += features[right] - _NO_FEATURE
                basis_keys = [
                    left_keys[left] + ids[right],
                    left_keys[left],
                    ids[right],
                    constant_keys,
                ]
                self._multipliers += [
                    coefficient,
                    -coefficients[left],
                    -coefficients[right],
                    offsets[left] + offsets[right] - coefficient * mean,
                ]
            self._basis_keys += basis_keys
            self._effect_keys += [effect_keys] * len(basis_keys)
            self._product_indices += [product_indices] * len(basis_keys)

    def build_functions(self, features: EffectFeatures) -> list[EffectFunction]:
        """Sum the addends with equal keys, and return the effects sorted by their features."""
        if not self._multipliers:
            return []
        effect_keys = np.concatenate(self._effect_keys)
        basis_keys = np.concatenate(self._basis_keys)
        order = np.lexsort((basis_keys, effect_keys))
        effect_keys = effect_keys[order]
        basis_keys = basis_keys[order]
        starts = np.flatnonzero(np.diff(effect_keys, prepend=-1) | np.diff(basis_keys, prepend=-1))
        product_indices = np.concatenate(self._product_indices)[order]
        multipliers = np.concatenate(self._multipliers)[order]
        weights = np.column_stack(
            [
                np.add.reduceat(output_weights[product_indices] * multipliers, starts)
                for output_weights in np.concatenate(self._product_weights).T
            ]
        )
        basis_ids = np.array(np.divmod(basis_keys[starts], len(self._bases)))
        keys, bounds = np.unique(effect_keys[starts], return_index=True)
        basis_means = self._basis_means.tolist()
        functions = []
        for key, (start, stop) in zip(
            keys.tolist(), itertools.pairwise([*bounds.tolist(), len(starts)]), strict=True
        ):
            left, right = divmod(key, self._feature_stride)
            feature_indices = (left, right + _NO_FEATURE) if right else (left,)
            axis_ids = basis_ids[: len(feature_indices), start:stop]
            axes = [sorted(set(ids)) for ids in axis_ids.tolist()]
            indices = [
                np.array(axis).searchsorted(ids) for axis, ids in zip(axes, axis_ids, strict=True)
            ]
            functions.append(
                EffectFunction(
                    features=tuple(map(features.get_feature, feature_indices)),
                    bases=tuple(tuple([self._bases[i] for i in axis]) for axis in axes),
                    basis_means=tuple([basis_means[i] for i in axis] for axis in axes),
                    indices=np.array(indices).T,
                    weights=weights[start:stop],
                )
            )
        return functions
