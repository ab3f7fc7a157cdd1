"""Masks cancel for an honest coordinator, and for none that cheats."""

from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from robfed_client.privacy.masking import apply_keystreams
from robfed_client.privacy.secret import keystream
from robfed_client.site.joining import open_kit
from robfed_common.errors import InputError
from robfed_common.privacy.fixed_point import BLOCK, from_ring, to_ring
from robfed_common.privacy.operations import OfferKey
from robfed_common.protocol.messages import Overflow, Refusal
from robfed_common.tasks.operations import Describe
from robfed_common.wire.identity import Identity
from robfed_server.transport.memory import MemoryTransport
from support.federation import CLEANING, PATIENCE, weights
from support.harness import lines
from support.prying import BRIEFING, ZERO, ask, gate, gradient_at, patients, study
from support.small import attackers, run

NAMES = "abcd"  # in groups of two: a with c, and b with d


@pytest.fixture
def sites(provision, tmp_path):
    federation = provision(study(*NAMES, secure_sums=2))
    files = {name: patients(tmp_path / f"{name}.csv", seed=ord(name)) for name in NAMES}
    gates = {name: gate(federation, name, file) for name, file in files.items()}
    brief(gates.values(), *offers(gates).values())
    return gates


def offers(sites):
    return {name: ask(site, OfferKey()) for name, site in sites.items()}


def brief(sites, *keys, briefing=BRIEFING):
    for site in sites:
        site.brief(replace(briefing, offers=keys))


def total(*replies):
    return from_ring([reply.vectors[0] for reply in replies], 301, float)


def is_noise(vector):
    return np.abs(vector).max() > 1e4


def test_only_a_whole_group_can_be_read(sites):
    a, b, c, _ = (ask(site, gradient_at(ZERO)) for site in sites.values())
    clear = sum(ask(sites[name].runtime, gradient_at(ZERO)).vectors[0] for name in "ac")
    assert total(a, c) == pytest.approx(clear, abs=1e-11)
    assert all(is_noise(total(*part)) for part in ([a], [c], [a, b], [a, b, c]))


def test_different_models_exchanges_or_briefings_give_noise(sites):
    a, c = ask(sites["a"], gradient_at(ZERO)), sites["c"]
    assert is_noise(total(a, ask(c, gradient_at(ZERO + 1e-300))))
    assert is_noise(total(a, ask(c, gradient_at(ZERO), exchange=3)))
    for change in ({"run": "feedbeef"}, {"schema": BRIEFING.schema.replace("east", "ease")}):
        brief([c], *offers(sites).values(), briefing=replace(BRIEFING, **change))
        assert is_noise(total(a, ask(c, gradient_at(ZERO))))


def test_a_replay_tells_nothing_new(sites):
    first, again, other = (
        ask(sites["a"], gradient_at(model)).vectors[0] for model in (ZERO, ZERO, ZERO + 1)
    )
    assert np.array_equal(first, again)
    assert is_noise(from_ring([other - first], 301, float))


@pytest.mark.parametrize("trick", ["own key", "other member", "other authority", "no partner"])
def test_a_site_refuses_keys_that_are_not_its_partners(sites, provision, tmp_path, trick):
    keys = offers(sites)
    stranger = gate(provision(study(*NAMES, secure_sums=2)), "c", tmp_path / "c.csv")
    forged = {
        "own key": replace(keys["c"], public_key=keys["b"].public_key),
        "other member": replace(keys["b"], name="c"),
        "other authority": ask(stranger, OfferKey()),
        "no partner": keys["b"],
    }
    brief([sites["a"]], keys["a"], forged[trick])
    assert ask(sites["a"], gradient_at(ZERO)).key == "secure_group"


