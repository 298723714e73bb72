"""The steps between the teacher and the final model, each against a plain definition."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, xlogy
from sklearn.linear_model import LogisticRegression

from terseboost import TerseClassifier, TerseRegressor
from terseboost._backend.term_rows import CategoryBuffer
from terseboost._kernels.terse.binned_data import (
    IS_PRODUCT,
    KIND,
    N_COLUMN_FIELDS,
    N_CONDITIONS,
    N_FIELDS,
    NEGATED,
    NOMINAL,
    START,
    STOP,
)
from terseboost._training.terse import size_selection
from terseboost._training.terse.binned_model import BinnedModel, simplify_terms
from terseboost._training.terse.config import SizeBudget
from terseboost._training.terse.distillation import Distiller
from terseboost._training.terse.effect_selection import list_effects, prune_effects
from terseboost._training.terse.hyperparameters import MAX_REFINEMENT_BATCH
from terseboost._training.terse.refinement import iter_independent_batches
from terseboost._training.terse.row_data import RowData
from terseboost._training.terse.size_selection import SizeSelector, filter_increasing_sizes


@pytest.fixture(scope="module")
def fit_steps():
    """The distillation context and the size curve of one real fit."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    y = rng.random(3000) < expit(np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] ** 2 - 1)
    steps = SimpleNamespace()
    select_size = SizeSelector.select_size

    def record(selector, points, last_size):
        steps.shared = selector._shared
        steps.selector = selector
        steps.points = points
        return select_size(selector, points, last_size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(size_selection.SizeSelector, "select_size", record)
        TerseClassifier(derived_features=None).fit(X, y)
    return steps


def create_distiller(shared):
    return Distiller(shared, shared.fit.constraints, None)


def grow_student(distiller, shared, sizes=(2, 6, 12)):
    model = shared.empty_model
    for size in sizes:
        model = distiller.grow_model(model, SizeBudget(conditions=size), refines=True)
    return model


def test_distillation_loss_is_kl_divergence_and_leaves_the_set_unchanged(fit_steps):
    dataset = fit_steps.shared.get_training_set(10)
    scores = np.random.default_rng(0).normal(size=dataset.targets.shape).astype(np.float32)
    teacher = expit(dataset.teacher_scores[0].astype(float))
    student = expit(scores[0].astype(float))
    divergences = xlogy(teacher, teacher / student)
    divergences += xlogy(1 - teacher, (1 - teacher) / (1 - student))
    first = dataset.compute_derivatives(scores)
    gradients = first.gradients.copy()
    assert dataset.compute_loss(dataset.teacher_scores) == 0
    assert first.loss == pytest.approx(np.average(divergences, weights=dataset.sample_weight), 1e-4)
    assert_array_equal(first.gradients, gradients)
    assert_allclose(gradients[0], dataset.sample_weight * (student - teacher), atol=1e-5)
    assert dataset.total_weight == pytest.approx(3000, 1e-4)


def test_student_weights_match_ridge_logistic_regression_on_soft_targets(fit_steps):
    shared = fit_steps.shared
    model = grow_student(create_distiller(shared), shared)
    dataset = shared.get_training_set(12)
    values = dataset.rows.evaluate_terms(model.terms, shared.categories)
    start = model._replace(weights=0 * model.weights)
    actual = dataset.fit_weights(start, values, shared.ridge, tolerance=1e-9)
    targets = dataset.targets[0]
    expected = LogisticRegression(C=1 / shared.ridge, tol=1e-8, max_iter=1000).fit(
        np.tile(values.T.astype(float), (2, 1)),
        np.repeat([1, 0], len(targets)),
        np.append(targets, 1 - targets) * np.tile(dataset.sample_weight, 2),
    )
    assert_allclose(actual.weights[:, 0], expected.coef_[0], atol=0.01)


def test_students_fill_their_budgets_and_approach_the_teacher(fit_steps):
    shared = fit_steps.shared
    distiller = create_distiller(shared)
    model = shared.empty_model
    for size in 2, 6, 18, 55:
        previous_loss = shared.compute_validation_loss(model)
        model = distiller.grow_model(model, SizeBudget(conditions=size), refines=True)
        assert 0.8 * size <= model.n_conditions <= size
        assert shared.compute_validation_loss(model) < 0.9 * previous_loss


def test_refinement_repairs_displaced_conditions_and_leaves_its_argument_unchanged(fit_steps):
    shared = fit_steps.shared
    distiller = create_distiller(shared)
    model = grow_student(distiller, shared)
    terms = model.terms.copy()
    terms[:, 0, START : STOP + 1] = terms[:, 0, START : STOP + 1] * 2 // 3 + 1
    displaced = model._replace(terms=terms.copy())
    refined = distiller.refine_without_growth(displaced, SizeBudget(conditions=12))
    original_loss, displaced_loss, refined_loss = map(
        distiller.compute_training_loss, (model, displaced, refined)
    )
    assert displaced_loss > 1.5 * original_loss
    assert refined_loss < 1.15 * original_loss
    assert refined.n_conditions <= model.n_conditions
    assert_array_equal(displaced.terms, terms)


def test_selected_size_minimizes_the_penalized_loss(fit_steps):
    teacher = fit_steps.shared.teacher
    floor = teacher.loss_floor * teacher.baseline_loss
    criteria = [
        math.log(point.loss + floor) + teacher.size_penalty * point.model.n_conditions
        for point in fit_steps.points
    ]
    best = fit_steps.selector._find_best(fit_steps.points)
    assert best is fit_steps.points[np.argmin(criteria)]
    assert 10 < best.model.n_conditions <= teacher.max_supported_conditions


def test_synthetic_rows_keep_derived_values_consistent_with_their_inputs(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(1500, 3))
    y = np.sign(X[:, 0] - X[:, 1]) + X[:, 2] / 4 + rng.normal(0, 0.2, 1500)
    contexts = []
    select_size = SizeSelector.select_size

    def record(selector, points, last_size):
        contexts.append(selector._shared)
        return select_size(selector, points, last_size)

    monkeypatch.setattr(SizeSelector, "select_size", record)
    TerseRegressor(max_conditions=10, derived_features=["difference"]).fit(X, y)
    inputs = contexts[0].fit.column_inputs
    linked_columns = (inputs < 2).all(axis=1)
    assert linked_columns.sum() == 3  # the two inputs and their difference
    real = contexts[0].teacher.subsample.rows.binned_rows.dense
    mixed = contexts[0].get_training_set(100).rows.binned_rows.dense
    assert set(zip(*mixed[linked_columns], strict=True)) <= set(
        zip(*real[linked_columns], strict=True)
    )
    assert not set(zip(*mixed, strict=True)) <= set(zip(*real, strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_filtered_sizes_increase_and_include_the_best(seed):
    rng = np.random.default_rng(seed)
    sizes = [tuple(size) for size in np.sort(rng.integers(12, size=(15, 2))).tolist()]
    indices = filter_increasing_sizes(sizes, rng.random(15).tolist(), best_index=3)
    assert 3 in indices
    assert (np.diff([sizes[index] for index in indices], axis=0) > 0).all()


@pytest.mark.parametrize("seed", range(10))
def test_effect_pruning_removes_the_pair_that_least_squares_misses_least(seed):
    rng = np.random.default_rng(seed)
    pairs = list(itertools.combinations(range(3), 2))
    term_effects = np.repeat([(0, 0), (1, 1), (2, 2), *pairs], 2, axis=0)
    values = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))
    y = values @ np.append(np.full(6, 9.0), rng.normal(size=6))
    masks = [(term_effects != pair).any(axis=1) for pair in pairs]
    errors = [np.linalg.lstsq(values[:, mask], y)[1].item() for mask in masks]
    actual = prune_effects(values.T @ values, values.T @ y[:, None], term_effects, max_effects=5)
    assert_array_equal(actual, masks[np.argmin(errors)])
    assert len(list_effects(term_effects[actual])) == 5


@pytest.mark.parametrize("negated", [0, 1])
def test_repeated_factors_of_a_product_cancel(fit_steps, negated):
    shared = fit_steps.shared
    terms = shared.fit.constraints.create_empty_terms(2)
    terms[:, :3] = [[0, 90, 90, 0, 0], [0, 90, 90, 0, 0], [1, 20, 200, 0, 1]]
    terms[:, 1, NEGATED] = negated
    terms[:, -1, N_CONDITIONS] = [3, 2]
    terms[:, -1, IS_PRODUCT] = 1
    model = BinnedModel(terms, np.array([[0.5], [2.0]]), np.ones(1))
    actual = simplify_terms(model, shared.column_fields, shared.categories.bins)
    dataset = shared.validation_set

    def compute_scores(model):
        values = dataset.rows.evaluate_terms(model.terms, shared.categories)
        return dataset.compute_scores(values, model)

    assert actual.n_conditions == 1
    assert_allclose(compute_scores(actual), compute_scores(model), atol=1e-5)


@pytest.mark.parametrize("field", RowData._fields)
def test_every_field_of_row_data_enters_its_hash(field):
    row_data = RowData(*np.ones((len(RowData._fields), 1, 3)))
    row_data = row_data._replace(**{field: np.array([[1.0, 1.0, 2.0]])})
    first, second, third = row_data.hash_rows(np.random.default_rng(0))
    assert first == second != third


@pytest.mark.parametrize("seed", range(5))
def test_refinement_batches_are_maximal_and_hold_no_neighbors(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(60).tolist()
    neighbors = (np.arange(60)[:, None] + rng.integers(1, 60, (60, 1 + seed))) % 60

    def is_valid(batch):
        return len(batch) <= MAX_REFINEMENT_BATCH and not np.isin(neighbors[batch], batch).any()

    batches = list(iter_independent_batches(order, neighbors))

    assert list(itertools.chain(*batches)) == order
    assert all(map(is_valid, batches))
    assert not any(is_valid([*batch, later[0]]) for batch, later in itertools.pairwise(batches))


def test_imported_terms_list_the_same_categories():
    fields = np.zeros((2, N_COLUMN_FIELDS), np.int64)
    fields[1, KIND] = NOMINAL
    terms = np.zeros((2, 3, N_FIELDS), np.int32)
    terms[:, :2, : STOP + 1] = [[[0, 1, 3], [1, 3, 5]], [[1, 0, 1], [1, 1, 2]]]
    terms[:, -1, N_CONDITIONS] = 2, 1
    categories = CategoryBuffer([7])

    categories.import_lists(terms, np.arange(10, 15), fields)

    assert categories.bins[: categories.size].tolist() == [7, 13, 14, 10]
    assert terms[:, :2, START : STOP + 1].tolist() == [[[1, 3], [1, 3]], [[3, 4], [1, 2]]]
