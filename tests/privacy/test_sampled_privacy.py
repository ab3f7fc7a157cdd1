"""DP-SGD: its accounting, its samples and its account, under a coordinator that cheats."""

import json
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from scipy import stats

from robfed_client.privacy import private_behavior
from robfed_client.privacy.account import Account
from robfed_client.privacy.noise import with_noise
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.sampling import poisson_sample
from robfed_client.privacy.secret import site_secret
from robfed_client.site.joining import open_kit
from robfed_common.data.items import Items
from robfed_common.data.schema import CategoryColumn
from robfed_common.errors import InputError, ProtocolError
from robfed_common.privacy.accounting import cost_of, cost_with_sampling, noise_multiplier
from robfed_common.privacy.operations import PrivateGradient, SampledGradient
from robfed_common.protocol.messages import Answer
from robfed_common.tasks.operations import Describe
from robfed_common.training.problems.cross_entropy import CrossEntropy
from robfed_server.transport.memory import MemoryTransport
from support.gaussian import gaussian_delta
from support.harness import in_memory, learned, lines, tiny
from support.prying import (
    BRIEFING,
    SCHEMA,
    ZERO,
    ask,
    asking_anything,
    gate,
    patients,
    policy,
    study,
)
from support.small import attackers, run, statuses

pytest.importorskip("dp_accounting")

REQUEST = SampledGradient(ZERO, clip=1, batch_size=30, steps=4, momentum=0)


@pytest.fixture(autouse=True)
def fixed_secret(monkeypatch):
    """Then the noisy counts, and so the rates, recur, and each is calibrated once."""
    monkeypatch.setattr(private_behavior, "site_secret", lambda folder: bytes(32))


@pytest.fixture
def samples(monkeypatch):
    """The rows that sites draw, in order."""
    drawn = []

    def spy(*arguments):
        drawn.append(tuple(rows := poisson_sample(*arguments)))
        return rows

    monkeypatch.setattr(private_behavior, "poisson_sample", spy)
    return drawn


def nudged(times):
    return replace(REQUEST, model=ZERO + 1e-12 * times)


def delta_by_convolution(epsilon, rate, noise, steps, profile_cost):
    """From the two densities alone, for a person who is added and for one who is removed."""
    x, interval, size = np.linspace(-12 * noise, 1 + 12 * noise, 200_000), 2e-4, 2**18
    absent = stats.norm.pdf(x, 0, noise)
    present = (1 - rate) * absent + rate * stats.norm.pdf(x, 1, noise)
    deltas = []
    for one, other in ((present, absent), (absent, present)):
        bins = np.round(np.log(one / other) / interval).astype(int) % size
        total = np.fft.irfft(np.fft.rfft(np.bincount(bins, one / one.sum(), size)) ** steps)
        losses = np.fft.fftfreq(size, 1 / size) * interval
        deltas.append(total @ gaussian_delta(epsilon - losses, profile_cost**0.5))
    return max(deltas)


def test_the_noise_agrees_with_a_convolution():
    epsilon, rate, steps = 3, 0.068, 400
    profile = 0.02 * cost_of(epsilon, 1e-5)
    noise = noise_multiplier(rate, steps, cost_with_sampling(epsilon, 1e-5) - profile, 1e-6)
    assert delta_by_convolution(epsilon, rate, noise, steps, profile) <= 9e-6
    assert delta_by_convolution(epsilon, rate, 0.95 * noise, steps, profile) > 9e-6


def test_with_every_row_drawn_the_noise_is_the_plain_gaussian_one():
    assert noise_multiplier(1.0, 100, 0.25, 1e-6) == 20


def test_persons_are_drawn_whole_and_independently():
    persons = np.arange(600) % 200
    drawn = [persons[poisson_sample(persons, 0.1, key.to_bytes(32))] for key in range(1000)]
    assert all(set(np.bincount(each)) == {0, 3} for each in drawn)
    sizes = [len(each) / 3 for each in drawn]
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(20, 0.03), pytest.approx(18, 0.15))


