"""`clients.sample`: who is asked, and how many liars a sample must withstand."""

from collections import Counter

import pytest
from scipy.stats import chisquare, hypergeom

from robfed_common.errors import InputError
from robfed_common.sampling import RISK, byzantine_in_sample
from robfed_server.transport.memory import MemoryTransport
from small import attackers, run, statuses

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


def test_a_client_that_is_drawn_late_or_never_has_lost_no_state(tmp_path, asked, caplog):
    cleaning = "algorithm=", "task.kind=clean-labels", "data.validation=400", "rounds=3"
    run(tmp_path, *SAMPLED, *cleaning, "clients.sample=3", "output.checkpoint_seconds=0")
    assert len({name for names in asked for name in names}) < 20
    assert len(list(tmp_path.glob("clients/*/labels.csv"))) == 20
    assert "no private state" not in caplog.text
