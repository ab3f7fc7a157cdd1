"""A study's part of `summary.json`. Each of its tables is also a CSV file of that name.

A liar can make a count any integer, and a figure undefined.
"""

from robfed_server.run.random_effects import RandomEffects
from robfed_server.run.tables import Entry, Figure


class TermEstimate(Entry):
    """A term's coefficient. Where that is a logarithm, the ratio follows."""

    term: str
    estimate: Figure
    std_error: Figure
    lower: Figure
    upper: Figure
    p_value: Figure
    ratio: Figure = None
    ratio_lower: Figure = None
    ratio_upper: Figure = None
    sandwich_std_error: Figure = None
    missing_information: Figure = None


class _Subgroup(Entry):
    variable: str
    level: str


class SubgroupEffect(TermEstimate, _Subgroup):
    """The effect of the exposure of interest in a level of a variable or, with none, overall."""

    p_interaction: Figure


class SplinePoint(TermEstimate):
    """The effect of a column's having `value`, against its having `reference`."""

    value: float
    reference: float


class JointTest(Entry):
    """A test that `all` of a covariate's terms are 0, or the `nonlinear` ones."""

    covariate: str
    terms: str
    chi_squared: Figure
    df: int
    p_value: Figure


class SiteEstimate(Entry):
    """A term's coefficient in one site's own fit."""

    site: str
    term: str
    estimate: float
    std_error: float


class _Term(Entry):
    term: str


class Heterogeneity(RandomEffects, _Term):
    """How much the sites' own estimates of a term differ."""


class HazardsTest(Entry):
    """A test that a term's hazard ratio is the same at all times."""

    term: str
    chi_squared: Figure
    df: int
    p_value: Figure


class BaselinePoint(Entry):
    """The hazard up to a time, of a row with the study's `centres` and the reference levels."""

    time: float
    cumulative_hazard: Figure
    survival: Figure


class FlowStep(Entry):
    """How many rows were read, were left out for one reason, or were analysed."""

    step: str
    rows: int | None


class EstimateWithoutSite(Entry):
    """A term's coefficient without one site, and how far that is from the pooled one."""

    site: str
    term: str
    estimate: Figure
    change: Figure


class SiteRows(Entry):
    """A site's numbers of used and dropped rows, where it may give them."""

    site: str
    rows: int | None
    dropped: int | None


class CohortCell(Entry):
    """A cell of the cohort table. `withheld` is above 0 where it is hidden.

    A hidden cell's `count`, if it has one, is a lower bound.
    `ones` counts the ones of a column that holds only 0 and 1.
    """

    by: str
    group: str
    variable: str
    level: str
    missing: bool
    count: int | None
    mean: Figure
    deviation: Figure
    withheld: int
    median: Figure = None
    q1: Figure = None
    q3: Figure = None
    ones: int | None = None
    standardised_difference: Figure = None

    def blank(self) -> "CohortCell":
        """Returns the cell with all of its figures withheld."""
        names = list(type(self).model_fields)
        return self.model_copy(
            update=dict.fromkeys(names[names.index("count") :]) | {"withheld": 1}
        )


class SurvivalStep(Entry):
    """One step of a Kaplan–Meier curve."""

    group: str
    time: float
    at_risk: int
    events: int
    censored: int
    survival: Figure
    lower: Figure
    upper: Figure


class LogRankGroup(Entry):
    """A group's row in the table of the log-rank test. Every row repeats the test's result."""

    group: str
    rows: int
    excess_events: Figure
    withheld: int
    chi_squared: Figure
    df: int
    p_value: Figure
    events: int | None = None
    median: Figure = None
    median_lower: Figure = None
    median_upper: Figure = None


class StudyTables(Entry):
    """The tables of a study. A row of `covariance` has its term's name under the key "".

    Where `cohort` would give a few dropped rows away, it is blank, and `complete_cases` is given.
    """

    estimates: list[TermEstimate] = []
    covariance: list[dict[str, str | Figure]] = []
    without_site: list[EstimateWithoutSite] = []
    joint_tests: list[JointTest] = []
    splines: list[SplinePoint] = []
    subgroups: list[SubgroupEffect] = []
    site_estimates: list[SiteEstimate] = []
    heterogeneity: list[Heterogeneity] = []
    proportional_hazards: list[HazardsTest] = []
    baseline_hazard: list[BaselinePoint] = []
    flow: list[FlowStep] = []
    sites: list[SiteRows] = []
    cohort: list[CohortCell] = []
    complete_cases: list[CohortCell] = []
    survival: list[SurvivalStep] = []
    log_rank: list[LogRankGroup] = []

    @property
    def described(self) -> list[CohortCell]:
        return self.complete_cases or self.cohort

    def filled(self) -> "StudyTables":
        """Returns a copy in which the tables that have no rows are not set."""
        return StudyTables(**{name: table for name, table in self if table})


class StudySummary(Entry):
    """A study's results. `rows` is None unless it fitted a model.

    `max_byzantine` is the number of liars still allowed for, after exclusions, when the model was
    fitted. `sites` counts those whose rows are in the results. `imputed` are the columns whose
    missing cells were drawn. A Cox model predicts the risk by `horizon`.
    """

    tables: StudyTables
    warnings: list[str] = []
    log_likelihood: Figure = None
    aic: Figure = None
    rows: int | None = None
    dropped: int | None = 0
    events: int | None = None
    errors: str = "model"
    max_byzantine: int = 0
    event: str | None = None
    sites: int | None = None
    min_count: int | None = None
    knots: dict[str, list[float]] = {}
    imputed: list[str] = []
    horizon: float | None = None
    centres: dict[str, float] = {}

    @property
    def is_exact(self) -> bool:
        """Whether counts and curves are the pooled rows'. Before masking, sites altered theirs."""
        return self.min_count is not None

    def is_spline(self, term: str) -> bool:
        """Returns whether a term is part of a spline, and so means little by itself."""
        return any(part.rstrip("'") in self.knots for part in term.split(":"))

    @property
    def references(self) -> dict[str, str]:
        """Returns each covariate's reference level: the one level that has no term."""
        terms, cells = {row.term for row in self.tables.estimates}, self.tables.described
        return {
            cell.variable: cell.level
            for cell in cells
            if cell.level
            and any(term.startswith(f"{cell.variable}=") for term in terms)
            and cell.variable != cells[0].variable
            and f"{cell.variable}={cell.level}" not in terms
        }
