"""The part of `summary.json` that describes a forest."""

from robfed_server.run.tables import Entry


class ColumnEffect(Entry):
    """How much a column matters, and how it moves the prediction on average.

    `effects` has an entry for each of `categories`, or for each interval that `edges` bound. They
    are in the label's units or in log-odds, of the class `about` where there are classes.
    """

    name: str
    importance: float
    about: str | None = None
    edges: list[float] = []
    categories: list[str] = []
    effects: list[float] = []
    missing: float | None = None


class TreeSummary(Entry):
    """A forest's size, and the columns that it uses, the most important first."""

    trees: int
    leaves: int
    columns: list[ColumnEffect]
