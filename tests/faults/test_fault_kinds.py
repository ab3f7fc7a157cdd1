"""The configured faults, over real sockets and in memory."""

import pytest

from robfed.deployment.console import Console
from robfed.simulation.roles import Roles
from robfed.simulation.running import simulate
from robfed_common.errors import RunError
from robfed_server.transport.base import QuorumLostError
from support.harness import (
    FEDSGD,
    PATIENCE,
    AtRound,
    Federation,
    events,
    finish,
    hostile,
    in_memory,
    learned,
    lines,
    statuses,
    summary,
    tiny,
    wait_for,
)

VERDICTS = {
    "nan": ("excluded", "not finite"),
    "wrong-shape": ("excluded", "20 numbers where 21 were due"),
    "oversize": ("excluded", "sent a"),
    "silent": ("lost", "did not answer exchange 14"),
    "crash": ("lost", "did not answer exchange 14"),
    "slow": ("ok", ""),
}


def attacker(config):
    (name,) = Roles.of(config.clients, config.seed).attacks
    return name


@pytest.mark.slow
@pytest.mark.parametrize("fault", VERDICTS)
def test_a_fault_costs_only_its_client_and_both_transports_agree(tmp_path, fault):
    # With a quorum of four, an honest client that a busy machine delays is still waited for.
    waits = ("network.deadline=3", "network.quorum=4") if fault in ("silent", "crash") else ()
    faulty = hostile(f"{fault}, after = 3, scale = 0.01")
    config = tiny(tmp_path, *FEDSGD, "defense.rule=median", faulty, *waits)
    federation, (status, reason) = Federation(config, tmp_path), VERDICTS[fault]
    clients = {name: federation.join(name) for name in federation.names}
    finish(federation.serve())
    for name, client in clients.items():
        has_crashed = fault == "crash" and name == attacker(config)
        assert (client.exception(PATIENCE) is not None) == has_crashed

    memory = in_memory(config, tmp_path / "memory").folder
    for out in (federation.out, memory):
        (row,) = [row for row in summary(out)["clients"] if row["name"] == attacker(config)]
        assert row["status"] == status
        assert reason in (row["reason"] or "")
        assert list(statuses(out).values()).count("ok") == 4 + (status == "ok")
        assert summary(out)["short_exchanges"] == (11 if status == "lost" else 0)
        if status != "ok":
            assert attacker(config) in [event["client"] for event in events(out, status)]
    assert learned(federation.out) == learned(memory)
    assert len(events(federation.out, "joined")) == len(clients)


def test_a_readmitted_client_is_not_judged_by_the_rest_of_its_oversize_reply(tmp_path):
    config = tiny(tmp_path, *FEDSGD, "defense.rule=median", hostile("oversize, after = 3"))
    federation = Federation(config, tmp_path)
    console = Console.open(federation.home, None, insecure=False)
    pardon = AtRound({8: lambda: console.readmit(attacker(config))})
    finish(federation.serve(observers=[pardon]), *map(federation.join, federation.names))
    reasons = [event["reason"].partition(":")[0] for event in events(federation.out, "excluded")]
    assert reasons == 2 * ["sent an oversize reply"]


@pytest.mark.slow
def test_a_local_run_does_not_wait_for_a_client_that_has_crashed_for_good(tmp_path):
    config = tiny(tmp_path, *FEDSGD, hostile("crash, after = 3"), "network.deadline=100000")
    result = simulate(config, tmp_path / "run")
    assert statuses(result.folder)[attacker(config)] == "lost"
    assert learned(result.folder) == learned(in_memory(config, tmp_path / "memory").folder)


@pytest.mark.slow
def test_the_cutoff_leaves_a_slow_client_behind_and_it_still_gets_the_model(tmp_path):
    waits = ("network.straggler_cutoff.floor=0.2", "network.deadline=100000")
    config = tiny(tmp_path, *FEDSGD, hostile("slow, scale = 3"), *waits)
    federation = Federation(config, tmp_path)
    finish(federation.serve(), *map(federation.join, federation.names))
    assert statuses(federation.out)[attacker(config)] == "lost"
    assert (federation.kit(attacker(config)) / "model.npz").exists()


@pytest.mark.slow
def test_the_run_starts_with_a_quorum_and_a_latecomer_takes_part(tmp_path):
    waits = ("network.join_wait=0.1", "network.quorum=4", "clients.jitter=0.1", "rounds=50")
    federation = Federation(tiny(tmp_path, *FEDSGD, *waits), tmp_path)
    out, (late, *early) = federation.out, federation.names
    running = [federation.serve(), *map(federation.join, early)]
    wait_for(lambda: events(out, "started"))
    finish(federation.join(late), *running)
    story = [event["event"] for event in lines(out / "events.jsonl") if event["client"] == late]
    assert story == ["lost", "joined", "recovered", "left"]
    assert late in lines(out / "influence.jsonl")[-1]["shares"]
    assert all(client["rows"] for client in summary(out)["clients"])


def test_with_no_quorum_at_the_start_it_names_the_missing(tmp_path):
    waits = ("network.join_wait=0.1", "network.quorum_wait=0.1")
    federation = Federation(tiny(tmp_path, "clients.count=2", *waits), tmp_path)
    with pytest.raises(RunError, match=r"Only 0 of 2 clients joined.*client-01, client-02"):
        finish(federation.serve())
    assert "client-01" in events(federation.out, "failed")[0]["reason"]


@pytest.mark.parametrize(("rule", "needed"), [("krum", 7), ("median", 5)])
def test_the_quorum_is_what_the_rule_needs_for_the_whole_budget(tmp_path, rule, needed):
    def run(silent):
        settings = ("clients.count=8", "defense.max_byzantine=2", f"defense.rule={rule}")
        config = tiny(tmp_path, *FEDSGD, *settings, hostile(f"silent, count = {silent}"))
        return in_memory(config, tmp_path / f"{silent} silent")

    assert run(8 - needed).summary["status"] == "finished"
    with pytest.raises(QuorumLostError, match=f"{needed - 1} clients answered .* {needed} are"):
        run(9 - needed)
