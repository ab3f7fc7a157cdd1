"""What a report reads of a study. A liar can make a count any integer, and a figure null."""

from pydantic import BaseModel, ConfigDict

KINDS = ("glm", "cox", "describe")


class _Row(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Estimate(_Row):
    """A row of a study's table of estimates."""

    term: str
    estimate: float | None
    std_error: float | None
    lower: float | None
    upper: float | None
    p_value: float | None


class Move(_Row):
    """A term's estimate without one site."""

    site: str
    term: str
    estimate: float | None


class SiteRows(_Row):
    """A site's numbers of used and dropped rows."""

    site: str
    rows: int
    dropped: int


class CohortCell(_Row):
    """A cell of the cohort table."""

    by: str
    group: str
    variable: str
    level: str
    missing: bool
    count: int | None
    mean: float | None
    deviation: float | None
    withheld: int


class SurvivalStep(_Row):
    """One step of a Kaplan–Meier curve."""

    group: str
    time: float
    at_risk: int
    events: int
    survival: float | None
    lower: float | None
    upper: float | None


class LogRank(_Row):
    """A group's row in the table of the log-rank test."""

    group: str
    withheld: int
    chi_squared: float | None
    df: int
    p_value: float | None


class Tables(_Row):
    """The tables of a study."""

    estimates: list[Estimate] = []
    without_site: list[Move] = []
    sites: list[SiteRows] = []
    cohort: list[CohortCell] = []
    survival: list[SurvivalStep] = []
    log_rank: list[LogRank] = []


class Study(_Row):
    """A study's results, as the summary holds them.

    `max_byzantine` is the number of liars still allowed for, after exclusions, when the model was
    fitted.
    """

    tables: Tables
    event: str | None = None
    rows: int | None = None
    dropped: int = 0
    events: int | None = None
    errors: str = "model"
    max_byzantine: int = 0
    log_likelihood: float | None = None
    aic: float | None = None

    @property
    def references(self) -> dict[str, str]:
        """Returns each covariate's reference level: the one level that has no term."""
        terms, cells = {row.term for row in self.tables.estimates}, self.tables.cohort
        return {
            cell.variable: cell.level
            for cell in cells
            if terms
            and cell.level
            and cell.variable != cells[0].variable
            and f"{cell.variable}={cell.level}" not in terms
        }
