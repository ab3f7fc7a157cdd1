import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import robfed
from robfed_common.aggregation.weights import cap_weights


def column(*values):
    return np.array(values, float)[:, None]


def test_the_geometric_median_counts_repeats():
    assert robfed.aggregate(column(0, 0, 0, 10, 20), "geometric-median") == 0


def test_the_weighted_geometric_median_minimises_the_weighted_distances():
    random = np.random.default_rng(0)
    rows, weights = random.normal(size=(7, 3)), random.uniform(1, 3, 7)
    best = minimize(lambda y: weights @ np.linalg.norm(rows - y, axis=1), np.zeros(3), tol=1e-12)
    result = robfed.aggregate(rows, "geometric-median", max_byzantine=0, weights=weights)
    np.testing.assert_allclose(result, best.x, atol=1e-6)


def test_trimming_survives_outliers_that_would_swallow_a_total():
    rows = column(-1e30, 1, 2, 6, 1e30).astype(np.float32)
    assert robfed.aggregate(rows, "trimmed-mean", max_byzantine=1) == pytest.approx(3)


@pytest.mark.parametrize("rule", ["caf", "spectral-trim"])
def test_a_cluster_that_hides_among_the_honest_lengths_is_filtered(rule):
    honest = np.random.default_rng(0).normal(size=(12, 400))
    rows = np.vstack([honest, np.tile(honest.mean(axis=0) + 1, (4, 1))])
    error = robfed.aggregate(rows, rule, max_byzantine=4) - honest.mean(axis=0)
    assert np.abs(error.mean()) < 0.05  # the mean is off by 0.25


def test_spectral_trim_agrees_with_a_dense_decomposition():
    rows = np.random.default_rng(0).normal(size=(9, 5)) * [5, 4, 1, 1, 1]
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    clipped = rows * np.minimum(1, np.sort(lengths, axis=0)[-4] / lengths)  # ARC cuts 3 of 9
    offsets = clipped - clipped.mean(axis=0)
    _, widths, axes = np.linalg.svd(offsets, full_matrices=False)
    shifts = np.sort(offsets @ axes.T, axis=0)[2:-2].mean(axis=0) * (widths / widths[0]) ** 4
    expected = clipped.mean(axis=0) + shifts @ axes
    np.testing.assert_allclose(robfed.aggregate(rows, "spectral-trim", max_byzantine=2), expected)


def test_spectral_trim_still_hears_unequal_sites_when_liars_sit_in_the_middle():
    rows = np.vstack([np.eye(10), np.zeros((6, 10))])
    assert not robfed.aggregate(rows, "caf", max_byzantine=6).any()
    assert robfed.aggregate(rows, "spectral-trim", max_byzantine=6).sum() > 0.3


def test_bucketing_refuses_the_papers_six_of_sixteen():
    with pytest.raises(
        robfed.InputError, match="at least 25 clients, or max_byzantine of at most 3"
    ):
        robfed.aggregate(np.eye(16), "geometric-median", before=["bucketing"], max_byzantine=6)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([[1, 2], [3]], "one length"), ([1, 2], "shape"), ([["a"]], "real"), ([[np.nan]], "finite")],
)
def test_bad_vectors_are_named(rows, cause):
    with pytest.raises(robfed.InputError, match=cause):
        robfed.aggregate(rows, "median")


@given(st.lists(st.floats(1, 1e12), min_size=5, max_size=12), st.integers(1, 2))
def test_no_few_clients_hold_half_the_weight_and_order_is_kept(claims, hostile):
    capped = cap_weights(np.array(claims), hostile)
    assert capped.sum() == pytest.approx(1)
    assert np.sort(capped)[-hostile:].sum() <= (hostile / len(claims) + 0.5) / 2 + 1e-9
    assert (np.diff(capped[np.argsort(claims)]) >= -1e-15).all()


def test_modest_weights_are_not_capped():
    np.testing.assert_allclose(cap_weights(np.arange(5.0, 10), 1), np.arange(5, 10) / 35)
