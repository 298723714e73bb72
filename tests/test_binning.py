import itertools
import math

import numpy as np
import pytest

from terseboost._data.bins import choose_bins
from terseboost._data.inputs import InputData, read_training_table
from terseboost._data.thresholds import choose_threshold
from terseboost._threads import Threads


def choose_column_bins(values, max_bins, weights=None):
    table = read_training_table(InputData(np.asarray(values)[:, None]), None, None)
    weights = np.ones(len(values)) if weights is None else weights.astype(float)
    return choose_bins(table, weights, max_bins, Threads(1))


def get_bounds_and_weights(*arguments):
    bins = choose_column_bins(*arguments)
    return bins.lower_bounds, bins.bin_weights


@pytest.mark.parametrize("seed", range(10))
def test_bin_weights_match_digitize(seed):
    rng = np.random.default_rng(seed)
    values = np.round(rng.standard_cauchy(500), seed % 3)
    weights = rng.integers(1, 5, 500)
    bounds, bin_weights = get_bounds_and_weights(values, 20, weights)
    assert len(bounds) == 20
    np.testing.assert_array_equal(
        np.bincount(np.digitize(values, bounds) - 1, weights), bin_weights
    )
    np.testing.assert_array_equal(bounds, get_bounds_and_weights(np.repeat(values, weights), 20)[0])


@pytest.mark.parametrize("tied_value", [0.0, 0.5])
def test_frequent_value_occupies_one_bin(tied_value):
    values = np.concatenate([np.full(9000, tied_value), np.linspace(-1, 1, 1000)])
    _, bin_weights = get_bounds_and_weights(values, 64)
    assert len(bin_weights) == 64
    assert bin_weights.max() == 9000
    assert np.sort(bin_weights)[-2] < 1.5 * 1000 / 63


@pytest.mark.parametrize("seed", range(10))
def test_weighted_bin_statistics_match_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    values = np.round(rng.standard_cauchy(500), seed % 3)
    weights = rng.integers(1, 5, 500)
    values[:3] = np.nan, np.inf, -np.inf
    bins = choose_column_bins(values, 30, weights)
    rows = rng.permutation(np.repeat(values, weights))
    np.testing.assert_array_equal(bins.bin_means, choose_column_bins(rows, 30).bin_means)
    present = np.sort(rows[rows == rows])
    finite = rows[np.isfinite(rows)]
    assert (bins.min_values[0], bins.max_values[0]) == (finite.min(), finite.max())
    assert bins.medians[0] == present[len(present) // 2]
    assert bins.get_median_bin(0) == np.digitize(bins.medians[0], bins.lower_bounds) - 1
    bin_indices = np.digitize(finite, bins.lower_bounds) - 1
    for bin_index in set(bin_indices):
        members = finite[bin_indices == bin_index]
        assert bins.bin_means[bin_index] == (
            pytest.approx(members.mean()) if np.ptp(members) else members[0]
        )
    assert np.isfinite(bins.bin_means).all()


@pytest.mark.parametrize("codes", [[-9, -8, -7], [-999], [9997, 9998, 9999], [-9, 99_999]])
@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("max_bins", [64, 255])
def test_rare_sentinel_values_get_separate_bins(codes, is_integer, max_bins):
    rng = np.random.default_rng(0)
    bulk = rng.integers(20, 1000, 10_000) if is_integer else rng.normal(650, 60, 10_000)
    bins = choose_column_bins(np.append(bulk, np.repeat(codes, 5)), max_bins)
    assert len(bins.lower_bounds) <= max_bins
    assert bins.bin_weights[np.digitize(codes, bins.lower_bounds) - 1].tolist() == [5] * len(codes)


def test_long_tail_is_split_into_several_bins():
    bounds, bin_weights = get_bounds_and_weights(
        np.random.default_rng(0).lognormal(size=100_000), 255
    )
    assert len(bounds) == 255
    assert bin_weights[-1] < 12
    assert bin_weights.max() < 1.2 * 100_000 / 255


def test_threshold_is_strictly_between_bounds():
    huge = np.finfo(float).max
    tiny = 5e-324
    rng = np.random.default_rng(0)
    edges = [-np.inf, -huge, -1, -tiny, 0, tiny, 1, np.nextafter(1, 2), huge / 1.1, huge, np.inf]
    values = np.unique([*edges, *rng.normal(size=60) * 10.0 ** rng.integers(-20, 20, 60)])
    assert len(get_bounds_and_weights(values, None)[0]) == len(values)
    for (low, high), is_time in itertools.product(
        itertools.combinations(values.tolist(), 2), [0, 1]
    ):
        threshold = choose_threshold(low, high, is_time)
        assert low < threshold < high or threshold == high == math.nextafter(low, high)


def test_threshold_separates_bounds_in_float32():
    rng = np.random.default_rng(0)
    lows = np.round(rng.normal(size=3000), 2) * 10.0 ** rng.integers(-8, 12, 3000)
    highs = lows + np.abs(lows) * 10 ** rng.uniform(-8, -5, 3000) + 1e-30
    for low, high in zip(lows.tolist(), highs.tolist(), strict=True):
        threshold = choose_threshold(low, high)
        bounds_float32 = np.float32([low, high])
        assert low < threshold < high
        if bounds_float32[0] < bounds_float32[1]:
            assert float(bounds_float32[0]) < threshold <= float(bounds_float32[1])
            assert bounds_float32[0] < np.float32(threshold) <= bounds_float32[1]


@pytest.mark.parametrize(
    "low, high, expected",
    [
        (2, 3, 2.5),
        (0, 1, 0.5),
        (3, 9, 6),
        (0.1234, 0.1311, 0.13),
        (-1.2, 0.9, 0),
        (5178, 7298, 6000),
        (0.2, 0.3, 0.25),
        (0.6, 0.7, 0.65),
    ],
)
def test_threshold_has_fewest_digits(low, high, expected):
    assert choose_threshold(low, high) == expected
