"""Bulyan, DnC and FLTrust, against cases worked by hand and plain loops of their definitions."""

import math
from statistics import fmean, median

import numpy as np
import pytest

import robfed


def plain_bulyan(rows, f):
    def score(row, among):
        squares = sorted(math.dist(row, other) ** 2 for other in among if other is not row)
        return sum(squares[: max(len(among) - f - 2, 1)])

    left, picked = list(rows), []
    for _ in range(len(rows) - 2 * f):
        picked.append(min(left, key=lambda row: (score(row, left), score(row, rows))))
        left.remove(picked[-1])
    return [
        fmean(sorted(values, key=lambda value: abs(value - median(values)))[: len(rows) - 4 * f])
        for values in zip(*picked, strict=True)
    ]


def plain_dnc(rows, f, samples):
    good = set(range(len(rows)))
    for sample in samples:
        centred = rows[:, sample] - rows[:, sample].mean(axis=0)
        scores = (centred @ np.linalg.svd(centred)[2][0]) ** 2
        good &= set(scores.argsort()[: len(rows) - f])
    return rows[sorted(good)].mean(axis=0)


@pytest.mark.parametrize(("clients", "f"), [(3, 0), (7, 1), (8, 1), (11, 2), (16, 3), (20, 4)])
def test_bulyan_follows_its_definition(clients, f):
    for seed in range(5):
        rows = np.random.default_rng(seed).standard_t(2, size=(clients, 9))
        result = robfed.aggregate(rows, "bulyan", max_byzantine=f)
        np.testing.assert_allclose(result, plain_bulyan(rows.tolist(), f))


def test_bulyan_undoes_a_push_in_one_coordinate_that_krum_lets_through():
    honest = np.random.default_rng(0).normal(size=(9, 400))
    lie = honest.mean(axis=0)
    lie[0] = 10
    rows = np.vstack([honest, lie, lie])
    assert robfed.aggregate(rows, "krum", max_byzantine=2)[0] == 10
    assert robfed.aggregate(rows, "bulyan", max_byzantine=2)[0] < honest[:, 0].max()


@pytest.mark.parametrize(("coordinates", "iterations"), [(30, 1), (4, 1), (4, 3)])
def test_dnc_agrees_with_a_singular_value_decomposition(coordinates, iterations):
    rule = {"kind": "dnc", "coordinates": coordinates, "iterations": iterations}
    for seed in range(5):
        rows, random = np.random.default_rng(9).normal(size=(12, 30)), np.random.default_rng(seed)
        samples = [random.choice(30, coordinates, replace=False) for _ in range(iterations)]
        result = robfed.aggregate(rows, rule, max_byzantine=3, seed=seed)
        np.testing.assert_allclose(result, plain_dnc(rows, 3, samples))


def test_dnc_falls_for_a_decoy_as_published():
    rows = [[1e6, 0], [2.5e5, 1e3], [-1, 0], [0, 0], [1, 0]]
    assert robfed.aggregate(rows, "dnc", max_byzantine=2)[1] == pytest.approx(1e3 / 3)


def test_dnc_needs_clients_that_outlast_its_iterations():
    with pytest.raises(robfed.InputError, match="at least 11 clients"):
        robfed.aggregate(np.eye(10), {"kind": "dnc", "iterations": 5}, max_byzantine=2)


def test_fltrust_weighs_by_cosine_and_scales_to_the_reference():
    # The cosines are 1, 0.6, −1, 0 and undefined. At length 2, the second is (1.2, 1.6).
    rows = [[7, 0], [30, 40], [-1, 0], [0, 5], [0, 0]]
    result = robfed.aggregate(rows, "fltrust", reference=[2, 0])
    np.testing.assert_allclose(result, [(2 + 0.6 * 1.2) / 1.6, 0.6 * 1.6 / 1.6])
    assert not robfed.aggregate(rows[2:], "fltrust", reference=[2, 0]).any()
    assert not robfed.aggregate(rows, "fltrust", reference=[0, 0]).any()


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e-44), (np.float64, 1e-162)])
def test_fltrust_gives_a_tiny_reply_no_more_than_the_references_length(dtype, size):
    rows = np.full((2, 100), size, dtype)
    rows[:, 0] *= 3
    assert np.linalg.norm(robfed.aggregate(rows, "fltrust", reference=np.ones(100))) <= 10.001


@pytest.mark.parametrize(
    ("rule", "reference", "cause"),
    [
        ("fltrust", None, "needs a `reference`"),
        ("median", [1, 2], "takes no `reference`"),
        ("fltrust", [1], "2 finite numbers"),
        ("fltrust", [1, np.nan], "2 finite numbers"),
    ],
)
def test_a_bad_reference_is_named(rule, reference, cause):
    with pytest.raises(robfed.InputError, match=cause):
        robfed.aggregate(np.eye(2), rule, reference=reference)
