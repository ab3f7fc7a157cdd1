"""One suite over every robust rule, alone and behind each step."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robfed
from robfed_common.aggregation import AnyRule

KINDS = [rule.model_fields["kind"].default for rule in get_args(get_args(AnyRule)[0])]
ROBUST = [kind for kind in KINDS if kind not in ("mean", "custom")]
STEPS = [[], ["nnm"], ["arc"], ["arc", "nnm"], ["bucketing"]]
CLIENTS, HOSTILE = 21, 2  # Bulyan needs 11 buckets

pytestmark = pytest.mark.parametrize("rule", ROBUST)
every_step = pytest.mark.parametrize("before", STEPS, ids="+".join)
seeds = st.integers(0, 2**32)


def points(seed, dtype=np.float64):
    return (5 + np.random.default_rng(seed).normal(size=(CLIENTS, 6))).astype(dtype)


def aggregate(rows, rule, before=(), max_byzantine=HOSTILE, **settings):
    if rule == "fltrust":
        settings["reference"] = np.sort(rows, axis=0)[len(rows) // 2]
    settings |= {"before": before, "max_byzantine": max_byzantine, "seed": 0}
    return robfed.aggregate(rows, rule, **settings)


@pytest.mark.parametrize("before", STEPS[:-1], ids="+".join)
@given(seed=seeds)
def test_the_order_of_clients_does_not_matter(rule, before, seed):
    rows, order = points(seed), np.random.default_rng(seed).permutation(CLIENTS)
    expected = aggregate(rows, rule, before)
    np.testing.assert_allclose(aggregate(rows[order], rule, before), expected, atol=1e-6)


@every_step
def test_inputs_are_left_unchanged(rule, before):
    rows, weights = points(0), np.arange(1.0, CLIENTS + 1)
    rows.flags.writeable = weights.flags.writeable = False
    result = aggregate(rows, rule, before, weights=weights)
    assert not np.shares_memory(result, rows)
    np.testing.assert_array_equal(rows, points(0))


@every_step
@pytest.mark.parametrize("size", [0.0, 1e-20, 1.0, 1e20])
def test_equal_rows_give_that_row(rule, before, size):
    row = size * points(1)[0]
    np.testing.assert_allclose(aggregate(np.tile(row, (CLIENTS, 1)), rule, before), row, 1e-9)


@every_step
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hostile_rows_of_any_size_move_the_result_a_bounded_way(rule, before, dtype):
    sizes = [1e30, 3e38, -3e38, np.inf, np.nan]
    for seed, (size, claimed) in enumerate((size, c) for size in sizes for c in (1, 1e9)):
        rows, weights = points(seed, dtype), np.ones(CLIENTS)
        hostile = np.random.default_rng(seed).permutation(CLIENTS)[:HOSTILE]
        centre = np.delete(rows, hostile, axis=0).mean(axis=0)
        rows[hostile], weights[hostile] = size, claimed
        result = aggregate(rows, rule, before, weights=weights)
        assert result.dtype == dtype
        assert np.linalg.norm(result - centre) < 6, (size, claimed)


def test_too_few_clients_are_refused_with_numbers_that_work(rule):
    needed = {"krum": 13, "multi-krum": 13, "bulyan": 23, "fltrust": 6}.get(rule, 11)
    rows = np.vstack([points(0), points(1)])
    with pytest.raises(robfed.InputError, match=f"at least {needed} clients, or max_byzantine"):
        aggregate(rows[: needed - 1], rule, max_byzantine=5)
    assert aggregate(rows[:needed], rule, max_byzantine=5).shape == (6,)
