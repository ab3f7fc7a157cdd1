"""The table of clients on the coordinator's page: the odd ones first, a page at a time."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from robfed.report import charts
from robfed.web.watch import LiveRun
from robfed_server.transport.presence import CONNECTED

PAGE_SIZE = 50

_URGENCY = {"excluded": 0, "suspected": 1, "lost": 2, "different": 3}


@dataclass
class ClientRow:
    """One client's line. `presence` is empty where it is unknown, and `status` before any run."""

    name: str
    presence: str
    status: str
    reason: str
    is_member: bool
    strip: str = ""
    share: float | None = None


@dataclass(frozen=True)
class ClientRoll:
    """A page of the clients that match a search. `equal` is the height of an equal share."""

    rows: list[ClientRow]
    counts: Counter[str]
    total: int
    matches: int
    page: int
    equal: float

    @property
    def pages(self) -> int:
        return max(-(-self.matches // PAGE_SIZE), 1)


def client_roll(
    run: LiveRun | None,
    members: Collection[str],
    presence: Callable[[str], str],
    search: str,
    page: int,
) -> ClientRoll:
    """Lists the members and the run's clients whose name or state has `search` in it."""
    known = {c.name: (c.status, c.reason) for c in run.admin.status().clients} if run else {}
    if run and not run.description:  # nobody is known to be well before the run has begun
        known = {name: ("", "") if each[0] == "ok" else each for name, each in known.items()}
    everyone = [
        ClientRow(name, presence(name), *known.get(name, ("", "")), name in members)
        for name in sorted({*members, *known})
    ]
    counts = Counter(state for row in everyone for state in (row.presence, row.status) if state)
    wanted = search.strip().lower()
    found = [r for r in everyone if wanted in f"{r.name} {r.presence} {r.status}".lower()]
    found.sort(key=lambda row: (_URGENCY.get(row.status, 4), row.presence in (CONNECTED, "")))
    page = max(min(page, -(-len(found) // PAGE_SIZE)), 1)
    rows = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    influence = run.influence([row.name for row in rows]) if run else {}
    equal = 1 / max(len(known), 1)
    ceiling = max([2 * equal, *(float(shares.max()) for shares in influence.values())])
    for row in rows:
        if (shares := influence.get(row.name)) is not None:
            row.strip, row.share = charts.strip(shares, ceiling), float(shares.mean())
    height = round(charts.STRIP_HEIGHT * (1 - equal / ceiling), 1)
    return ClientRoll(rows, counts, len(everyone), len(found), page, height)