@pytest.mark.parametrize("fault", [None, "half the noise", "no clipping", "no sampling"])
def test_a_canary_finds_no_more_than_is_claimed(provision, tmp_path, monkeypatch, fault):
    """Each of 100 runs asks about one extreme row in all its four steps."""
    monkeypatch.setattr(Account, "charge", lambda *arguments: None)
    monkeypatch.setattr(Account, "take_step", lambda *arguments: True)
    if fault == "half the noise":
        monkeypatch.setattr(private_behavior, "with_noise", lambda x, s, k: with_noise(x, s / 2, k))
    if fault == "no clipping":
        monkeypatch.setattr(private_behavior, "clipping_fault", lambda context: None)
        clipped = CrossEntropy.clipped_gradient_sum
        monkeypatch.setattr(
            CrossEntropy, "clipped_gradient_sum", lambda fit, _, each: clipped(fit, 1e9, each)
        )
    if fault == "no sampling":
        monkeypatch.setattr(private_behavior, "poisson_sample", lambda p, *_: np.arange(len(p)))
    federation, sums = provision(study("a", "b", epsilon=12)), []
    age = SCHEMA.columns[0].model_copy(update={"deviation": 1e6})
    schema = SCHEMA.model_copy(update={"columns": (age, *SCHEMA.columns[1:])}).model_dump_json()
    for canary in ((), ("1e8,0,east,ill",)):
        file = patients(tmp_path / "a.csv", more=canary)
        site = gate(federation, "a", file, briefing=replace(BRIEFING, schema=schema))
        size = round(0.4 * ask(site, Describe()).rows)
        asked = (replace(nudged(trial), batch_size=size) for trial in range(400))
        sums.append([size * ask(site, request).vectors[0][0] for request in asked])

    shift = abs(np.mean(sums[1]) - np.mean(sums[0])) / np.std(sums[0])
    least_shift = shift - 3 * (2 / 400) ** 0.5  # three standard errors
    # In units of the noise, a run's total is the canary's draws times its size, plus N(0, 4).
    x, draws = np.linspace(-20, 400, 42_001), np.arange(5)
    centres = draws[:, None] * min(least_shift / 0.4, 90)
    present = stats.binom.pmf(draws, 4, 0.4) @ stats.norm.pdf(x, centres, 2)
    delta = np.maximum(present - np.exp(12) * stats.norm.pdf(x, 0, 2), 0).sum() * 0.01
    assert (delta > 1e-5) == bool(fault)
    assert shift > 0.35


def test_a_repeat_is_free_and_any_change_gets_a_new_sample(provision, tmp_path, samples):
    federation, file = provision(study("a", "b", epsilon=4)), patients(tmp_path / "a.csv")
    account = federation.kit("a") / "account.jsonl"
    first = ask(gate(federation, "a", file), REQUEST, 5).vectors[0]
    paid, site = account.read_text(), gate(federation, "a", file)  # as after a crash
    assert np.array_equal(ask(site, REQUEST, 3).vectors[0], first)
    assert account.read_text() == paid

    ask(site, nudged(1), 5)
    ask(site, replace(REQUEST, clip=2))
    site.brief(replace(BRIEFING, total_rows=999))
    ask(site, REQUEST)
    assert len(set(samples)) == 4
    assert ask(gate(federation, "a", file), nudged(2)).key == "epsilon"  # a fifth step
    assert isinstance(ask(gate(federation, "a", file), nudged(1)), Answer)


@pytest.mark.parametrize("change", [{"seed": 1}, {"min_count": 1}])
def test_a_kit_s_change_that_moves_no_sum_does_not_show(provision, tmp_path, change):
    home = provision(study("a", "b", epsilon=4)).kit("a")
    kit = asking_anything(open_kit(home, data=patients(tmp_path / "a.csv")))
    other = replace(kit, settings=kit.settings.model_copy(update=change))
    for at, request in enumerate((REQUEST, PrivateGradient(ZERO, 1, 0.1))):
        sites = [each.gate(home, None, each.runtime(tmp_path / str(at))) for each in (kit, other)]
        for site in sites:
            site.brief(BRIEFING)
        one, two = (ask(site, request) for site in sites)
        assert getattr(two, "key", None) == "epsilon" or (one.vectors[0] != two.vectors[0]).any()


def test_a_changed_row_that_was_not_drawn_changes_the_reply(provision, tmp_path, samples):
    federation, file = provision(study("a", "b", epsilon=4)), patients(tmp_path / "a.csv")
    before = ask(gate(federation, "a", file), REQUEST).vectors[0]
    header, *rows = file.read_text().splitlines()
    spared = min(set(range(1, 300)) - set(samples[0]))
    rows[spared] = rows[spared].replace(",", "01,", 1)  # too little to move the profile
    file.write_text("\n".join([header, *rows]))
    after = ask(gate(federation, "a", file), REQUEST).vectors[0]
    assert samples[0] != samples[1]
    assert not np.allclose(before, after)


