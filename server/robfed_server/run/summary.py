"""`summary.json`, as the coordinator writes it and as the report and the terminal read it.

A feature's own part is declared in that feature's folder, in a module of this name.
"""

from typing import Any

from robfed_common.data.outcomes.base import Metrics
from robfed_server.privacy.summary import PrivacySummary
from robfed_server.run.tables import Entry
from robfed_server.site_scores.summary import CalibrationPoint, ScoreRow, ScoreSummary
from robfed_server.studies.summary import StudySummary
from robfed_server.trees.summary import TreeSummary


class ClientSummary(Entry):
    """One client's part in a run. Only a simulation knows its `attack` and its `metrics`."""

    name: str
    group: str | None = None
    status: str
    reason: str | None = None
    rows: int | None = None
    proof: dict[str, Any] | None = None
    attack: str | None = None
    metrics: Metrics | None = None


class Summary(Entry):
    """How a run ended. A field has a default if some runs, or earlier releases, lack it."""

    version: str | None = None
    status: str
    error: str | None = None
    rounds: int
    best_round: int | None = None
    converged: bool = False
    not_converged: str | None = None
    exchanges: int
    short_exchanges: int = 0
    seconds: float
    algorithm: str
    defense: str
    budget_left: int = 0
    heterogeneity: float | None = None
    metrics: Metrics
    test_rows: int | None = None
    tested_by_clients: bool = False
    rounding: str | None = None
    privacy: PrivacySummary = PrivacySummary()
    clients: list[ClientSummary]
    warnings: list[str] = []
    study: StudySummary | None = None
    trees: TreeSummary | None = None
    validation: list[ScoreRow] = []
    calibration: list[CalibrationPoint] = []
    validation_summary: list[ScoreSummary] = []
    # Only a simulation knows the rest.
    label_column: str | None = None
    untrimmed_metrics: Metrics = {}
    baselines: dict[str, Metrics] = {}
    cpu_seconds_per_round: float | None = None

    @property
    def headline(self) -> Metrics:
        """Returns the scores on the rows that baselines are tested on, where those are known."""
        return self.metrics | self.untrimmed_metrics

    @property
    def trimmed(self) -> int:
        """Returns how many sites at each extreme did not count in the range of the last scores."""
        return self.budget_left if self.tested_by_clients else 0
