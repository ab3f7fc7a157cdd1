"""Intervals under `max_byzantine`. benchmarks/studies.py measures them through whole runs."""

import numpy as np
import pandas as pd
import pytest

from robfed_server.studies.robust import SiteEstimates

ROBUST = {"defense": {"max_byzantine": 2}}


class Garbage:
    def __init__(self, largest):
        self.largest = largest

    def __call__(self, given):
        shape = given.attackers, given.honest.shape[1]
        return given.random.normal(size=shape) * 10 ** given.random.uniform(-9, self.largest, shape)


@pytest.fixture
def alike():
    random, count = np.random.default_rng(1), 2000
    dose, arm = random.normal(5, 2, count), random.choice(["drug", "placebo"], count)
    risk = 0.3 * (dose - 5) + 0.5 * (arm == "placebo")
    frame = {
        "site": np.arange(count) % 10,
        "dose": dose,
        "arm": arm,
        "ill": (random.logistic(size=count) < risk).astype(int),
        "event": (random.random(count) < 0.8).astype(int),
        "days": random.exponential(np.exp(-risk)),
        "level": risk + random.normal(size=count),
    }
    return pd.DataFrame(frame)


@pytest.mark.parametrize("lies", [(0, 0), (3, 3), (-3, 3), (1e9, 1e9), (-1e9, 1e9)])
@pytest.mark.parametrize("claimed", [1e-9, 1, 1e9])
def test_an_interval_covers_whatever_two_sites_claim(lies, claimed):
    """Each column is one study, of a true value 0, at ten honest sites of like sizes."""
    errors = np.append(np.linspace(0.9, 1.1, 10), [claimed] * 2)[:, None].repeat(1000, axis=1)
    estimates = np.random.default_rng(0).normal(size=errors.shape) * errors
    estimates[10:] = np.array(lies)[:, None] * np.sign(estimates[:10].sum(axis=0))
    own = SiteEstimates(estimates, errors, 2)
    lower, upper = own.interval()
    assert np.mean((lower <= 0) & (upper >= 0)) >= 0.94
    assert np.mean(upper - lower) < 2 * 2 * 1.96 / np.sum(errors[:10, 0] ** -2) ** 0.5
    assert np.array_equal(own.p_values() < 0.05, (lower > 0) | (upper < 0))


def test_few_sites_still_give_a_finite_interval():
    own = SiteEstimates(np.array([[0.0], [0.5], [1e9]]), np.ones((3, 1)), 1)
    assert np.abs(own.interval()).max() < 5


@pytest.mark.parametrize(
    ("label", "task", "attack"),
    [
        ("ill", {"kind": "glm"}, {"attack": "label-flip", "claimed_rows": 10**6}),
        ("ill", {"kind": "glm", "site_effects": True}, {"attack": "bit-flip"}),
        ("level", {"kind": "glm", "family": "gaussian"}, {"options": {"largest": 3}}),
        ("event", {"kind": "cox", "time": "days", "by": "arm"}, {"options": {"largest": 98}}),
    ],
)
def test_liars_leave_the_truth_inside(study, alike, label, task, attack):
    if "options" in attack:
        attack = {"attack": "custom", "function": f"{__file__}:Garbage", **attack}
    task, liars = task | {"covariates": ["dose", "arm"]}, {"byzantine": [{"count": 2, **attack}]}
    honest = study(alike, label, task).tables["estimates"]
    robust = study(alike, label, task, clients=liars, **ROBUST)
    assert robust.summary["exchanges"] <= 12
    for term, truth in ("dose", 0.3), ("arm=placebo", 0.5):
        (row,), (plain,) = (
            [r for r in t if r["term"] == term] for t in (robust.tables["estimates"], honest)
        )
        assert row["lower"] < truth < row["upper"]
        assert row["std_error"] < 2.5 * plain["std_error"]


def test_a_liar_cannot_bring_a_reference_level_or_a_class(study, alike):
    alike.loc[alike.site == 0, "arm"] = "aardvark"
    alike.loc[(alike.site == 1) & (alike.dose > 5), "ill"] = 7
    result = study(alike, "ill", {"kind": "glm", "covariates": ["arm"]}, **ROBUST)
    assert [row["term"] for row in result.tables["estimates"]] == ["intercept", "arm=placebo"]
    assert any("leave out 1" in warning for warning in result.summary["warnings"])


def test_sites_that_differ_get_a_wide_interval_and_a_warning(study, alike):
    alike["level"] += alike.site * alike.dose / 10
    task = {"kind": "glm", "family": "gaussian", "covariates": ["dose"], "site_effects": True}
    result = study(alike, "level", task, **ROBUST)
    (row,) = result.tables["estimates"]
    assert (row["lower"] < 0.5, row["upper"] > 1.0, row["p_value"]) == (True, True, None)
    assert any("at odds with the rest about 'dose'" in each for each in result.summary["warnings"])
