"""A slow reference implementation of AdaBoost.MH. It shares no code with the package.

`signs` holds a base learner's ±1 output by row. `weighted_labels` is weight * label, with shape
(rows, outputs).
"""

import numpy as np

TIE_TOLERANCE = 3e-7


def iter_stumps(x):
    values = np.unique(x[~np.isnan(x)])
    thresholds = [-np.inf, *(values[1:] + values[:-1]) / 2]
    for missing_sign in [1, -1] if np.isnan(x).any() else [1]:
        for threshold in thresholds:
            yield np.where(np.isnan(x), missing_sign, np.where(x >= threshold, 1, -1))


def iter_selectors(x):
    for category in np.unique(x):
        yield np.where(x == category, 1, -1)


def compute_edge(signs, weighted_labels):
    return np.abs(signs @ weighted_labels).sum()


def select_best(candidates, weighted_labels):
    """Return the candidate with the largest edge. Ties go to the first."""
    candidates = list(candidates)
    edges = np.array([compute_edge(signs, weighted_labels) for signs in candidates])
    return candidates[np.argmax(edges >= edges.max() - TIE_TOLERANCE)]


def fit_indicator(x, weighted_labels):
    signs = select_best(iter_selectors(x), weighted_labels)
    while True:
        votes = np.where(signs @ weighted_labels > 0, 1, -1)
        new_signs = np.empty_like(signs)
        for category in np.unique(x):
            correlation = weighted_labels[x == category].sum(axis=0) @ votes
            new_signs[x == category] = 1 if correlation >= 0 else -1
        edge = compute_edge(signs, weighted_labels)
        if compute_edge(new_signs, weighted_labels) <= edge + TIE_TOLERANCE:
            return new_signs
        signs = new_signs


def fit_base_learner(X, weighted_labels, categorical_features, nominal):
    """Return the signs of the best one-feature test. The constant wins ties."""
    candidates = [np.ones(len(X), int)]
    for feature, x in enumerate(X.T):
        if feature not in categorical_features:
            candidates.append(select_best(iter_stumps(x), weighted_labels))
        elif nominal == "indicator":
            candidates.append(fit_indicator(x, weighted_labels))
        else:
            candidates.append(select_best(iter_selectors(x), weighted_labels))
    return select_best(candidates, weighted_labels)


def apply_votes(signs, weighted_labels):
    return np.outer(signs, np.where(signs @ weighted_labels > 0, 1, -1))


def fit_product(weighted_labels, n_factors, fit_signs):
    factors = np.ones((n_factors, len(weighted_labels)), int)
    edge = -1.0
    while True:
        previous_edge = edge
        for index in range(n_factors):
            other_factors = factors.prod(axis=0) * factors[index]
            virtual_labels = weighted_labels * other_factors[:, None]
            signs = fit_signs(virtual_labels)
            if compute_edge(signs, virtual_labels) > edge + TIE_TOLERANCE:
                factors[index] = signs
                edge = compute_edge(signs, virtual_labels)
        if edge == previous_edge:
            return apply_votes(factors.prod(axis=0), weighted_labels)


def fit_tree(weighted_labels, n_nodes, fit_signs):
    n_rows = len(weighted_labels)
    outputs = apply_votes(np.ones(n_rows, int), weighted_labels)
    leaves = [np.ones(n_rows, bool)]
    for _ in range(n_nodes):
        leaf_labels = [weighted_labels * leaf[:, None] for leaf in leaves]
        leaf_signs = [fit_signs(labels) for labels in leaf_labels]
        gains = [
            compute_edge(signs, labels) - np.abs(labels.sum(0)).sum()
            for signs, labels in zip(leaf_signs, leaf_labels, strict=True)
        ]
        best_index = int(np.argmax(gains))
        if gains[best_index] <= TIE_TOLERANCE:
            break
        leaf = leaves.pop(best_index)
        signs = leaf_signs[best_index]
        outputs[leaf] = apply_votes(signs, leaf_labels[best_index])[leaf]
        leaves += [leaf & (signs < 0), leaf & (signs > 0)]
    return outputs


def run_boosting(
    X,
    Y,
    sample_weight,
    n_rounds,
    fit_term,
    term_size,
    categorical_features=(),
    nominal="indicator",
    learning_rate=1.0,
):
    """Yield (edge, exponential loss, scores) after each round. Y is ±1, (rows, outputs)."""

    def fit_signs(weighted_labels):
        return fit_base_learner(X, weighted_labels, categorical_features, nominal)

    n_same_sign = np.where(Y > 0, (Y > 0).sum(1, keepdims=True), (Y < 0).sum(1, keepdims=True))
    initial_weights = 1 / n_same_sign
    initial_weights *= (sample_weight / initial_weights.sum(1))[:, None] / sample_weight.sum()
    scores = np.zeros(Y.shape)
    for _ in range(n_rounds):
        weights = initial_weights * np.exp(-Y * scores)
        weighted_labels = weights / weights.sum() * Y
        outputs = fit_term(weighted_labels, term_size, fit_signs)
        edge = (weighted_labels * outputs).sum()
        scores = scores + learning_rate * np.log((1 + edge) / (1 - edge)) / 2 * outputs
        yield edge, (initial_weights * np.exp(-Y * scores)).sum(), scores
