"""Intervals under `max_byzantine`. benchmarks/studies.py measures them through whole runs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import robfed
from robfed_client.privacy.gate import Gate
from robfed_common.data.schema import NumberColumn, Schema
from robfed_common.protocol.messages import Answer
from robfed_common.studies.settings import GlmSettings
from robfed_server.studies.estimates import RegressionFit
from robfed_server.studies.robust import SiteEstimates
from robfed_server.studies.sums import Sums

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
    assert robust.summary["rounds"] <= 10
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


def assert_near_the_pooled_fit(study, frame, label, task, term):
    (plain,), (robust,) = (
        [
            row
            for row in study(frame, label, task, **each).tables["estimates"]
            if row["term"] == term
        ]
        for each in ({}, ROBUST)
    )
    assert robust["lower"] < plain["estimate"] < robust["upper"]
    assert robust["std_error"] < 2.5 * plain["std_error"]
    return robust["estimate"] - plain["estimate"]


def test_the_fit_converges_where_no_site_has_every_level(study, alike):
    alike["ward"] = np.array(list("BC"))[alike.site % 2]
    alike.loc[alike.index % 30 < 20, "ward"] = "A"
    alike["ill"] = 1 * (np.random.default_rng(2).logistic(size=len(alike)) < alike.dose - 5)
    task = {"kind": "glm", "covariates": ["dose", "ward"]}
    assert abs(assert_near_the_pooled_fit(study, alike, "ill", task, "dose")) < 0.05


def test_liars_who_claim_a_rare_level_do_not_steer_the_other_terms(study, alike):
    """One honest site has the level, so that liars are most of those who have every term."""
    alike["ward"] = np.where((alike.site < 3) & (alike.index % 50 < 10), "B", "A")
    slopes = np.where(alike.site < 2, -0.2, 1.5)
    noise = np.random.default_rng(2).logistic(size=len(alike))
    alike["ill"] = 1 * (noise < slopes * (alike.dose - 5))
    result = study(alike, "ill", {"kind": "glm", "covariates": ["dose", "ward"]}, **ROBUST)
    row = result.tables["estimates"][1]
    assert 1 < row["lower"] < 1.5 < row["upper"] < 2
    assert any("most of those who can estimate 'ward=B'" in w for w in result.summary["warnings"])


@pytest.mark.slow
def test_a_step_that_overshoots_is_taken_back(study, alike):
    alike["marker"] = 1 * (alike.index % 330 < 10)
    alike["days"] /= np.exp(3.5 * alike.marker)
    task = {"kind": "cox", "time": "days", "covariates": ["dose", "marker"]}
    assert abs(assert_near_the_pooled_fit(study, alike, "event", task, "marker")) < 0.3


@pytest.mark.slow
def test_a_fit_goes_on_while_it_is_far_off(study, alike):
    alike["days"] /= np.exp(3 * alike.dose)
    task = {"kind": "cox", "time": "days", "covariates": ["dose"]}
    assert abs(assert_near_the_pooled_fit(study, alike, "event", task, "dose")) < 0.1


def test_a_small_site_s_error_allows_for_its_estimated_variance():
    """Five residual degrees of freedom at each site, and two liars far off on either side."""
    task = GlmSettings(family="gaussian", covariates=("x",))
    x, y = (NumberColumn(name=name, mean=0, deviation=1, fill=0) for name in "xy")
    problem = task.predictor(Schema(classes=(), columns=(x,), target=y), 0)
    random, sites = np.random.default_rng(0), {}
    for site in range(2000):
        design = np.column_stack([np.ones(7), random.normal(size=7)])
        y, information = random.normal(size=7), design.T @ design
        sites[site] = Sums(
            1, 7, 0, 0, -y @ y / 2, y @ design, information, information, np.zeros(2)
        )
    own = RegressionFit(problem, np.zeros(2), sites, False).site_estimates(np.eye(2), 0)
    estimates, errors = (each.reshape(10, -1) for each in (own.estimates, own.errors))
    liars = np.ones_like(errors[:2])
    covers = True
    for lie in (-50, 50):
        both = np.vstack([estimates, lie * liars]), np.vstack([errors, 1e-3 * liars])
        lower, upper = SiteEstimates(*both, 2).interval()
        covers &= (lower <= 0) & (upper >= 0)
    assert np.mean(covers) >= 0.93


def test_separation_is_named_in_a_robust_fit(study, alike):
    alike["sign"] = alike.ill * (alike.dose > 5)
    result = study(alike, "ill", {"kind": "glm", "covariates": ["dose", "sign"]}, **ROBUST)
    assert any("separation: the estimate of 'sign'" in each for each in result.summary["warnings"])


def test_small_sites_count_as_one_and_lose_no_row(study, alike):
    alike.loc[:11, "site"] = 10 + np.arange(12) // 2
    result = study(alike, "ill", {"kind": "glm", "covariates": ["dose", "arm"]}, **ROBUST)
    withheld = {row["site"] for row in result.tables["sites"] if row["rows"] is None}
    assert withheld >= {str(site) for site in range(10, 16)}
    assert result.summary["study"]["rows"] == len(alike)


def test_a_level_that_honest_sites_cannot_show_is_asked_for(study, alike):
    alike.loc[:9, "arm"] = "other"
    with pytest.raises(robfed.InputError, match=r"'arm' has a level .* data\.categories"):
        study(alike, "ill", {"kind": "glm", "covariates": ["arm"]}, **ROBUST)


@pytest.mark.parametrize("lie", ["key", "masks", "seal"])
def test_a_liar_who_spoils_the_masks_does_not_stop_the_fit(study, alike, monkeypatch, lie):
    honest = Gate.reply

    def reply(gate, call):
        answer, request = honest(gate, call), type(call.request).__name__
        if gate.keyring.name != "0":
            return answer
        if lie == "key" and request == "OfferKey":
            return replace(answer, public_key=bytes(32))
        if (lie, request) in (("masks", "CountCohort"), ("seal", "DealSecret")):
            return Answer(tuple(each + np.uint64(1) for each in answer.vectors))
        return answer

    task = {"kind": "glm", "covariates": ["dose"]}
    expected = study(alike, "ill", task, **ROBUST).tables["estimates"]
    monkeypatch.setattr(Gate, "reply", reply)
    result = study(alike, "ill", task, **ROBUST)
    assert result.tables["estimates"] == expected
    assert any("no cohort table" in warning for warning in result.summary["warnings"])