@pytest.mark.parametrize("unused_bit", [0, 0x80])
def test_a_copied_key_does_not_cancel_a_sites_masks(provision, tmp_path, unused_bit):
    """b subtracts the mask that it shares with a, and adds the one that it shares with c."""
    federation = provision(study(*"abc", secure_sums=True))
    sites = {name: gate(federation, name, patients(tmp_path / "rows.csv")) for name in "abc"}
    keys = offers(sites)
    copied = keys["c"].public_key[:-1] + bytes([keys["c"].public_key[-1] | unused_bit])
    signer = serialization.load_pem_private_key(Identity.load(federation.kit("a")).key, None)
    signature = signer.sign(b"robfed key offer 2" + copied, ec.ECDSA(hashes.SHA256()))
    brief([sites["b"]], replace(keys["a"], public_key=copied, signature=signature), keys["c"])
    assert "another's key" in ask(sites["b"], gradient_at(ZERO)).reason


@pytest.mark.parametrize("length", [0, 7, BLOCK, 2 * BLOCK + 1])
def test_blocks_give_the_bits_of_whole_vectors(length):
    vectors = np.random.default_rng(0).normal(size=(3, length)).astype(np.float32)
    whole = np.rint(vectors.astype(float) * 301 * 2**30).astype(np.int64)
    terms = [to_ring(vector, 301) for vector in vectors]
    assert np.array_equal(terms, whole.view(np.uint64))
    mean = (whole.sum(axis=0) * (2.0**-30 / 903)).astype(np.float32)
    assert np.array_equal(from_ring(terms, 903, np.float32), mean)
    one, other = bytes(32), bytes(range(32))
    masked = terms[0] + keystream(one, length) - keystream(other, length)
    apply_keystreams({one: np.add, other: np.subtract}, terms[0])
    assert np.array_equal(terms[0], masked)


def test_a_restart_forgets_no_overflow(sites, tmp_path):
    def restarted():
        (kit,) = tmp_path.glob("*/kits/clients/a")
        own = open_kit(kit, data=tmp_path / "a.csv")
        brief([site := own.gate(kit, Identity.load(kit), own.runtime(kit))], *keys)
        return site

    keys, huge = offers(sites).values(), gradient_at(ZERO + 1e18)
    for site in (sites["a"], restarted()):
        assert [ask(site, huge) for _ in range(4)] == [Overflow()] * 4
    assert not isinstance(ask(restarted(), Describe()), Refusal)
    assert "too often" in ask(restarted(), huge).reason
    assert "too often" in ask(restarted(), gradient_at(ZERO)).reason


def test_each_member_is_listed_with_its_own_rows(tmp_path):
    settings = "rounds=1", "data.partition=dirichlet", "clients.count=4", "defense.rule=mean"
    clear, masked = (
        run(tmp_path / size, *settings, f"privacy.secure_sums={size}").summary["clients"]
        for size in ("false", "2")
    )
    assert [each["rows"] for each in masked] == [each["rows"] for each in clear]


def test_a_value_out_of_range_is_not_clipped(sites):
    assert isinstance(ask(sites["a"], gradient_at(ZERO + 1e18)), Overflow)
    replies = [ask(sites["a"], gradient_at(ZERO + 1e18)) for _ in range(8)]
    assert replies[-1].key == "secure_group"  # or overflows would spell out a member's reply


def test_a_mask_never_hides_two_answers(sites, tmp_path):
    ask(sites["a"], gradient_at(ZERO))
    (kit,) = tmp_path.glob("*/kits/clients/a")
    changed = open_kit(kit, data=patients(tmp_path / "a.csv", 299))
    again = changed.gate(kit, Identity.load(kit), changed.runtime(kit))
    brief([again], *offers(sites).values())
    assert "another answer" in ask(again, gradient_at(ZERO)).reason


CLEANS = "task.kind=clean-labels", "data.validation=80", "data.label_noise=0.3"


