"""`clients.sample`: who is asked, and how many liars a sample must withstand."""

from collections import Counter
from functools import partial

import pytest
from scipy.stats import chisquare, hypergeom

import robfed
from robfed.config.loading import load_config
from robfed_common.defense.chain import defend
from robfed_common.errors import InputError
from robfed_server.defense.combination import Combination
from robfed_server.federation.sampling import RISK, byzantine_in_sample
from robfed_server.registry import ClientRegistry
from robfed_server.transport.memory import MemoryTransport
from support.small import BASE, attackers, run, statuses

SAMPLED = "algorithm=sgd", "clients.count=20", "clients.sample=8", "defense.max_byzantine=1"


@pytest.fixture
def asked(monkeypatch):
    """The names in each training exchange."""
    cohorts, exchange = [], MemoryTransport.exchange

    def recorded(self, call, cohort, *rest):
        if call.request.is_training:
            cohorts.append(tuple(cohort.names))
        return exchange(self, call, cohort, *rest)

    monkeypatch.setattr(MemoryTransport, "exchange", recorded)
    return cohorts


@pytest.mark.parametrize(
    ("clients", "hostile", "sample", "rounds"),
    [(100, 10, 30, 200), (10_000, 1000, 100, 800), (20, 1, 8, 10), (50, 0, 5, 1), (10, 8, 5, 1)],
)
def test_the_bound_is_the_least_that_keeps_the_risk(clients, hostile, sample, rounds):
    bound = byzantine_in_sample(clients, hostile, sample, rounds)
    drawn = hypergeom(clients, hostile, sample)
    assert drawn.sf(bound) <= RISK / rounds < drawn.sf(bound - 1)


def test_samples_are_even_and_the_model_learns_beside_a_liar(tmp_path, asked):
    result = run(tmp_path, *SAMPLED, "rounds=150", attackers(1, "bit-flip", "scale=10"))
    counts = Counter(name for names in asked for name in names)
    assert {len(names) for names in asked} == {8}
    assert len(counts) == 20
    assert chisquare(list(counts.values())).pvalue > 0.01
    assert result.metrics["accuracy"] > 0.8
    assert statuses(result, hostile=False) <= {"ok", "different"}


def test_the_draw_follows_the_coordinators_secret_and_nothing_that_clients_know(tmp_path, asked):
    for place, settings in enumerate(
        [
            ["defense.seed=5"],
            ["defense.seed=5", "seed=1", attackers(1, "gaussian")],
            ["defense.seed=6"],
        ]
    ):
        run(tmp_path / str(place), *SAMPLED, "rounds=3", *settings)
    assert asked[:3] == asked[3:6] != asked[6:]


def test_a_sample_too_small_for_its_liars_is_refused_with_a_number_that_works(tmp_path):
    with pytest.raises(InputError, match=r"may hold 5 of the 5 .* defense\.max_byzantine = 3"):
        run(tmp_path, *SAMPLED, "defense.max_byzantine=5")
    assert run(tmp_path, *SAMPLED, "defense.max_byzantine=3", "rounds=2").summary["rounds"] == 2


@pytest.mark.parametrize(
    "settings",
    [
        ["algorithm="],
        ["algorithm=fedsgd", "data.reference=50"],
        ["privacy.secure_sums=2"],
        ["defense.trusted=['client-01']"],
        ["algorithm=", "task.kind=clean-labels", "data.validation=400", "data.label_noise=0.2"],
    ],
    ids=lambda settings: settings[-1],
)
def test_other_methods_learn_from_samples_too(tmp_path, settings):
    result = run(tmp_path, *SAMPLED, "rounds=60", *settings)
    assert result.metrics["accuracy"] > 0.75
    assert "excluded" not in statuses(result, hostile=False)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_client_that_is_drawn_late_or_never_has_lost_no_state(
    tmp_path, monkeypatch, caplog, is_interrupted
):
    cleaning = "algorithm=", "task.kind=clean-labels", "data.validation=400", "rounds=4"
    settings = *SAMPLED, *cleaning, "clients.sample=3", "output.checkpoint_seconds=0"
    exchange = MemoryTransport.exchange

    def interrupted(self, call, *rest):
        if call.round == 3:
            raise KeyboardInterrupt
        return exchange(self, call, *rest)

    if is_interrupted:
        with monkeypatch.context() as patch:
            patch.setattr(MemoryTransport, "exchange", interrupted)
            with pytest.raises(KeyboardInterrupt):
                run(tmp_path, *settings)
    robfed.run(load_config(BASE, settings), out=tmp_path, transport="memory", resume=is_interrupted)
    assert len(list(tmp_path.glob("clients/*/labels.csv"))) == 20
    assert "no private state" not in caplog.text


