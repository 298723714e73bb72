"""Terse term evaluation, condition search and selection, compared with naive implementations."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from terseboost._backend.bin_encoder import BinEncoder
from terseboost._backend.binned_rows import BinnedColumns, BinnedRows
from terseboost._backend.factory import create_term_rows
from terseboost._backend.term_constraints import TermConstraints
from terseboost._backend.term_rows import CategoryBuffer
from terseboost._data.bins import choose_bins
from terseboost._data.inputs import InputData, read_training_table
from terseboost._data.partitioning import Partitioning
from terseboost._kernels.terse.binned_data import IS_PRODUCT, N_BINS, N_CONDITIONS
from terseboost._kernels.terse.term_replacement import (
    LeastSquaresModel,
    replace_term,
    write_search_channels,
)
from terseboost._threads import Threads
from terseboost._training.terse.config import SizeBudget
from terseboost._training.terse.term_selection import StepwiseSelector

N_ROWS = 403
RIDGE = 0.7
LENGTH_LIMITS = TermConstraints(3, 3)
# Feature indices. All later features are sparse too.
WITH_MISSING, LONG_TAILED, BINARY, SPARSE, NOMINAL = range(5)


class ReferenceTable:
    """A table with one bin per distinct value. With `n_levels <= 7`, a scan is exhaustive.

    Here a condition is (feature, start, stop, missing, negated). `start` and `stop` are ranks of
    values, or for a nominal feature a tuple of ranks and None. A term is a list of conditions.
    """

    def __init__(self, rng, ramps=True, monotone=(0, 0, 0, 0), n_levels=7):
        self.X = X = rng.integers(-3, 4, (N_ROWS, 40)) * (rng.random((N_ROWS, 40)) < 0.08) * 1.0
        X[:, WITH_MISSING] = rng.choice([*rng.normal(size=n_levels), np.nan], N_ROWS)
        X[:, LONG_TAILED] = rng.choice(np.geomspace(1e-2, 1e5, n_levels), N_ROWS)
        X[:, BINARY] = rng.integers(2, size=N_ROWS)
        X[:, NOMINAL] = rng.integers(6, size=N_ROWS)
        X[:5, SPARSE] = np.nan
        self.levels = [np.unique(column[~np.isnan(column)]) for column in X.T]
        self.ramps = ramps
        self.monotone = np.pad(monotone, (0, 36))
        table = read_training_table(InputData(X), [NOMINAL], None)
        threads = Threads(1)
        bins = choose_bins(
            table, np.ones(N_ROWS), 255, threads, Partitioning.from_row_count(N_ROWS)
        )
        self.columns = BinnedColumns(bins, ramps, self.monotone)
        self.feature_columns = np.argsort(self.columns.features)
        self.categories = CategoryBuffer()
        self.rows = create_term_rows(
            BinnedRows.from_table(table, self.columns, threads), BinEncoder(self.columns)
        )

    def list_conditions(self, feature):
        n_levels = len(self.levels[feature])
        has_missing = int(np.isnan(self.X[:, feature]).any())
        bounds = [(start, start) for start in range(1, n_levels + has_missing)]
        if feature == NOMINAL:
            subsets = (itertools.combinations(range(n_levels), size) for size in range(1, n_levels))
            bounds = [(subset, None) for subset in itertools.chain(*subsets)]
        elif self.ramps and n_levels > 2:
            bounds += itertools.combinations(range(n_levels), 2)
        variants = itertools.product(bounds, range(1 + has_missing), range(2))
        return [
            (feature, start, stop, missing, negated) for (start, stop), missing, negated in variants
        ]

    def draw_term(self, rng, features):
        choices = map(self.list_conditions, features)
        return [conditions[rng.integers(len(conditions))] for conditions in choices]

    def get_required_signs(self, term):
        return {self.monotone[feature] * (1 - 2 * negated) for feature, *_, negated in term} - {0}

    def evaluate_term(self, term, is_product):
        term_values = np.ones(N_ROWS)
        for feature, start, stop, missing, negated in term:
            x = self.X[:, feature]
            levels = self.levels[feature]
            if feature == NOMINAL:
                value = np.isin(x, levels[list(start)])
            elif start == stop:
                value = x >= np.append(levels, np.inf)[start]
            else:
                value = np.interp(x, [levels[start], levels[min(stop, len(levels) - 1)]], [0, 1])
            value = np.abs(negated - np.where(np.isnan(x), missing, value))
            term_values *= 2 * value - 1 if is_product else value
        return term_values

    def encode_term(self, term, is_product):
        (encoded,) = LENGTH_LIMITS.create_empty_terms(1)
        encoded[-1, N_CONDITIONS] = len(term)
        encoded[-1, IS_PRODUCT] = is_product
        for index, (feature, start, stop, missing, negated) in enumerate(term):
            if feature == NOMINAL:
                existing_bins = self.categories.bins[: self.categories.size]
                self.categories = CategoryBuffer([*existing_bins, *start])
                start = len(existing_bins)
                stop = self.categories.size
            encoded[index] = self.feature_columns[feature], start, stop, missing, negated
        return encoded

    def decode_term(self, encoded):
        term = []
        for column, start, stop, missing, negated in encoded[: encoded[-1, N_CONDITIONS]].tolist():
            feature = self.columns.features[column]
            if feature == NOMINAL:
                start = tuple(self.categories.bins[start:stop])
                stop = None
            term.append((feature, start, stop, missing, negated))
        return term, encoded[-1, IS_PRODUCT]


class SearchProblem:
    """Hessians, a basis that is orthonormal under them, and gradients orthogonal to the basis."""

    def __init__(self, table, rng, n_basis, n_outputs, signal):
        self.table = table
        self.hessian = rng.exponential(size=N_ROWS)
        sqrt_hessian = np.sqrt(self.hessian)[:, None]
        covariates = rng.normal(size=(N_ROWS, n_basis - 1)) + signal[:, None]
        design = np.column_stack([np.ones(N_ROWS), covariates])
        self.basis = np.linalg.qr(sqrt_hessian * design)[0] * sqrt_hessian
        residuals = rng.normal(size=(N_ROWS, n_outputs)) * 0.3
        residuals += np.outer(signal, rng.normal(size=n_outputs))
        self.gradients = residuals * sqrt_hessian**2 - self.basis @ (self.basis.T @ residuals)

    def compute_gain(self, term, is_product):
        u = self.table.evaluate_term(term, is_product)
        signs = self.table.get_required_signs(term)
        is_infeasible = len(signs) > 1 or (signs and is_product)
        if is_infeasible or sum(signs) * (u @ self.gradients).sum() > 0:
            return 0.0
        variance = self.hessian @ u**2 - ((u @ self.basis) ** 2).sum()
        return ((u @ self.gradients) ** 2).sum() / (variance + RIDGE)

    def refine_term(self, term, is_product, features):
        """Run the search kernel from `term`, and return the resulting (term, is_product)."""
        table = self.table
        terms = table.encode_term(term, is_product)[None]
        channels = np.column_stack([self.hessian, self.basis, self.gradients])
        constraints = TermConstraints(3, 3 if is_product else 1)
        searcher = table.rows.create_searcher(constraints, channels.shape[1], table.categories, 0)
        searcher.configure_search(self.basis.shape[1], self.gradients.shape[1], 0.0, 0)
        searcher.set_row_mask(np.arange(table.rows.n_padded) < N_ROWS)
        searcher.channels[:N_ROWS, : channels.shape[1]] = channels
        searcher.refine_terms(terms, np.sort(table.feature_columns[features]), RIDGE, 0.0, False)
        return table.decode_term(terms[0])


@pytest.mark.parametrize("seed", range(3))
def test_term_values_match_reference(seed):
    rng = np.random.default_rng(seed)
    table = ReferenceTable(rng, n_levels=13)
    assert table.feature_columns[SPARSE] >= table.columns.n_dense == 4
    terms = [table.draw_term(rng, rng.integers(5, size=3)) for _ in range(40)]
    # Consecutive terms with a common prefix reuse cached condition values.
    terms = [(term[:size], rng.random() < 0.5) for term in terms for size in rng.integers(1, 4, 3)]
    encoded = np.array([table.encode_term(*term) for term in terms])
    expected = np.array([table.evaluate_term(*term) for term in terms])
    assert_allclose(
        table.rows.evaluate_terms(encoded, table.categories)[:, :N_ROWS], expected, atol=3e-5
    )

    coefficients = rng.normal(size=(len(terms), 2, 3)).astype(np.float32)
    scores = table.rows.binned_rows.pad_rows(np.zeros((3, N_ROWS)))
    table.rows.add_to_scores(encoded, table.categories, coefficients, scores)
    expected_scores = expected.T @ coefficients[:, 0] + coefficients[:, 1].sum(axis=0)
    assert_allclose(scores[:, :N_ROWS].T, expected_scores, atol=3e-4)


@pytest.mark.parametrize("seed", range(48))
def test_scan_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    n_conditions = 1 + seed % 3
    is_product = n_conditions > 1 and seed % 4 == 1
    is_monotone = seed % 4 == 2
    table = ReferenceTable(rng, ramps=seed % 5 > 0, monotone=rng.integers(-1, 2, 4) * is_monotone)
    features = rng.permutation(4)
    random_terms = (table.draw_term(rng, features[:n_conditions]) for _ in itertools.count())
    true_term = next(term for term in random_terms if len(table.get_required_signs(term)) < 2)
    signal = table.evaluate_term(true_term, is_product)
    problem = SearchProblem(
        table,
        rng,
        n_basis=rng.choice([1, 2, 5]),
        n_outputs=rng.choice([1, 3, 20]),
        signal=(signal - signal.mean()) / (signal.std() + 0.1),
    )
    term, is_product = problem.refine_term(true_term, is_product, features)
    actual_gain = problem.compute_gain(term, is_product)
    expected_gain = max(
        problem.compute_gain([*term[:-1], condition], is_product)
        for feature in features
        for condition in table.list_conditions(feature)
    )
    if len(term) == n_conditions:  # then the last condition was optimized last, given the others
        assert actual_gain == pytest.approx(expected_gain, rel=2e-3)
    assert actual_gain >= 0.998 * problem.compute_gain(true_term, is_product)


@pytest.mark.parametrize("n_outputs", [1, 5, 20])
@pytest.mark.parametrize("seed", range(8))
def test_coarse_to_fine_search_recovers_condition(seed, n_outputs):
    rng = np.random.default_rng(seed)
    table = ReferenceTable(rng, n_levels=70)
    feature = (WITH_MISSING, LONG_TAILED)[seed % 2]
    assert table.rows.coarse_data.columns[table.feature_columns[feature], N_BINS] < 35
    start = int(rng.integers(5, 35))
    ramp_width = int(rng.integers(5, 25))
    stop = start + ramp_width if seed > 3 else start
    true_term = [(feature, start, stop, 0, 0)]
    signal = table.evaluate_term(true_term, False)
    problem = SearchProblem(table, rng, 1, n_outputs, (signal - signal.mean()) / signal.std())
    term, is_product = problem.refine_term(table.draw_term(rng, [BINARY]), False, np.arange(5))
    assert term[0][0] == feature
    assert problem.compute_gain(term, is_product) > 0.995 * problem.compute_gain(true_term, False)


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_term_replacement_matches_least_squares_refit_with_neighbors(seed, n_outputs):
    rng = np.random.default_rng(seed)
    table = ReferenceTable(rng)
    rows = table.rows
    term_index = 1
    neighbors = [5, 0, 3]  # 5 is the intercept's index
    features = [0, 1, 2, 4, 0, 1]  # of the model's five terms and the candidate
    terms = np.array(
        [table.encode_term(table.draw_term(rng, [feature]), False) for feature in features]
    )
    values = rows.evaluate_terms(terms, table.categories)
    sqrt_hessians = rows.binned_rows.pad_rows(rng.random(N_ROWS) + 0.2)
    true_index = 5 if seed % 2 else term_index
    targets = rng.normal(size=(n_outputs, rows.n_padded)) * 0.1 + 3 * values[true_index]
    targets *= sqrt_hessians
    design = np.vstack([values[:5], np.ones(rows.n_padded)]) * sqrt_hessians
    weights = rng.normal(size=(6, n_outputs))
    model = LeastSquaresModel.create(
        terms=terms[:5].copy(),
        values=values[:5].copy(),
        weights=weights.copy(),
        sqrt_hessians=sqrt_hessians,
        residuals=(targets - weights.T @ design).astype(np.float32),
        ridge=1e-6,
        neighbors=np.array([neighbors] * 5),
    )
    channels = np.zeros((rows.n_padded, 8), np.float32)
    write_search_channels(model, term_index, np.zeros_like(model.residuals), channels)
    scratch = rows.allocate_scratch(terms.shape[1], 1)
    replace_term(
        model, term_index, rows.binned_data, table.categories.bins, terms[5:], 0.0, 0.0, scratch
    )

    solutions = []
    refitted = [term_index, *neighbors]
    for candidate in term_index, 5:
        design[term_index] = values[candidate] * sqrt_hessians
        partial_residuals = targets - weights[[2, 4]].T @ design[[2, 4]]
        weights[refitted] = np.linalg.lstsq(design[refitted].T, partial_residuals.T)[0]
        residuals = targets - weights.T @ design
        solutions.append(((residuals**2).sum(), candidate, weights.copy(), residuals))
    _, expected_index, expected_weights, expected_residuals = min(
        solutions, key=lambda solution: solution[0]
    )
    assert (model.terms[term_index] == terms[expected_index]).all()
    assert_allclose(model.weights, expected_weights, atol=0.02)
    assert_allclose(model.residuals, expected_residuals, atol=0.02)


@pytest.mark.parametrize("sign", [-1, 1])
def test_projected_channel_combines_outputs_by_old_weights(sign):
    rng = np.random.default_rng(0)
    values, residuals = rng.normal(size=(2, 3, 64)).astype(np.float32)
    direction = np.array([2, -1, 2]) / 3
    weights = np.vstack([5 * sign * direction, rng.normal(size=(3, 3))])
    channels = np.zeros((2, 64, 8), np.float32)
    for is_projected in False, True:
        model = LeastSquaresModel.create(
            terms=LENGTH_LIMITS.create_empty_terms(3),
            values=values,
            weights=weights.copy(),
            sqrt_hessians=np.linspace(0.5, 1, 64, dtype=np.float32),
            residuals=residuals.copy(),
            ridge=RIDGE,
            neighbors=np.array([[3, 1]] * 3),
        )
        targets = np.zeros((1 if is_projected else 3, 64), np.float32)
        write_search_channels(model, 0, targets, channels[int(is_projected)])
        assert np.array_equal(model.residuals, residuals)
        assert np.array_equal(model.weights, weights)
    assert_allclose(channels[1, :, 3], channels[0, :, 3:6] @ direction, atol=1e-5)


@pytest.mark.parametrize("n_outputs", [1, 4])
@pytest.mark.parametrize("seed", range(5))
def test_nominal_scan_finds_near_optimal_subset(seed, n_outputs):
    rng = np.random.default_rng(seed)
    table = ReferenceTable(rng)
    signal = rng.normal(size=6)[table.X[:, NOMINAL].astype(int)]
    problem = SearchProblem(table, rng, 1, n_outputs, signal)
    term, is_product = problem.refine_term(table.draw_term(rng, [BINARY]), False, [NOMINAL])
    best_gain = max(
        problem.compute_gain([condition], False) for condition in table.list_conditions(NOMINAL)
    )
    assert problem.compute_gain(term, is_product) > 0.95 * best_gain


class SelectionProblem:
    """A least squares problem with 25 correlated columns, of which 7 and 24 are near duplicates."""

    def __init__(self, seed, n_outputs):
        self.rng = rng = np.random.default_rng(seed)
        self.A = rng.normal(size=(80, 25)) + rng.normal(size=(80, 3)) @ rng.normal(size=(3, 25))
        self.A[:, 24] = self.A[:, 7] + rng.normal(0, 0.1, 80)
        self.Y = self.A @ rng.standard_t(2, (25, n_outputs)) + rng.normal(size=(80, n_outputs))
        self.sizes = rng.integers(1, 4, 25)

    def make_selection(self, n_selected, signs=0, max_correlation=1 - 1e-9):
        gram = self.A.T @ self.A
        rhs = self.A.T @ self.Y
        costs = self.sizes**0.8
        return StepwiseSelector(
            gram, rhs, n_selected, self.sizes, costs, np.zeros(25) + signs, max_correlation
        )

    def solve(self, selected):
        """Return the least squares weights of the `selected` columns, and the squared error."""
        weights = np.linalg.lstsq(self.A[:, selected], self.Y)[0]
        return weights, ((self.Y - self.A[:, selected] @ weights) ** 2).sum()


@pytest.mark.parametrize("seed", range(6))
def test_forward_selection_maximizes_gain_per_cost(seed):
    problem = SelectionProblem(seed, 1 + seed % 3)
    actual = problem.make_selection(seed).select_forward(SizeBudget(terms=10), 0)
    expected = list(range(seed))
    while len(expected) < 10:
        errors = np.array([problem.solve([*expected, index])[1] for index in range(25)])
        expected.append(((problem.solve(expected)[1] - errors) / problem.sizes**0.8).argmax())
    assert actual == expected[seed:]


@pytest.mark.parametrize(
    "budget", [SizeBudget(terms=5), SizeBudget(conditions=14), SizeBudget(9, 12)], ids=str
)
@pytest.mark.parametrize("seed", range(8))
def test_selection_satisfies_constraints_and_has_least_squares_weights(seed, budget):
    problem = SelectionProblem(seed, 1 + seed % 2)
    n_initial = 2 * seed
    signs = problem.rng.integers(-1, 2, 25) * (seed % 4 > 1)
    selection = problem.make_selection(n_initial, signs, 0.98)
    selection.select(budget, 1e-9)
    selected = np.flatnonzero(selection.selected_mask)
    expected_weights, error = problem.solve(selected)
    assert_allclose(selection.weights, expected_weights, atol=1e-8)
    assert selection.gain == pytest.approx(problem.solve(range(n_initial))[1] - error)
    assert len(selected) > 2 and budget.allows(len(selected), problem.sizes[selected].sum())
    assert (signs[selected] * expected_weights.sum(axis=1) >= 0).all()
    assert not {7, 24} <= set(selected)
