"""Ten thousand exchanges, while clients are killed and frozen at random. -s shows figures."""

import random
import shutil
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from robfed.hosting import host
from robfed_client.privacy.secret import site_secret
from robfed_client.site.joining import open_kit
from robfed_common.privacy.accounting import cost_of
from robfed_common.wire.identity import Identity
from robfed_server.kit import CoordinatorKit
from robfed_server.run.folder import RunFolder, read_json
from robfed_server.transport.memory import MemoryTransport
from support.harness import (
    CLEANING,
    PATIENCE,
    Federation,
    client_processes,
    events,
    hostile,
    in_memory,
    learned,
    lines,
    outcome,
    rounds_done,
    saved,
    summary,
    tiny,
    wait_for,
)

pytestmark = pytest.mark.soak

# A model of 6,003 float64 numbers: one reply kept from each exchange would be 400 MiB in all.
FEATURES = 2000
SETTINGS = (
    *CLEANING,
    "algorithm={kind = 'rob-fedbob', inner_steps = 9}",
    "algorithm.inner_step_size=0.001",
    "algorithm.model_step_size=0.001",
    "rounds=1000",
    "clients.per_process=1",
    "network.keepalive=1",
    hostile("ipm"),
)
ROUNDS_BETWEEN_FAULTS = 25
FLAT_MIB = 8


def exchanges_done(out):
    return max((line["exchanges"] for line in lines(out / "metrics.jsonl")), default=0)


def test_memory_is_flat_through_10000_exchanges_with_kills(tmp_path, robfed):
    """`defense.rule` is set so that no audit excludes the attacker, who is killed like the rest."""
    config, out = (
        tiny(tmp_path, *SETTINGS, "defense.rule=median", features=FEATURES),
        tmp_path / "a",
    )
    run = robfed("run", saved(config, tmp_path), "--out", out)
    chance, samples, faults, next_fault = random.Random(0), [], [], 100

    while run.poll() is None:
        time.sleep(0.2)
        if not 0 < (done := exchanges_done(out)) < 9950:
            continue
        clients = client_processes(run.pid)
        watched = psutil.Process(run.pid), clients.pop("client-01")  # that one is left in peace
        samples.append([done, *(each.memory_info().rss / 2**20 for each in watched)])
        samples[-1].append(watched[0].num_fds())
        if done >= next_fault:
            next_fault = done + chance.randrange(20 * ROUNDS_BETWEEN_FAULTS)
            faults += misfortune(chance, [clients[name] for name in sorted(clients)])

    assert run.returncode == 0, run.said()
    table = np.array(samples)
    early, late = (
        np.median(table[(start <= table[:, 0]) & (table[:, 0] < start + 1000), 1:], axis=0)
        for start in (1000, 9000)
    )
    rejoins, ending = len(events(out, "joined")) - 5, summary(out)
    print(
        f"\n{ending['exchanges']} exchanges in {ending['seconds']:.0f} s, "
        f"{faults.count('kill')} kills, {faults.count('freeze')} freezes, {rejoins} rejoins, "
        f"{ending['short_exchanges']} short. From exchange 1,000 to 10,000: "
        f"coordinator {early[0]:.1f} to {late[0]:.1f} MiB, client {early[1]:.1f} to {late[1]:.1f} "
        f"MiB, open files {early[2]:.0f} to {late[2]:.0f}."
    )
    assert ending["exchanges"] > 10_000
    assert rejoins >= 15
    assert (late - early < FLAT_MIB).all()
    assert outcome(out) == outcome(in_memory(config, tmp_path / "undisturbed").folder)


def misfortune(chance, clients):
    """Kills one or two clients, or freezes one until keepalive has dropped its stream."""
    with suppress(psutil.NoSuchProcess):
        if chance.random() < 0.2:
            (victim := chance.choice(clients)).suspend()
            time.sleep(4)
            victim.resume()
            return ["freeze"]
        victims = chance.sample(clients, chance.choice([1, 1, 2]))
        for victim in victims:
            victim.kill()
        return ["kill"] * len(victims)
    return []


def test_a_deployment_survives_kills_of_any_processes_at_random_moments(tmp_path, robfed):
    """A checkpoint follows every round, so that many kills fall within a save."""
    method = "algorithm={kind = 'single-loop', refit_after = 150, tolerance = 0}"
    pace = ("rounds=400", "clients.jitter=0.02", "output.checkpoint_seconds=0")
    crowd = ("clients.count=3", "defense={rule = 'median', max_byzantine = 1, seed = 1}")
    config = tiny(tmp_path, *CLEANING, method, *pace, *crowd, hostile("alie"), features=FEATURES)
    federation, chance, kills = Federation(config, tmp_path), random.Random(0), []
    out = federation.out
    commands = {name: ("join", federation.kit(name)) for name in federation.names}
    commands["serve"] = ("serve", federation.home, "--out", out, "--resume")
    running = {name: robfed(*words) for name, words in commands.items()}

    for after in range(0, 300, 12):
        wait_for(lambda after=after: rounds_done(out) >= after)
        time.sleep(chance.uniform(0, 0.3 if after else 2))
        victims = chance.sample(sorted(commands), chance.choice([1, 1, 2, 4]))
        for name in victims:
            running[name].kill()
            running[name].wait()
        running |= {name: robfed(*commands[name]) for name in victims}
        kills += victims
    for process in running.values():
        assert process.wait(PATIENCE) == 0, process.said()

    print(f"\n{len(kills)} kills, {kills.count('serve')} of them of the coordinator.")
    assert summary(out)["short_exchanges"] == 0
    assert learned(out) == learned(in_memory(config, tmp_path / "undisturbed").folder)


