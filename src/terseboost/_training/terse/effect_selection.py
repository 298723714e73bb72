"""`max_effects`: pruning a student's terms by groups, one group for each effect.

An effect is a feature, or a pair of features. A pair needs both of its main effects.
"""

import numpy as np

from ..._kernels.terse.binned_data import COLUMN, N_CONDITIONS, VARIABLE
from . import hyperparameters as hp
from .binned_model import get_condition_mask

Effect = tuple[int, int]  # two variables in order; a main effect repeats one


def get_term_effects(terms: np.ndarray, column_fields: np.ndarray) -> np.ndarray:
    """Return the lowest and the highest variable of each term, as (terms, 2)."""
    mask = get_condition_mask(terms)
    variables = column_fields[terms[:, :-1, COLUMN] * mask, VARIABLE]
    variables = np.where(mask, variables, variables[:, :1])
    return np.column_stack([variables.min(axis=1), variables.max(axis=1)])


def list_effects(term_effects: np.ndarray) -> list[Effect]:
    """Return the effects that some terms form, including the main effects of their pairs."""
    pairs = {(low, high) for low, high in term_effects.tolist()}
    return sorted(pairs | {(variable, variable) for pair in pairs for variable in pair})


def list_marginal_terms(terms: np.ndarray, column_fields: np.ndarray) -> np.ndarray:
    """Return, for each term of two variables, its conditions on each of them as a term."""
    term_effects = get_term_effects(terms, column_fields)
    is_pair = term_effects[:, 0] != term_effects[:, 1]
    marginals = terms[is_pair].repeat(2, axis=0)
    mask = get_condition_mask(marginals)
    variables = column_fields[marginals[:, :-1, COLUMN] * mask, VARIABLE]
    mask &= variables == term_effects[is_pair].reshape(-1, 1)
    slots = np.argsort(~mask, axis=1, kind="stable")
    marginals[:, :-1] = np.take_along_axis(marginals[:, :-1], slots[:, :, None], axis=1)
    marginals[:, -1, N_CONDITIONS] = mask.sum(axis=1)
    return np.asarray(marginals)


def prune_effects(
    gram: np.ndarray, right_side: np.ndarray, term_effects: np.ndarray, max_effects: int
) -> np.ndarray:
    """Return a mask of the terms that remain after backward elimination of effects.

    The weights minimise ½ w'Gw - b'w. Each step removes the pairs, or the features with all their
    pairs, whose removal raises that least for each effect freed, given that the rest are refitted.
    """
    covariance = np.linalg.inv(gram)
    weights = covariance @ right_side
    indices = np.arange(len(gram))
    while len(effects := list_effects(term_effects[indices])) > max_effects:
        lows, highs = term_effects[indices].T
        groups = []
        rates = []
        for low, high in effects:
            if low == high:
                group = np.flatnonzero((lows == low) | (highs == low))
                freed_count = sum(low in effect for effect in effects)
            else:
                group = np.flatnonzero((lows == low) & (highs == high))
                freed_count = 1
            scaled = np.linalg.solve(covariance[np.ix_(group, group)], weights[group])
            groups.append(group)
            rates.append(np.vdot(weights[group], scaled) / freed_count)
        batch_size = 1 + int(hp.EFFECT_PRUNING_FRACTION * (len(effects) - max_effects))
        removed = np.unique(np.concatenate([groups[i] for i in np.argsort(rates)[:batch_size]]))
        rest = np.setdiff1d(np.arange(len(indices)), removed)
        cross_covariance = covariance[np.ix_(removed, rest)]
        regression = np.linalg.solve(covariance[np.ix_(removed, removed)], cross_covariance).T
        weights = weights[rest] - regression @ weights[removed]
        covariance = covariance[np.ix_(rest, rest)] - regression @ cross_covariance
        indices = indices[rest]
    return np.isin(np.arange(len(gram)), indices)