@pytest.mark.parametrize(("attack", "status"), [("nan", "excluded"), ("crash", "lost")])
def test_the_default_bound_leaves_room_for_a_liar_who_drops_out(tmp_path, attack, status):
    settings = "algorithm=sgd", "clients.count=100", "clients.sample=11", "rounds=60"
    result = run(tmp_path, *settings, attackers(1, attack))
    assert result.summary["rounds"] == 60
    assert statuses(result, hostile=True) == {status}


@pytest.mark.parametrize("attack", ["nan", "bit-flip"])
def test_a_liar_who_is_caught_lowers_the_bound_of_its_sample(tmp_path, monkeypatch, attack):
    seen, combine = set(), Combination.combine

    def recorded(self, replies, *rest):
        seen.add((len(replies.names), replies.max_byzantine))
        return combine(self, replies, *rest)

    monkeypatch.setattr(Combination, "combine", recorded)
    settings = "clients.count=60", "clients.sample=7", "defense.max_byzantine=4", "rounds=80"
    result = run(tmp_path, *settings, "algorithm=fedsgd", attackers(1, attack))
    assert statuses(result, hostile=True) == {"excluded"}
    assert seen == {(7, 3), (6, 2)}


def test_revoked_members_do_not_thin_out_the_liars():
    names = [f"{at:03}" for at in range(100)]
    registry = ClientRegistry(names, 10, lambda *event: None)
    registry.in_sample = partial(byzantine_in_sample, sample=20, rounds=1)
    registry.active(names[:40])
    assert registry.cohort_byzantine == hypergeom(40, 10, 20).isf(RISK)


@pytest.mark.parametrize(
    "sample", [("network.bfloat16=true",), ("clients.sample=10",)], ids=["in blocks", "in a sample"]
)
def test_a_trusted_site_counts_for_its_share_of_all_rows(tmp_path, monkeypatch, sample):
    shares = []

    def recorded(panel, state):
        shares.append(panel.anchor.weight / (panel.anchor.weight + 1))
        return defend(panel, state)

    monkeypatch.setattr("robfed_server.defense.default.defend", recorded)
    monkeypatch.setattr("robfed_server.federation.blocks.BLOCK", 10)
    trusted = "defense.trusted=['client-01']", "defense.max_byzantine=1"
    run(tmp_path, "algorithm=fedsgd", "clients.count=40", "rounds=3", *trusted, *sample)
    assert shares == pytest.approx([1 / 40] * 3, rel=0.15)


@pytest.mark.parametrize("privacy", [(), ("privacy.epsilon=8",)], ids=["sgd", "private-sgd"])
def test_a_momentum_ages_in_the_rounds_that_its_client_sits_out(tmp_path, monkeypatch, privacy):
    if privacy:
        pytest.importorskip("dp_accounting")
    requests, exchange = [], MemoryTransport.exchange

    def recorded(self, call, *rest):
        requests.append(call.request)
        return exchange(self, call, *rest)

    monkeypatch.setattr(MemoryTransport, "exchange", recorded)
    run(tmp_path, *SAMPLED, "clients.sample=10", "algorithm.momentum=0.5", "rounds=1", *privacy)
    assert [request.momentum for request in requests if request.is_training] == [0.25]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network.quorum=9", "must be at most 8"),
        ("privacy.secure_sums=true", "needs several groups"),
    ],
)
def test_a_setting_that_a_sample_cannot_keep_is_refused(tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, *SAMPLED, setting)