PRIVATE_ROUNDS = 10_000
PRIVATE = (
    "privacy={epsilon = 8, secure_sums = 2}",
    "data.classes=[0, 1, 2]",
    "algorithm={kind = 'private-gd', step_size = 0.01}",
    "defense={rule = 'mean', max_byzantine = 0, seed = 1}",
    "clients.count=4",
    "output.evaluate_every=100",
    "output.checkpoint_seconds=2",
    f"rounds={PRIVATE_ROUNDS}",
)
# Memory is compared between these shares of the run, and the coordinator is spared meanwhile.
EARLY, LATE, WINDOW = 0.3, 0.8, 0.05


def test_a_private_run_spends_its_budget_once_through_10000_exchanges_with_kills(tmp_path, robfed):
    """A model of 1,503 numbers: one masked reply kept from each exchange would be 115 MiB."""
    config = tiny(tmp_path, *PRIVATE, features=500)
    federation, chance = Federation(config, tmp_path), random.Random(0)
    kits, out, twin = federation.kits, federation.out, tmp_path / "twin"
    for name in federation.names:
        site_secret(federation.kit(name))
    shutil.copytree(kits, twin / "kits")  # the noise follows the sites' secrets and the run's id

    def count_lines(path):
        return path.read_bytes().count(b"\n") if path.exists() else 0

    words = {name: ("join", federation.kit(name)) for name in federation.names}
    words["serve"], spared = ("serve", federation.home, "--out", out, "--resume"), "client-01"
    running = {name: robfed(*each) for name, each in words.items()}
    samples, kills, next_fault = [], [], 0.005
    while (rounds := count_lines(out / "metrics.jsonl")) < 0.97 * PRIVATE_ROUNDS:
        for name, process in running.items():
            assert process.poll() is None, process.said()
            if name != "serve":  # whatever was released has been paid for
                assert count_lines(federation.kit(name) / "account.jsonl") >= rounds
        done, watched = rounds / PRIVATE_ROUNDS, (running[name] for name in ("serve", spared))
        samples.append([done, *(psutil.Process(p.pid).memory_info().rss / 2**20 for p in watched)])
        time.sleep(chance.uniform(0, 0.3))
        if done >= next_fault:
            next_fault = done + chance.uniform(0, 0.06)
            victims = chance.sample(federation.names[1:], chance.choice([1, 1, 2]))
            if not EARLY - WINDOW < done < LATE + WINDOW:
                victims = chance.choice([victims, ["serve"], ["serve"], ["serve", *victims]])
            for name in victims:
                running[name].kill()
                running[name].wait()
            running |= {name: robfed(*words[name]) for name in victims}
            kills += victims
    for process in running.values():
        assert process.wait(PATIENCE) == 0, process.said()

    run_undisturbed(twin / "kits", twin / "out", read_json(out / "run.json")["run"])
    table, ending = np.array(samples), summary(out)
    early, late = (
        np.median(table[(start <= table[:, 0]) & (table[:, 0] < start + WINDOW), 1:], axis=0)
        for start in (EARLY, LATE)
    )
    print(
        f"\n{ending['exchanges']} exchanges, {len(kills)} kills, {kills.count('serve')} of them of "
        f"the coordinator. From {EARLY:.0%} to {LATE:.0%} of the run: coordinator {early[0]:.1f} "
        f"to {late[0]:.1f} MiB, client {early[1]:.1f} to {late[1]:.1f} MiB."
    )
    assert ending["exchanges"] > PRIVATE_ROUNDS
    assert (ending["short_exchanges"], len(ending["privacy"]["groups"])) == (0, 2)
    assert (late - early < FLAT_MIB / 2).all()
    assert learned(out) == learned(twin / "out")
    for name in federation.names:
        own, undisturbed = kits / "clients" / name, twin / "kits" / "clients" / name
        charges = lines(own / "account.jsonl")
        assert len(charges) == 1 + PRIVATE_ROUNDS  # and one for the profile
        assert sum(each["cost"] for each in charges) == pytest.approx(cost_of(8, 1e-5), rel=1e-9)
        for log in ("account.jsonl", "masks.jsonl"):
            assert lines(own / log) == lines(undisturbed / log)
    assert 3 <= kills.count("serve") <= len(kills) - 10


def run_undisturbed(kits, out, run):
    gates = {}
    for home in (kits / "clients").iterdir():
        own = open_kit(home)
        gates[home.name] = own.gate(home, Identity.load(home), own.runtime(home))
    out.mkdir()
    kit = CoordinatorKit.load(kits / "coordinator")
    host(kit, MemoryTransport(gates), RunFolder(out, run), [])
