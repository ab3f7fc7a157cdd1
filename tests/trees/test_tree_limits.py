"""No sum that leaves a site is over a few rows, whatever the coordinator asks."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from robfed_common.data.rows import Rows
from robfed_common.errors import ProtocolError
from robfed_common.trees.bins import GRID_POINTS, BinLayout
from robfed_common.trees.forest import Splits
from robfed_common.trees.merging import rounded_sides, without_small_bins
from robfed_common.trees.operations import LeafSums, NodeHistograms, ValueShares
from robfed_server.trees.pruning import pruned
from support.trees import site

ROWS = 40
VALUES = np.arange(ROWS, dtype=float)[:, None]
EDGES = np.arange(1, ROWS) - 0.5  # a bin for each row


def asked(kind, thresholds, *rest, min_count=3):
    """A site's sums, in rows, under splits on its one column."""
    local, state = site(VALUES, np.arange(ROWS) % 2, min_count)
    zeros = np.zeros(len(thresholds))
    request = kind(0, zeros, np.array(thresholds, float), zeros, *rest)
    return (ROWS * local.answer(request, state)[0][0]).reshape(3, -1).round(9)


@pytest.mark.parametrize("min_count", [2, 3, 10])
def test_merged_bins_are_never_small_and_lose_no_row(min_count):
    generator = np.random.default_rng(min_count)
    layout = BinLayout(np.array([9, 4, 12]), np.array([False, False, True]))
    sums = np.zeros((2, 300, layout.size))
    for node in range(300):
        rows = generator.integers(min_count, 60)
        for start, size in zip(layout.starts, layout.sizes, strict=True):
            bins = start + generator.choice(size, rows, p=generator.dirichlet(np.full(size, 0.5)))
            np.add.at(sums[:, node].T, bins, np.c_[generator.normal(size=rows), np.ones(rows)])
    merged = without_small_bins(sums, layout, min_count)
    assert merged[1][merged[1] > 0].min() >= min_count
    assert not merged[0][merged[1] == 0].any()
    totals = (np.add.reduceat(each, layout.starts, axis=-1) for each in (merged, sums))
    np.testing.assert_allclose(*totals, atol=1e-12)


def test_bins_that_are_large_enough_stay_as_they_are():
    layout = BinLayout(np.array([7]), np.array([False]))
    merged = without_small_bins(np.array([[[3.0, 4, 0, 50, 0, 1, 0]]]), layout, 3)
    assert merged.ravel().tolist() == [3, 4, 0, 51, 0, 0, 0]


def test_a_bin_for_each_row_shows_none_of_them():
    assert asked(NodeHistograms, [], np.zeros(1), 1, ROWS + 1, EDGES, min_count=1)[2].max() == 1
    counts = asked(NodeHistograms, [], np.zeros(1), 1, ROWS + 1, EDGES)[2]
    assert (counts[counts > 0].min(), counts.sum()) == (3, ROWS)


@pytest.mark.parametrize(("threshold", "lefts"), [(1, (0, 3)), (38, (37, 40)), (3, (3,))])
def test_a_split_parts_no_few_rows_even_by_subtraction(threshold, lefts):
    counts = asked(LeafSums, [threshold], 2)[2].tolist()
    assert counts in [[left, ROWS - left] for left in lefts]
    histograms = asked(NodeHistograms, [threshold], np.zeros(1), 2, ROWS + 1, EDGES)
    assert histograms[2].reshape(2, -1).sum(axis=1).tolist() == counts


