"""The bounds that docs/defences.md states, against arbitrary replies in arbitrary sequences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robfed_common.training.operations.first_order import GRADIENT, LowerGradient
from robfed_common.training.problems.linear import LinearStructure
from robfed_common.training.problems.networks import Layer
from robfed_server.defense.conflict_trim import ConflictTrim
from robfed_server.defense.feature_clipping import FeatureClipping
from robfed_server.federation.replies import Replies
from support.small import BASE, attackers, run, sites, statuses

FEATURES = 5

federations = st.tuples(
    st.integers(0, 2**32),
    st.sampled_from([(5, 1), (9, 1), (9, 4), (16, 3), (16, 6)]),
    st.sampled_from([1, 3]),
    st.sampled_from([1e-3, 1.0, 30.0, 1e37]),
)


def rounds(seed, clients, hostile, outputs, strength):
    """Yields (honest, all). No honest client uses feature 0."""
    random = np.random.default_rng(seed)
    for _ in range(8):
        honest = random.normal(size=(clients - hostile, FEATURES + 1, outputs)) * random.random()
        honest -= honest.mean(axis=2, keepdims=True) * (outputs > 1)
        honest[:, 0] = 0
        lies = random.normal(size=(random.choice([1, hostile]), FEATURES + 1, outputs))
        everyone = np.vstack([honest, strength * np.resize(lies, (hostile, *lies.shape[1:]))])
        yield honest, everyone.reshape(clients, -1).astype(np.float32)


@given(federations)
def test_a_result_is_within_the_stated_bounds_whatever_the_liars_send(federation):
    seed, (clients, hostile), outputs, strength = federation
    linear = LinearStructure(Layer(FEATURES, outputs), lambda outer: 0.0)
    clipping, trim, names = (
        FeatureClipping(linear),
        ConflictTrim(linear),
        list(map(str, range(clients))),
    )
    request, peaks, longest = LowerGradient(np.zeros(0), np.zeros(0)), 0.0, 0.0
    for honest, everyone in rounds(seed, clients, hostile, outputs, strength):
        replies = Replies(
            request, 1, {n: {GRADIENT: v} for n, v in zip(names, everyone, strict=True)}
        )
        clipped = clipping.clip(replace(replies, is_audited=True), GRADIENT, hostile)
        fits = np.stack(clipped.vectors(GRADIENT))
        result, shares, _ = trim.combine(clipped, GRADIENT, np.ones(clients), hostile, 1)

        peaks = np.maximum(peaks, np.linalg.norm(honest, axis=2).max(axis=0))
        longest = max(longest, np.linalg.norm(honest, axis=(1, 2)).max())
        factor = 4 if clients == 5 else 2
        assert (np.linalg.norm(linear.tables(fits), axis=2) <= 1.001 * factor * peaks).all()
        assert not linear.tables(result)[0].any()
        assert np.linalg.norm(result) <= 1.001 * longest * (
            1 if clients == 5 else 1 + 2 * clients**0.5
        )
        if clients == 5:
            assert abs(shares[-1]) * np.linalg.norm(fits[-1]) <= 1.001 * longest / clients


def hospitals(folder, *overrides):
    """Five honest sites, the first of which has nearly all the cases."""
    random = np.random.default_rng(0)
    features = random.normal(size=(3000, 3))
    labels = random.random(3000) < 1 / (1 + np.exp(3.1 - features @ [1, 0.5, -0.5]))
    home = np.where(labels & (random.random(3000) < 0.94), 0, random.integers(5, size=3000))
    tables = ((features[home == site], labels[home == site]) for site in range(5))
    base = BASE | {"data": {"label": "label"}, "clients": {"sites": sites(folder, *tables)}}
    result = run(folder / "run", *overrides, base=base)
    columns = {f"x{at}": column for at, column in enumerate(features.T)}
    return result, result.model.predict_proba(columns)[:, 1].mean() / labels.mean()


def test_a_site_with_most_of_the_cases_is_different_and_still_counts(tmp_path):
    result, calibration = hospitals(tmp_path)
    assert 0.85 < calibration < 1.15
    first = result.summary["clients"][0]
    assert first["status"] == "different"
    assert "mix of labels" in first["reason"]


def test_what_the_defence_costs_an_honest_federation_is_shown(tmp_path):
    result, calibration = hospitals(tmp_path, "defense.max_byzantine=2")
    assert calibration < 0.5
    assert any("mean probability of '1' is off by -0.0" in w for w in result.summary["warnings"])


@pytest.mark.parametrize(("alpha", "is_warned"), [(0.05, True), (100, False)])
def test_a_run_says_when_its_sites_are_too_unequal_for_a_vote(tmp_path, alpha, is_warned):
    partition = f"data.partition={{kind='dirichlet', alpha={alpha}}}"
    settings = (
        partition,
        "clients.count=16",
        "data.train=800",
        "defense.max_byzantine=7",
        "rounds=1",
    )
    summary = run(tmp_path, *settings).summary
    assert any("defense.trusted" in warning for warning in summary["warnings"]) == is_warned
    assert (summary["heterogeneity"] > 16 / 7) == is_warned


def test_made_up_rows_hurt_the_default_less_than_spectral_trim(tmp_path):
    unequal = "data.partition={kind='dirichlet', alpha=0.1}", "clients.count=16", "data.train=1000"
    settings = *unequal, "defense.max_byzantine=6", attackers(6, "fake-rows"), "rounds=80"
    default = run(tmp_path / "a", *settings)
    named = run(tmp_path / "b", *settings, "defense.rule=spectral-trim")
    assert default.metrics["accuracy"] > named.metrics["accuracy"] + 0.1
    assert "excluded" not in statuses(default, hostile=False)