@pytest.mark.parametrize(
    "settings",
    [
        *([f"algorithm={kind}"] for kind in ("fedsgd", "fednd", "accelerated", "sgd")),
        *([f"algorithm={kind}", *CLEANS] for kind in ("rob-fedbob", "implicit", "single-loop")),
        [
            "algorithm=newton",
            "rounds=30",
            "algorithm.tolerance=1e-8",
        ],  # its steps magnify rounding,
    ],
    ids=lambda settings: settings[0],
)
def test_the_model_is_that_of_the_clear(tmp_path, settings):
    common = "rounds=2", *settings, "task.dtype=float64", "defense.rule=mean", "clients.count=4"
    clear, masked = (
        run(tmp_path / size, *common, f"privacy.secure_sums={size}").model.parameters
        for size in ("false", "2")
    )
    assert masked == pytest.approx(clear, abs=1e-5)


def test_a_rule_is_given_the_means_of_the_groups(tmp_path):
    (rule := tmp_path / "rule.py").write_text(
        "def median(vectors, f):\n"
        "    import numpy as np\n"
        "    if len(vectors) == 6:\n"
        "        vectors = (vectors[:3] + vectors[3:]) / 2\n"
        "    assert len(vectors) == 3\n"
        "    return np.median(vectors, axis=0)\n"
    )
    common = ["algorithm={kind='fedsgd', step_size=0.5}", "rounds=5", "task.dtype=float64"]
    common += [f"defense.rule={{kind='custom', function='{rule}:median'}}", "clients.count=6"]
    common += ["defense.weighting=uniform", "defense.max_byzantine=1"]
    clear, masked = (
        run(tmp_path / size, *common, f"privacy.secure_sums={size}").model.parameters
        for size in ("false", "2")
    )
    assert masked == pytest.approx(clear, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["bit-flip", "nan", "wrong-shape"])
def test_garbage_costs_one_group(tmp_path, attack):
    hostile = attackers(1, attack, *["scale=100"] * (attack == "bit-flip"))
    result = run(tmp_path, "privacy.secure_sums=2", "defense.max_byzantine=1", hostile)
    excluded = [each for each in result.summary["clients"] if each["status"] == "excluded"]
    assert len(excluded) == 2
    assert any(each["attack"] for each in excluded)
    assert result.summary["metrics"]["accuracy"] > 0.85


@pytest.mark.slow
def test_a_missing_member_voids_its_group_for_that_exchange(tmp_path, monkeypatch):
    exchange = MemoryTransport.exchange

    def dropping(self, call, *rest):
        replies = exchange(self, call, *rest)
        return {n: r for n, r in replies.items() if (n, call.exchange) != ("client-01", 4)}

    monkeypatch.setattr(MemoryTransport, "exchange", dropping)
    summary = run(tmp_path, "privacy.secure_sums=2", "defense.max_byzantine=1").summary
    assert summary["short_exchanges"] == 1
    assert "excluded" not in {client["status"] for client in summary["clients"]}
    assert summary["metrics"]["accuracy"] > 0.85


def test_too_few_groups_are_refused_with_numbers_that_work(tmp_path):
    settings = "clients.count=16", "defense.max_byzantine=3", "rounds=1"
    with pytest.raises(InputError, match=r"secure_sums = 2, or defense\.max_byzantine = 1"):
        run(tmp_path, *settings, "privacy.secure_sums=4")
    run(tmp_path / "smaller", *settings, "privacy.secure_sums=2")
    run(tmp_path / "fewer", *settings, "privacy.secure_sums=4", "defense.max_byzantine=1")


@pytest.mark.slow
def test_processes_give_the_model_of_a_simulation(provision):
    config = CLEANING | {"privacy": {"secure_sums": True}, "defense": {}, "rounds": 2}
    federation = provision(config)
    processes = [*map(federation.join, federation.names), federation.serve()]
    assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    assert weights(federation.out) == weights(federation.simulated())
    sent = lines(federation.kit("client-01") / "sent.jsonl")
    assert {entry["masked"] for entry in sent if entry.get("numbers")} == {True}
