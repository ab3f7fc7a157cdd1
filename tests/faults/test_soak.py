"""Ten thousand exchanges, while clients are killed and frozen at random. -s shows figures."""

import random
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from faults.harness import (
    CLEANING,
    client_processes,
    events,
    hostile,
    in_memory,
    lines,
    outcome,
    saved,
    summary,
    tiny,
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


def test_failure_6_memory_is_flat_through_10000_exchanges_with_kills(tmp_path, robfed):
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
