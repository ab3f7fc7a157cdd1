"""The noise, checked from outside, and the account, under a coordinator that cheats."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from robfed_client.privacy import noise, private_behavior
from robfed_client.privacy.account import Account
from robfed_client.privacy.noise import GRID, with_noise
from robfed_common.errors import InputError
from robfed_common.privacy.accounting import cost_of, profile_share
from robfed_common.privacy.operations import PrivateGradient
from robfed_common.protocol.messages import Answer
from robfed_common.tasks.operations import Describe
from robfed_common.training.problems.cross_entropy import CrossEntropy
from robfed_server.transport.memory import MemoryTransport
from support.gaussian import gaussian_delta
from support.harness import in_memory, learned, tiny
from support.prying import (
    BRIEFING,
    ISOLATION,
    SCHEMA,
    ZERO,
    ask,
    gate,
    gradient_at,
    patients,
    policy,
    study,
)
from support.small import attackers, run, statuses

pytest.importorskip("dp_accounting")

GRADIENTS = 1 - profile_share(is_table=True)


def spent(account):
    return [json.loads(line)["cost"] for line in account.read_text().splitlines()]


@pytest.mark.parametrize("epsilon", [0.1, 1, 8])
def test_the_budget_agrees_with_the_closed_form(epsilon):
    assert gaussian_delta(epsilon, cost_of(epsilon, 1e-5) ** 0.5) == pytest.approx(9e-6, rel=1e-3)


@pytest.mark.parametrize("redraw_below", [noise.REDRAW_BELOW, 0.5], ids=["as shipped", "often"])
def test_noise_is_normal_and_lies_on_a_grid(monkeypatch, redraw_below):
    monkeypatch.setattr(noise, "REDRAW_BELOW", redraw_below)
    noisy = with_noise(np.full(50_000, np.pi), 2.0, bytes(32))
    assert stats.kstest(noisy, stats.norm(np.pi, 2).cdf).pvalue > 0.01
    assert not (noisy * GRID / 2 % 1).any()


def test_the_noise_reaches_as_far_as_the_largest_budget_needs(monkeypatch):
    """A reply that the noise alone could never give would prove that a row is there."""
    needed = cost_of(100, 1e-5) ** 0.5 + stats.norm.isf(1e-10)
    luckiest = iter([0] * 7 + [2**63])
    monkeypatch.setattr(noise, "keystream", lambda _, n: np.full(n, next(luckiest), np.uint64))
    assert needed < abs(with_noise(np.zeros(1), 1.0, bytes(32))[0]) < np.inf


@pytest.mark.parametrize("fault", [None, "half the noise", "no clipping"])
def test_a_canary_finds_no_more_than_is_claimed(provision, tmp_path, monkeypatch, fault):
    """Each of 400 runs spends all that it may on one question about one extreme row."""
    monkeypatch.setattr(private_behavior, "site_secret", lambda folder: bytes(32))
    monkeypatch.setattr(Account, "charge", lambda *arguments: None)  # or the second is refused
    if fault == "half the noise":
        monkeypatch.setattr(private_behavior, "with_noise", lambda x, s, k: with_noise(x, s / 2, k))
    if fault == "no clipping":
        monkeypatch.setattr(private_behavior, "clipping_fault", lambda context: None)
        clipped = CrossEntropy.clipped_gradient_sum
        monkeypatch.setattr(
            CrossEntropy, "clipped_gradient_sum", lambda fit, _, each: clipped(fit, 1e9, each)
        )
    federation, sums = provision(study("a", "b", epsilon=4)), []
    # So scaled that the canary's gradient lies along the age, and no other row's does.
    age = SCHEMA.columns[0].model_copy(update={"deviation": 1e6})
    schema = SCHEMA.model_copy(update={"columns": (age, *SCHEMA.columns[1:])}).model_dump_json()
    for canary in ((), ("1e8,0,east,ill",)):
        file = patients(tmp_path / "a.csv", more=canary)
        site = gate(federation, "a", file, briefing=replace(BRIEFING, schema=schema))
        asked = (PrivateGradient(ZERO + 1e-12 * trial, 1, GRADIENTS) for trial in range(400))
        rows = ask(site, Describe()).rows
        sums.append([rows * ask(site, request).vectors[0][0] for request in asked])

    shift = abs(np.mean(sums[1]) - np.mean(sums[0])) / np.std(sums[0])
    least_shift = shift - 3 * (2 / 400) ** 0.5  # three standard errors
    assert (gaussian_delta(4, least_shift) > 1e-5) == bool(fault)
    assert shift > 0.5  # the canary is as visible as the claim allows, nearly


def test_two_rounds_recover_no_row(provision, tmp_path):
    site = gate(provision(study("a", "b", epsilon=4)), "a", patients(tmp_path / "a.csv"))
    assert "isolation" not in repr(profile := ask(site, Describe()))
    before, after = (
        ask(site, PrivateGradient(weight * np.eye(6)[ISOLATION], 1, GRADIENTS / 2)).vectors[0]
        for weight in (0, 50)
    )
    # The one row moves the sum by at most 1, and the noise has a deviation of about 2.7.
    assert np.linalg.norm(after - before) * profile.rows > 1
    assert ask(site, gradient_at(ZERO)).key == "epsilon"


def test_a_person_counts_once(provision, tmp_path, monkeypatch):
    monkeypatch.setattr(private_behavior, "with_noise", lambda exact, *rest: exact)
    federation, sums = provision(study("a", "b", epsilon=8, data={"group": "id"})), []
    for visits in (0, 50):
        first = "id", lambda at, visits=visits: "often" if at < visits else f"p{at}"
        file = patients(tmp_path / "a.csv", more=["9,9,east,ill"] * visits, first=first)
        site = gate(federation, "a", file, out=tmp_path / str(visits))
        rows = ask(site, Describe()).rows
        sums.append(rows * ask(site, PrivateGradient(ZERO, 1, 0.1)).vectors[0])
    assert np.linalg.norm(sums[1] - sums[0]) == pytest.approx(1)


def test_a_repeat_is_free_and_a_change_gets_new_noise(provision, tmp_path):
    federation, file = provision(study("a", "b", epsilon=4)), patients(tmp_path / "a.csv")
    account, request = federation.kit("a") / "account.jsonl", PrivateGradient(ZERO, 1, 0.1)
    first = ask(gate(federation, "a", file), request, 5).vectors[0]
    paid = spent(account)
    site = gate(federation, "a", file)  # as after a crash
    assert np.array_equal(ask(site, request, 3).vectors[0], first)
    assert spent(account) == paid

    rewound = ask(site, replace(request, model=ZERO + 1e-9), 5).vectors[0]
    assert np.abs(rewound - first).max() > 1e-3
    assert spent(account) == [*paid, paid[-1]]
    assert ask(site, replace(request, share=GRADIENTS - 0.1)).key == "epsilon"


def test_the_account_outlasts_kits_and_runs(provision, tmp_path):
    file, limits = patients(tmp_path / "a.csv"), policy(tmp_path, epsilon=5)
    first = gate(provision(study("a", "b", epsilon=4)), "a", file, policy=limits)
    assert isinstance(ask(first, PrivateGradient(ZERO, 1, GRADIENTS)), Answer)
    renamed = replace(BRIEFING, run="feedbeef")
    first.brief(renamed)
    assert ask(first, PrivateGradient(ZERO, 1, 0.01)).key == "epsilon"

    second = gate(provision(study("a", "b", epsilon=4)), "a", file, policy=limits, briefing=renamed)
    assert ask(second, PrivateGradient(ZERO, 1, GRADIENTS)).key == "epsilon"
    other = gate(provision(study("a", "b", epsilon=3.9)), "a", file, policy=limits, briefing=None)
    assert ask(other, Describe()).key == "epsilon"
    (account,) = tmp_path.glob("*.account.jsonl")
    assert sum(spent(account)) == pytest.approx(cost_of(4, 1e-5))

    account.write_text(account.read_text().replace('"cost": ', '"cost": -'))
    with pytest.raises(InputError, match="damaged"):
        gate(provision(study("a", "b", epsilon=4)), "a", file, policy=limits)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_defended_run_learns_and_convicts_no_noise(tmp_path, model):
    settings = "privacy.epsilon=16", "data.train=1400", "clients.count=5", "rounds=20"
    result = run(tmp_path, *settings, f"task.model={model}", attackers(1, "bit-flip", "scale=9"))
    assert result.summary["metrics"]["accuracy"] > 0.6
    assert "excluded" not in statuses(result, hostile=False)
    assert result.summary["privacy"]["epsilon"] == pytest.approx(16)
    assert sum(spent(tmp_path / "clients/client-01/account.jsonl")) == pytest.approx(
        cost_of(16, 1e-5)
    )


def test_the_seed_does_not_determine_the_noise(tmp_path):
    one, other = (run(tmp_path / name, "privacy.epsilon=1", "rounds=1") for name in "ab")
    assert not np.allclose(one.model.parameters, other.model.parameters)


def test_resuming_is_exact_and_costs_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(private_behavior, "site_secret", lambda folder: folder.name.encode())
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)  # the run's id
    config = tiny(tmp_path, "privacy.epsilon=8", "data.classes=[0,1,2]", "rounds=5")
    in_memory(config, tmp_path / "whole")
    exchange, cuts = MemoryTransport.exchange, [4]

    def interrupted(self, call, *rest):
        replies = exchange(self, call, *rest)
        if call.exchange in cuts and cuts.pop():
            raise KeyboardInterrupt
        return replies

    monkeypatch.setattr(MemoryTransport, "exchange", interrupted)
    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "cut")
    in_memory(config, tmp_path / "cut", resume=True)
    assert learned(tmp_path / "cut") == learned(tmp_path / "whole")
    assert len(spent(tmp_path / "cut/clients/client-01/account.jsonl")) == 1 + 5


@pytest.mark.parametrize("setting", ["task.kind=clean-labels", "algorithm=newton"])
def test_what_is_not_bounded_is_refused(tmp_path, setting):
    with pytest.raises(InputError, match="needs a bound on how far one row can move"):
        run(tmp_path, "privacy.epsilon=1", "data.validation=80", setting)
