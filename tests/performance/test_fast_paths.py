"""Each shortcut in aggregation gives the answer of the plain way."""

import itertools

import numpy as np
import pytest

import robfed
from robfed_common.aggregation import Pipeline, sorting
from robfed_common.aggregation.spectrum import top_eigenpair


@pytest.mark.parametrize("count", range(1, 14))
def test_network_sorts_every_column_of_zeros_and_ones(count):
    # By the zero-one principle, a network that sorts these sorts anything.
    columns = np.array(list(itertools.product([0.0, 1.0], repeat=count))).T
    block = np.tile(columns, -(-sorting.MIN_NETWORK_COLUMNS // columns.shape[1]))
    for trim in range((count + 1) // 2):
        expected = np.sort(block, axis=0)[trim : count - trim].mean(axis=0)
        np.testing.assert_allclose(sorting.trimmed_column_means(block.copy(), trim), expected)


@pytest.mark.parametrize("count", [16, 31, sorting.MAX_NETWORK_ROWS, sorting.MAX_NETWORK_ROWS + 1])
@pytest.mark.parametrize("layout", [np.asarray, list])
def test_long_vectors_give_numpys_order_statistics(count, layout):
    rows = np.random.default_rng(count).standard_normal((count, 20_011), np.float32)
    rows[:2], rows[2] = 3e38, -3e38
    untouched = rows.copy()
    median = Pipeline(rule="median").combine(layout(rows), 3, None).vector
    trimmed = Pipeline(rule="trimmed-mean").combine(layout(rows), 3, None).vector
    np.testing.assert_array_equal(median, np.median(rows, axis=0))
    np.testing.assert_allclose(trimmed, np.sort(rows, axis=0)[3:-3].mean(axis=0), atol=1e-6)
    np.testing.assert_array_equal(rows, untouched)


@pytest.mark.parametrize("rank", [0, 1, 5, 150])
@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e90])
def test_lanczos_finds_the_top_of_the_spectrum(rank, scale):
    points = scale * np.random.default_rng(rank).standard_normal((150, rank))
    matrix = points @ points.T
    value, vector = top_eigenpair(matrix)
    assert value == pytest.approx(np.linalg.eigvalsh(matrix)[-1], rel=1e-9, abs=0)
    assert np.linalg.norm(vector) == pytest.approx(1)
    np.testing.assert_allclose(matrix @ vector, value * vector, atol=1e-6 * value)


def test_caf_over_many_clients_filters_two_opposed_gangs():
    rows = np.random.default_rng(0).standard_normal((200, 300))
    rows[:20], rows[20:40] = 50.0, -30.0
    result = robfed.aggregate(rows, "caf", max_byzantine=40)
    assert np.abs(result - rows[40:].mean(axis=0)).max() < 0.3