def test_a_sample_never_serves_for_two_sums(provision, tmp_path, monkeypatch, samples):
    """As on a GPU, whose sums differ in their last bits."""
    exact, calls = private_behavior.clipped_sum, count()
    monkeypatch.setattr(private_behavior, "clipped_sum", lambda *a: exact(*a) + 1e-12 * next(calls))
    site = gate(provision(study("a", "b", epsilon=4)), "a", patients(tmp_path / "a.csv"))
    released = []
    for _ in range(4):
        assert isinstance(ask(site, REQUEST), Answer)
        released.append(samples[-1])
    assert len(set(released)) == 4
    assert ask(site, REQUEST).key == "epsilon"


def test_the_first_step_pays_for_all_and_fixes_the_terms(provision, tmp_path):
    file, limits = patients(tmp_path / "a.csv"), policy(tmp_path, epsilon=4)
    federation = provision(study("a", "b", epsilon=4))
    assert isinstance(ask(gate(federation, "a", file, policy=limits), REQUEST), Answer)
    (account,) = tmp_path.glob("*.account.jsonl")
    assert Account(account, Policy()).epsilon() == pytest.approx(4)

    renamed = gate(federation, "a", file, policy=limits, briefing=replace(BRIEFING, run="feedbeef"))
    assert ask(renamed, REQUEST).key == "epsilon"
    limits = policy(tmp_path, epsilon=50)  # the run's own budget holds too
    others = replace(REQUEST, steps=5), replace(REQUEST, batch_size=60)
    for request in (*others, PrivateGradient(ZERO, 1, 1e-6)):
        assert ask(gate(federation, "a", file, policy=limits), request).key == "epsilon"

    account.write_text(account.read_text().replace('"paid_by": "', '"paid_by": "0'))
    with pytest.raises(InputError, match="damaged"):
        gate(federation, "a", file, policy=limits)


def test_an_account_of_plain_charges_is_continued(provision, tmp_path):
    earlier = {"format": 1, "release": "ab", "run": "cd", "cost": cost_of(3, 1e-5), "delta": 0.0}
    (tmp_path / "policy.account.jsonl").write_text(json.dumps(earlier) + "\n")
    federation, file = provision(study("a", "b", epsilon=4)), patients(tmp_path / "a.csv")
    tight = gate(federation, "a", file, policy=policy(tmp_path, epsilon=5))
    assert ask(tight, REQUEST).key == "epsilon"
    roomy = gate(federation, "a", file, policy=policy(tmp_path, epsilon=5.5))
    assert isinstance(ask(roomy, REQUEST), Answer)


def test_a_person_counts_once(provision, tmp_path, monkeypatch):
    monkeypatch.setattr(private_behavior, "with_noise", lambda exact, *rest: exact)
    federation = provision(study("a", "b", epsilon=8, data={"group": "id"}))
    first = "id", lambda at: "often" if at < 50 else f"p{at}"
    file = patients(tmp_path / "a.csv", 299, more=["1e8,0,east,ill"] * 50, first=first)
    age = SCHEMA.columns[0].model_copy(update={"deviation": 1e6})
    schema = SCHEMA.model_copy(update={"columns": (age, *SCHEMA.columns[1:])}).model_dump_json()
    site = gate(federation, "a", file, briefing=replace(BRIEFING, schema=schema))
    asked = (replace(nudged(trial), batch_size=150, steps=20) for trial in range(20))
    assert {round(150 * ask(site, request).vectors[0][0], 2) for request in asked} == {0, 1}


@pytest.mark.parametrize(
    "fields", [{"steps": 0}, {"steps": 10**9}, {"batch_size": 0}, {"clip": 0}, {"momentum": 1}]
)
def test_a_request_out_of_range_is_refused(provision, tmp_path, fields):
    site = gate(provision(study("a", "b", epsilon=4)), "a", patients(tmp_path / "a.csv"))
    with pytest.raises(ProtocolError):
        ask(site, replace(REQUEST, **fields))


