"""Thousands of clients: what is done for each must not depend on their number."""

import asyncio
import time

import pytest

from robfed.deployment.console import as_lines
from robfed.deployment.kits import client_kits
from robfed.simulation import running
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_client.privacy.gate import Gate
from robfed_common.protocol.messages import Overflow
from robfed_common.wire.settings import NetworkSettings
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.attendance import Attendance
from robfed_server.transport.base import Cohort
from robfed_server.transport.connections import ClientStream, ConnectionManager
from support.harness import FEDSGD, in_memory, lines, tiny


def names_of(count):
    return [f"client-{at:05}" for at in range(count)]


async def while_waiting(work, act, names):
    task = asyncio.create_task(work)
    await asyncio.sleep(0)
    for name in names:
        act(name)
    return await task


def join_and_answer(count, group_size, **network):
    """Processor seconds, and the events."""
    names, events = names_of(count), []
    connections = ConnectionManager(NetworkSettings(**network), lambda *e: events.append(e))
    groups = [names[at : at + group_size] for at in range(0, count, group_size)]
    cohort = Cohort(names, len(groups), 0, groups if group_size > 1 else ())

    async def play():
        await while_waiting(
            connections.gather(names, count),
            lambda name: connections.connect(ClientStream(name, "", lambda: None)),
            names,
        )
        exchange = connections.run_exchange(1, b"", 0, cohort)
        assert (
            len(await while_waiting(exchange, lambda n: connections.deliver(n, ""), names)) == count
        )

    began = time.thread_time()
    asyncio.run(play())
    return time.thread_time() - began, events


@pytest.mark.parametrize("group_size", [1, 5])
@pytest.mark.parametrize(
    "network", [{"straggler_cutoff": {}}, {"deadline": 1e-12, "join_wait": 1e-12}]
)
def test_each_connection_and_reply_has_a_fixed_cost(group_size, network):
    """Going over the clients at each would take from 5 s to minutes."""
    seconds, events = join_and_answer(10_000, group_size, **network)
    assert seconds < 1
    assert all(reason.endswith("client-00019 and 9,980 more") for _, _, reason in events)
    assert len(events) == 2 * ("deadline" in network)


def test_a_sample_wakes_no_other_stream():
    connections = ConnectionManager(NetworkSettings(), print)
    for name in "abcde":
        connections.connect(ClientStream(name, "", lambda: None))
    exchange = connections.run_exchange(1, b"", 0, Cohort("bd", 2, 0, is_sample=True))
    asyncio.run(while_waiting(exchange, lambda name: connections.deliver(name, ""), "bd"))
    assert [name for name, each in connections.streams.items() if each.wake.is_set()] == ["b", "d"]


def test_a_group_counts_once_it_is_whole_and_is_void_with_any_member():
    attendance = Attendance(Cohort("abcdefg", 2, 0, ["ab", "cd", "ef"]))
    for name, reply in [*zip("aabg", "1234", strict=True), ("c", Overflow()), ("e", "5")]:
        attendance.add(name, reply)
    assert (attendance.answered, attendance.usable, attendance.void) == (1, 1, 1)
    attendance.add("d", "6")
    assert (attendance.answered, attendance.usable, attendance.void) == (2, 1, 1)
    assert (attendance.total, attendance.silent) == (3, {"f"})


def test_a_member_is_sent_the_keys_of_its_own_group_only(tmp_path, monkeypatch):
    sent, brief = [], Gate.brief

    def listening(gate, briefing):
        sent.append(([offer.name for offer in briefing.offers], gate.masks.group))
        brief(gate, briefing)

    monkeypatch.setattr(Gate, "brief", listening)
    crowd = "clients.count=6", "privacy.secure_sums=2", "rounds=1"
    in_memory(tiny(tmp_path, *FEDSGD, *crowd), tmp_path / "run")
    assert len(sent) == 6
    assert all(offers == group and len(group) == 2 for offers, group in sent)


def test_a_crowd_shares_a_few_processes_and_attackers_share_one_set_of_rows(tmp_path):
    crowd = "clients={count = 150, byzantine = [{attack = 'alie', count = 10}]}"
    config = tiny(tmp_path, crowd)
    roles = Roles.of(config.clients, config.seed)
    processes = running._processes(config, roles)
    assert len(processes) <= running.MAX_PROCESSES + 1
    assert sorted(name for names in processes for name in names) == roles.names
    kits = client_kits(config, roles, build_dataset(config, roles), "here:1")
    assert len({id(kits[name].shards) for name in roles.attacks}) == 1
    assert all(list(kits[name].shards) == [name] for name in roles.honest)


def test_small_shares_of_influence_keep_their_digits(tmp_path):
    crowd = "clients.count=120", "data.train=120", "defense.rule=mean", "rounds=1"
    in_memory(tiny(tmp_path, *FEDSGD, *crowd), tmp_path / "run")
    (line,) = lines(tmp_path / "run" / "influence.jsonl")
    assert set(line["shares"].values()) == {0.008333}


def test_status_counts_a_crowd_and_lists_those_that_need_attention():
    clients = [pb.MemberStatus(name=n, status="ok", presence="connected") for n in names_of(10_000)]
    for client in clients[:300]:
        client.presence = "offline"
    clients[-1].status, clients[-1].reason = "excluded", "lied"
    _, counts, first, *rest = as_lines(pb.Status(clients=clients))
    assert counts == "10,000 clients: 9,999 ok, 300 offline, 1 excluded. --json lists them all."
    assert first.split() == ["client-09999", "connected", "excluded", "lied"]
    assert len(rest) == 49