@pytest.mark.parametrize("sides", [(1, 9), (9, 2), (1, 2), (3, 2), (2, 2), (4, 5)])
def test_a_small_side_is_emptied_or_filled_and_keeps_its_expected_count(sides):
    nodes = 2000
    own = np.repeat([0, 1, 0], [*sides, 1])  # the last is a stopping row
    children = (2 * np.arange(nodes)[:, None] + own).reshape(1, -1)
    weights = np.tile(np.arange(len(own)) < sum(sides), nodes).astype(float)
    places = rounded_sides(children, weights, 3, np.random.default_rng(0))
    assert (places // 2 == children // 2).all()
    counts = np.bincount(places.ravel(), weights, 2 * nodes).reshape(-1, 2)
    assert counts[counts > 0].min() >= 3
    np.testing.assert_allclose(counts.mean(axis=0), sides, atol=0.15)


def test_a_fine_grid_counts_no_few_rows():
    local, _ = site(VALUES, np.arange(ROWS) % 2, 3)
    (shares,), _ = local.answer(ValueShares(np.linspace(-1, ROWS, GRID_POINTS)), {})
    assert ROWS * shares[shares > 0].min() == pytest.approx(3)


def test_no_sum_is_over_a_few_people_however_many_rows_they_have():
    local, state = site(VALUES, np.arange(ROWS) % 2, 3)
    persons = np.repeat([0, 1, -1, 2, 3, 4, 5], [7, 5, 4, 6, 6, 6, 6])
    local, none = replace(local, groups=persons), np.zeros(0)
    requests = [
        ValueShares(np.linspace(-1, ROWS, GRID_POINTS)),
        NodeHistograms(0, none, none, none, np.zeros(1), 1, ROWS + 1, EDGES),
        LeafSums(0, np.zeros(1), np.array([7.0]), np.zeros(1), 2),
    ]
    for request, statistics in zip(requests, [1, 3, 3], strict=True):
        counts = ROWS * local.answer(request, state)[0][0].reshape(statistics, -1)[-1]
        assert counts[counts > 0].min() > 7 + 6.5


def test_a_person_s_rows_stop_together_and_too_few_persons_do_not_stop():
    local, _ = site(VALUES, np.arange(ROWS) % 2, 3)
    local = replace(local, context=replace(local.context, stopping_period=10))
    assert np.bincount(local.train.labels[local.is_stopping]).tolist() == [2, 2]
    assert not replace(local, groups=np.arange(ROWS) // 2).is_stopping.any()
    many = Rows(np.zeros((400, 1)), np.arange(400) % 2)
    pairs = replace(local, train=many, groups=np.arange(400) // 2).is_stopping.reshape(-1, 2)
    assert np.bincount(pairs.sum(axis=1)).tolist() == [180, 0, 20]


def test_a_sliver_at_the_top_is_pruned_and_the_rest_moves_up():
    splits = Splits(np.int16([[5, -1, 6]]), np.float32([[1, 0, 2]]), np.bool_([[0, 0, 1]]))
    kept, sums = pruned(splits, np.tile([4.0, 0, 20, 30], (1, 3, 1)), 10)
    assert [array.tolist() for array in vars(kept).values()] == [
        [[6, -1, -1]],
        [[2, 0, 0]],
        [[True, False, False]],
    ]
    assert sums[0, 2].tolist() == [20, 0, 30, 0]


@pytest.mark.filterwarnings("error")
def test_any_request_gets_a_reply_or_a_refusal():
    local, state = site(VALUES, np.arange(ROWS) % 2, 3)
    chance, fates = random.Random(0), Counter()

    def vector(size):
        size = size if chance.random() < 0.9 else chance.randrange(9)
        return np.array(chance.choices([0] * 20 + [-1, -1, 1, 7.5, 1e300, np.nan], k=size), float)

    for _ in range(600):
        depth = chance.randrange(5)
        splits = [chance.choice([0, 0, 0, 5]), *(vector(2**depth - 1) for _ in range(3))]
        nodes = chance.choice([2**depth] * 4 + [0, 1, 2**60])
        edges = chance.choice([EDGES] * 8 + [EDGES[::-1], vector(ROWS - 1), vector(99)])
        request = chance.choice(
            [LeafSums(*splits, nodes), NodeHistograms(*splits, vector(1), nodes, ROWS + 1, edges)]
        )
        try:
            request.check(local.context.dimensions)
            counts = ROWS * local.answer(request, state)[0][0].reshape(3, -1)[2]
        except ProtocolError:
            fates["refused"] += 1
        else:
            fates["answered"] += 1
            assert (counts[counts > 0] > 2.999).all()
    assert min(fates["refused"], fates["answered"]) > 100
