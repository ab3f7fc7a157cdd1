"""Privacy's part of `summary.json`."""

from robfed_server.run.tables import Entry


class PrivacySummary(Entry):
    """The most that any site has spent, and the groups of sites whose replies were summed."""

    epsilon: float | None = None
    delta: float | None = None
    groups: list[list[str]] = []
