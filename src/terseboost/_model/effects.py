"""Main effects and pair effects, and their values on rows and grids.

A main effect is a feature's partial dependence. A pair effect is the pair's partial dependence less
its two main effects. Each has a mean of 0 over the reference rows.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._data.schema import Schema
from .._data.table import Table
from .effects_features import (
    ZERO_TOLERANCE,
    BasisFunction,
    EffectFeature,
    EffectFeatures,
    FeatureSet,
    Partition,
    build_partition,
)

_MAX_BLOCK_ELEMENTS = 1 << 20
_MIN_BLOCK_ROWS = 512


class EffectFunction(NamedTuple):
    """The sum over p of `weights[p] * prod(bases[f][indices[p, f]](value of feature f) for f)`."""

    features: tuple[EffectFeature, ...]  # one or two
    bases: tuple[tuple[BasisFunction, ...], ...]  # per feature; the first is the constant 1
    basis_means: tuple[list[float], ...]  # per feature, over the reference rows
    indices: np.ndarray  # (products, features)
    weights: np.ndarray  # (products, outputs)

    @property
    def feature_indices(self) -> FeatureSet:
        return tuple(feature.index for feature in self.features)

    def get_basis_weights(self) -> np.ndarray:
        """Return a main effect's weights in the order of its bases: (basis functions, outputs)."""
        return np.asarray(self.weights[np.argsort(self.indices[:, 0])])

    def build_partitions(self) -> tuple[Partition, ...]:
        """Return each feature's ranges. The effect is one polynomial in each range or cell."""
        if len(self.features) == 1:
            return (build_partition(self.features[0], self.bases[0], self.get_basis_weights()),)
        return tuple(
            build_partition(feature, bases, np.eye(len(bases)))
            for feature, bases in zip(self.features, self.bases, strict=True)
        )

    def expand(self, partitions: Sequence[Partition]) -> np.ndarray:
        """Return polynomial coefficients, of shape (ranges, powers) per feature, then outputs."""
        polynomials = list(map(Partition.expand, partitions, self.bases))
        flat = self.combine_grid([axis.reshape(len(axis), -1) for axis in polynomials])
        shape = [size for axis in polynomials for size in axis.shape[1:]]
        tolerance = ZERO_TOLERANCE * np.abs(flat).max()
        return np.where(np.abs(flat) > tolerance, flat, 0.0).reshape(*shape, -1)

    def combine_rows(self, basis_values: Sequence[np.ndarray]) -> np.ndarray:
        """Return (rows, outputs), given a (basis functions, rows) array for each feature."""
        products = basis_values[0][self.indices[:, 0]]
        if len(basis_values) == 2:
            products *= basis_values[1][self.indices[:, 1]]
        return np.asarray(products.T @ self.weights)

    def combine_grid(self, basis_values: Sequence[np.ndarray]) -> np.ndarray:
        """Return (*grid sizes, outputs), given a (basis functions, grid) array for each feature."""
        inner = self.weights
        if len(basis_values) == 2:
            inner = basis_values[1][self.indices[:, 1], :, None] * self.weights[:, None]
        return np.tensordot(basis_values[0][self.indices[:, 0]], inner, (0, 0))

    def compute_grid(self, grids: Sequence[np.ndarray]) -> np.ndarray:
        """Return the effect at each combination of the features' values in `grids`."""
        axes = zip(self.features, self.bases, grids, strict=True)
        return self.combine_grid([feature.evaluate(bases, grid) for feature, bases, grid in axes])


class Decomposition(NamedTuple):
    """The terms' outputs are `mean`, plus the `functions`, plus a remainder."""

    functions: list[EffectFunction]  # sorted by their features
    mean: np.ndarray  # (outputs,)
    has_remainder: bool


def build_zero_effect(schema: Schema, indices: Sequence[int], n_outputs: int) -> EffectFunction:
    """Return the effect of features that no term reads together."""
    return EffectFunction(
        features=tuple(map(EffectFeatures(schema).get_feature, sorted(indices))),
        bases=(((),),) * len(indices),
        basis_means=([1.0],) * len(indices),
        indices=np.zeros((1, len(indices)), np.intp),
        weights=np.zeros((1, n_outputs)),
    )


def iter_effect_values(
    functions: Sequence[EffectFunction], table: Table
) -> Iterator[tuple[slice, int, np.ndarray]]:
    """Yield (rows, function index, values of shape (rows, outputs)), by block and then function."""
    # Functions share their basis objects, so each is evaluated once.
    bases_by_feature: dict[EffectFeature, dict[int, BasisFunction]] = defaultdict(dict)
    for function in functions:
        for feature, bases in zip(function.features, function.bases, strict=True):
            bases_by_feature[feature].update(zip(map(id, bases), bases, strict=True))
    row_by_id = {
        feature: dict(zip(bases_by_id, itertools.count()))
        for feature, bases_by_id in bases_by_feature.items()
    }
    reindexed_functions = []
    for function in functions:
        indices = function.indices.copy()
        for feature, bases, axis in zip(function.features, function.bases, indices.T, strict=True):
            axis[:] = np.fromiter(map(row_by_id[feature].__getitem__, map(id, bases)), np.intp)[
                axis
            ]
        reindexed_functions.append(function._replace(indices=indices))
    n_bases = sum(map(len, bases_by_feature.values()))
    block_size = max(_MIN_BLOCK_ROWS, _MAX_BLOCK_ELEMENTS // max(n_bases, 1))
    for start in range(0, table.n_rows, block_size):
        rows = slice(start, min(start + block_size, table.n_rows))
        block = table.take(np.arange(rows.start, rows.stop))
        columns = EffectFeature.read_all(list(bases_by_feature), block)
        values = {
            feature: feature.evaluate_rows(list(bases_by_id.values()), column)
            for (feature, bases_by_id), column in zip(
                bases_by_feature.items(), columns, strict=True
            )
        }
        for index, function in enumerate(reindexed_functions):
            yield rows, index, function.combine_rows([values[axis] for axis in function.features])


def sum_effects(functions: Sequence[EffectFunction], table: Table, n_outputs: int) -> np.ndarray:
    """Return the sum of `functions` on each row of `table`, of shape (rows, n_outputs)."""
    total = np.zeros((table.n_rows, n_outputs))
    for rows, _, values in iter_effect_values(functions, table):
        total[rows] += values
    return total