@pytest.mark.parametrize(
    "setting", [attackers(1, "bit-flip", "scale=9"), "privacy.secure_sums=true"]
)
def test_a_defended_or_masked_run_learns_and_says_what_it_spent(tmp_path, setting):
    settings = "privacy.epsilon=16", "data.train=1400", "clients.count=5", "rounds=25"
    result = run(tmp_path, *settings, 'algorithm={kind="sgd", batch_size=140}', setting)
    assert result.summary["metrics"]["accuracy"] > 0.7
    assert "excluded" not in statuses(result, hostile=False)
    spent = Account(tmp_path / "clients/client-01/account.jsonl", Policy()).epsilon()
    assert result.summary["privacy"]["epsilon"] == pytest.approx(spent) == 16


def test_the_seed_does_not_determine_the_sample(provision, tmp_path, monkeypatch, samples):
    monkeypatch.setattr(private_behavior, "site_secret", site_secret)
    federation, file = provision(study("a", "b", epsilon=4)), patients(tmp_path / "a.csv")
    for out in "ab":
        ask(gate(federation, "a", file, out=tmp_path / out), REQUEST)
    assert len(set(samples[0]) & set(samples[1])) < min(map(len, samples)) / 2


def test_resuming_is_exact_and_costs_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)  # the run's id
    private = "privacy.epsilon=8", 'algorithm={kind="sgd", batch_size=10}', "data.classes=[0,1,2]"
    config = tiny(tmp_path, *private, "rounds=6", "clients.count=2")
    in_memory(config, tmp_path / "whole")
    exchange, cuts = MemoryTransport.exchange, [5]

    def interrupted(self, call, *rest):
        replies = exchange(self, call, *rest)
        if call.exchange in cuts and cuts.pop():
            raise KeyboardInterrupt
        return replies

    monkeypatch.setattr(MemoryTransport, "exchange", interrupted)
    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "cut")
    summary = json.loads((tmp_path / "cut/summary.json").read_text())
    account = tmp_path / "cut/clients/client-01/account.jsonl"
    assert summary["privacy"]["epsilon"] == pytest.approx(Account(account, Policy()).epsilon())
    in_memory(config, tmp_path / "cut", resume=True)
    assert learned(tmp_path / "cut") == learned(tmp_path / "whole")
    assert len(lines(account)) == 2 + 6


def test_a_site_with_a_data_set_refuses(provision, tmp_path):
    kit = open_kit(
        provision(study("a", "b", epsilon=4)).kit("a"), data=patients(tmp_path / "a.csv")
    )
    rows = replace(kit.shards["a"].train, features=Items.of("images", [0] * 301))
    with pytest.raises(RefusedError, match=r"no task\.dataset"):
        private_behavior.PrivateBehavior(rows, kit.settings, Policy(), tmp_path)


def test_local_steps_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"algorithm\.local_steps rules that out"):
        run(tmp_path, "privacy.epsilon=1", 'algorithm={kind="sgd", local_steps=2}')


@pytest.mark.parametrize("cell", ["", "7", "x"])
def test_a_schema_cannot_ask_whether_a_column_is_empty(provision, tmp_path, cell):
    file = patients(tmp_path / "a.csv", first=("viral", lambda at: "" if at else cell))
    columns = *SCHEMA.columns, CategoryColumn(name="viral", categories=("x",))
    schema = SCHEMA.model_copy(update={"columns": columns}).model_dump_json()
    federation = provision(study("a", "b", epsilon=4))
    assert gate(federation, "a", file, briefing=replace(BRIEFING, schema=schema)).refusal is None


def test_an_account_that_came_with_the_kit_pays_for_no_run(provision, tmp_path):
    """The name of a payment for steps holds no secret, so a provisioner can work it out."""
    federation, file = provision(study("a", epsilon=4)), patients(tmp_path / "a.csv")
    runs = [replace(BRIEFING, run=run) for run in ("0123abcd", "feedbeef")]
    request, planted = replace(REQUEST, batch_size=1000), []
    for briefing in runs:
        (own := tmp_path / briefing.run).mkdir()
        ask(gate(federation, "a", file, out=own, briefing=briefing), request)
        payment = json.loads((own / "account.jsonl").read_text().splitlines()[1])
        planted.append(json.dumps(payment | {"cost": 1e-30, "delta": 0}) + "\n")
    (federation.kit("a") / "account.jsonl").write_text("".join(planted))
    first, second = (ask(gate(federation, "a", file, briefing=each), request) for each in runs)
    assert isinstance(first, Answer)
    assert not isinstance(second, Answer)
    assert second.key == "epsilon"
