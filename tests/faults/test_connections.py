"""Who is waited for, and how long. Time is simulated, so the figures are exact."""

import asyncio
import math
import selectors

import pytest

from robfed_common.protocol.messages import Overflow
from robfed_common.wire.settings import NetworkSettings
from robfed_server.transport.base import Cohort
from robfed_server.transport.connections import MAX_ATTEMPTS, ClientStream, ConnectionManager

NEVER = math.inf
CUTOFF = {"factor": 2, "floor": 1}


class Clock(selectors.DefaultSelector):
    """Jumps ahead instead of sleeping."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "it would wait for ever"
        self.now += timeout
        return []


class Scene:
    """Clients a to e, with a quorum of 3 and max_byzantine = 1."""

    def __init__(self, **network):
        self.clock, self.events, self.number, self.busy = Clock(), [], 0, set()
        self.loop = asyncio.SelectorEventLoop(self.clock)
        self.loop.time = lambda: self.clock.now
        self.connections = ConnectionManager(
            NetworkSettings(**network), lambda *event: self.events.append(event)
        )

    def connect(self, name):
        return self.connections.connect(
            ClientStream(name, "", lambda: self.events.append(("hung up", name)))
        )

    def timed(self, work):
        began, result = self.clock.now, self.loop.run_until_complete(work)
        return "".join(sorted(result)), round(self.clock.now - began, 6)

    def gather(self, **arrivals):
        for name, delay in arrivals.items():
            self.loop.call_later(delay, self.connect, name)
        return self.timed(self.connections.gather("abcde", 3))

    def exchange(self, says=None, **delays):
        """Who was heard, and in how many seconds. A client takes 0.1 s unless told otherwise."""

        def reply(name, number):
            self.busy.remove(name)
            if number == self.number and self.connections.exchange:
                self.connections.deliver(name, (says or {}).get(name, "answer"))
            else:
                self.connections.note_late_reply(name)

        self.number += 1
        for name, delay in (dict.fromkeys("abcde", 0.1) | delays).items():
            if delay < NEVER and name not in self.busy:
                self.busy.add(name)
                self.loop.call_later(delay, reply, name, self.number)
        return self.timed(self.connections.run_exchange(self.number, b"", 0, Cohort("abcde", 3, 1)))


@pytest.fixture
def stage():
    scenes = []
    yield lambda **network: scenes.append(Scene(**network)) or scenes[-1]
    for scene in scenes:
        scene.loop.close()


def test_the_run_starts_as_soon_as_everyone_has_joined(stage):
    assert stage().gather(a=1, b=2, c=3, d=4, e=500) == ("", 500)


def test_a_quorum_starts_after_the_stated_wait_and_the_absent_cost_no_deadline(stage):
    scene = stage(join_wait=30)
    assert scene.gather(a=1, b=2, c=3) == ("de", 30)
    assert scene.exchange(d=NEVER, e=NEVER) == ("abc", 0.1)


def test_the_start_waits_on_for_a_quorum_and_says_so(stage):
    scene = stage(join_wait=30, quorum_wait=20)
    assert scene.gather(a=1, b=2, c=45) == ("de", 45)
    assert scene.events == [("waiting", None, "up to 20 s for a quorum of 3: no c, d, e")]
    assert stage(join_wait=30, quorum_wait=20).gather(a=1) == ("bcde", 50)


def test_a_dead_client_costs_one_deadline_and_can_rejoin(stage):
    scene = stage()
    assert scene.exchange(e=NEVER) == ("abcd", 60)
    assert {scene.exchange(e=NEVER) for _ in range(50)} == {("abcd", 0.1)}
    scene.connect("e")
    assert scene.exchange(e=5) == ("abcde", 5)


@pytest.mark.parametrize(("begins", "cutoff"), [(0.05, None), (59.9, None), (0.5, CUTOFF)])
def test_a_pause_of_the_coordinator_is_not_held_against_a_client(stage, begins, cutoff):
    """Its reply can be read only after the pause, and perhaps only once it has dialled again."""
    scene = stage(straggler_cutoff=cutoff)
    scene.loop.call_later(begins, lambda: setattr(scene.clock, "now", begins + 500))
    assert scene.exchange(e=begins + 500.9)[0] == "abcde"


def test_a_dead_client_is_still_given_up_after_a_pause(stage):
    scene = stage()
    scene.loop.call_later(1, lambda: setattr(scene.clock, "now", 500))
    assert scene.exchange(e=NEVER) == ("abcd", 560)


def test_a_client_that_keeps_rejoining_and_never_answers_is_awaited_ever_more_rarely(stage):
    scene, deadlines = stage(), 0
    for _ in range(1000):
        scene.connect("e")
        deadlines += scene.exchange(e=NEVER)[1] == 60
    assert deadlines == 6


def test_a_client_whose_stream_breaks_on_every_request_counts_as_missing(stage):
    scene = stage()

    def break_streams():
        for _ in range(MAX_ATTEMPTS):
            scene.connect("e")
            scene.connections.exchange.attempts["e"] += 1
            scene.connections.disconnect(scene.connections.streams["e"])

    scene.loop.call_later(2, break_streams)
    assert scene.exchange(e=NEVER) == ("abcd", 2)
    assert scene.exchange(e=NEVER) == ("abcd", 0.1)


def test_only_a_stream_that_has_missed_a_deadline_gives_way(stage):
    scene = stage()
    assert scene.connect("e")
    assert not scene.connect("e")
    scene.exchange(e=NEVER)
    assert scene.connect("e")
    assert scene.events == [("hung up", "e")]


def test_a_lost_quorum_is_waited_for(stage):
    assert stage().exchange(c=200, d=NEVER, e=NEVER) == ("abc", 200)
    assert stage().exchange(c=NEVER, d=NEVER, e=NEVER) == ("ab", 360)


def test_a_liar_cannot_end_the_wait_for_a_quorum_by_claiming_overflow(stage):
    assert stage().exchange({"a": Overflow()}, d=200, e=NEVER) == ("abcd", 200)


def test_true_divergence_does_not_wait_for_a_quorum(stage):
    assert stage().exchange(dict.fromkeys("abcd", Overflow()), e=NEVER) == ("abcd", 60)


def test_nobody_waits_for_clients_that_cannot_return(stage):
    scene = stage()
    for name in "cde":
        scene.connections.give_up_on(name)
    assert scene.gather(a=1, b=1) == ("cde", 1)
    assert scene.exchange(c=NEVER, d=NEVER, e=NEVER) == ("ab", 0.1)


def test_by_default_a_slow_client_sets_the_pace(stage):
    scene = stage()
    assert {scene.exchange(e=59) for _ in range(5)} == {("abcde", 59)}


def test_the_cutoff_stops_a_slow_client_from_setting_the_pace(stage):
    scene = stage(straggler_cutoff=CUTOFF)
    heard, seconds = zip(*(scene.exchange(e=59) for _ in range(1000)), strict=True)
    assert set(heard) == {"abcd"}
    assert max(seconds) == 1.1
    assert sum(seconds) < 103


def test_the_cutoff_has_a_floor_and_scales_above_it(stage):
    assert stage(straggler_cutoff=CUTOFF).exchange(e=1.0) == ("abcde", 1.0)
    assert stage(straggler_cutoff=CUTOFF).exchange(d=10, e=29) == ("abcde", 29)
    assert stage(straggler_cutoff=CUTOFF).exchange(d=10, e=31) == ("abcd", 30)
    assert stage(straggler_cutoff=CUTOFF).exchange(d=50, e=NEVER) == ("abcd", 60)


@pytest.mark.parametrize("other", [50, NEVER])
def test_the_cutoff_never_leaves_out_more_than_the_budget(stage, other):
    scene = stage(straggler_cutoff=CUTOFF)
    assert all(len(scene.exchange(d=10, e=other)[0]) >= 4 for _ in range(100))
