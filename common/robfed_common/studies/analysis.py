"""What a study makes of a site's records, and what it computes from them."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Features, Indices, Matrix, Vector
from robfed_common.data.records import MISSING, Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import CategoryColumn, Schema, SchemaColumn
from robfed_common.data.spelling import quote
from robfed_common.errors import InputError
from robfed_common.studies import cohort, survival
from robfed_common.studies.cox import cox_likelihood
from robfed_common.studies.design import Cells, Design, covariates, event_class, find, find_numbers
from robfed_common.studies.glm import FAMILIES, glm_likelihood
from robfed_common.studies.likelihood import Likelihood
from robfed_common.studies.settings import (
    CoxSettings,
    GlmSettings,
    RegressionSettings,
    StudySettings,
    SurvivalSettings,
)
from robfed_common.studies.suppression import is_small
from robfed_common.tasks.predictor import Predictor, vector_misfit

MAX_GROUPS = 20  # of outcomes in the cohort table, and of survival curves
MAX_LEVELS = 5000


@dataclass(frozen=True, kw_only=True)
class StudyRows(Rows):
    """The fields of `Rows` hold the complete cases. `cells` and `outcomes` hold all the rows.

    `offset` is a Cox model's times. `clusters` number the persons. In a regression, `complete` are
    the places of the complete cases.
    """

    cells: Cells
    outcomes: Any
    unlabelled: int
    offset: Vector
    clusters: Indices | None = None
    complete: Indices | None = None


class Analysis(Predictor):
    """Every study has a cohort table and, if it names a time, survival curves."""

    def __init__(self, task: StudySettings, schema: Schema) -> None:
        super().__init__(schema)
        listed = {column.name: column for each in covariates(task, schema) for column in each}
        label = schema.target or CategoryColumn(name="label", categories=schema.classes)
        self.variables: list[SchemaColumn] = [label, *listed.values()]
        levels = sum(len(cohort.levels(column)) for column in self.variables)
        self.cohort_shape = levels, 1 + len(schema.classes), len(cohort.FIGURES)
        self.curves = (
            Curves(task, schema) if isinstance(task, SurvivalSettings) and task.time else None
        )
        if len(schema.classes) > MAX_GROUPS or levels > MAX_LEVELS:
            raise InputError(
                f"The cohort table would have {len(schema.classes):,} outcomes and {levels:,} "
                f"rows; the limits are {MAX_GROUPS} and {MAX_LEVELS:,}. See data.label, "
                "data.label_type and task.covariates."
            )

    @property
    def size(self) -> int:
        return 0

    def predict(self, model: Arrays, features: Features) -> Matrix | None:
        return None

    def misfit(self, model: Arrays) -> str | None:
        return vector_misfit(model, "parameters", self.size)

    def encode(self, records: Records) -> StudyRows:
        cells, labels = self._cells(records), self.schema.outcome.encode(records)
        outcomes = records.labels if self.schema.target else labels
        if self.curves:
            _refuse(records, cells[self.curves.time.name] < 0, "the time is negative")
        return StudyRows(
            Analysis.encode_features(self, records),
            labels,
            cells=cells,
            outcomes=outcomes,
            unlabelled=records.unlabelled,
            offset=np.zeros(len(records)),
            clusters=_persons(records),
        )

    def encode_features(self, records: Records) -> Matrix:
        return np.zeros((len(records), 0))

    def cohort_cells(self, rows: StudyRows, min_count: int) -> Matrix:
        label, *others = self.variables
        columns = [(label, rows.outcomes), *((each, rows.cells[each.name]) for each in others)]
        return cohort.cohort_cells(columns, rows.outcomes, len(self.schema.classes), min_count)

    def _cells(self, records: Records) -> Cells:
        names = (column.name for column in self.schema.columns)
        return dict(zip(names, self.schema.cells(records), strict=True))


class Curves:
    """Which survival curves are drawn, and at which times. Sites count on `grid`."""

    def __init__(self, task: SurvivalSettings, schema: Schema) -> None:
        assert task.time is not None
        self.time, self.event = find_numbers(schema, task.time), event_class(task, schema)
        self.times = np.array(task.times) if task.times else survival.default_times(self.time)
        self.grid = survival.refined(self.times) if task.times else self.times
        self.by = cast(CategoryColumn, find(schema, task.by)) if task.by else None
        self.groups = getattr(self.by, "categories", ()) if self.by else ("all",)
        if not 1 <= len(self.groups) <= MAX_GROUPS:
            raise InputError(f"task.by must name a column of 1 to {MAX_GROUPS} categories.")
        self.size = len(self.groups) * (2 * len(self.grid) + len(self.groups) + 2)

    def cells(self, rows: StudyRows, min_count: int) -> Vector:
        times = rows.cells[self.time.name]
        groups = rows.cells[self.by.name] if self.by else np.zeros(len(times), int)
        is_timed, members = ~np.isnan(times), rows.outcomes[:, None] == np.arange(2)
        count, kept = len(self.groups), is_timed & (groups != MISSING)
        # With one group alone withheld, the others' curves and the totals would give it back.
        is_hidden = np.zeros(count, bool)
        for counted in (members, members & is_timed[:, None]):
            if is_small(
                (table := cohort.cross_table(count, groups, counted))[:-1], min_count
            ).any():
                is_hidden |= cohort.hidden_levels(table, min_count)[:-1]
        known = times[kept], rows.outcomes[kept] == self.event, groups[kept]
        return survival.survival_cells(*known, is_hidden, self.grid, min_count)


class Regression(Analysis):
    def __init__(self, task: RegressionSettings, schema: Schema, *, intercept: bool) -> None:
        super().__init__(task, schema)
        self.design = Design(task, schema, intercept=intercept)

    @property
    def size(self) -> int:
        return len(self.design.terms)

    def encode_features(self, records: Records) -> Matrix:
        return self.design.matrix(self._cells(records), len(records))

    def encode(self, records: Records) -> StudyRows:
        rows = super().encode(records)
        design, offset = self.design.matrix(rows.cells, len(records)), self._offset(records, rows)
        kept = np.flatnonzero(~np.isnan(design.sum(axis=1) + offset))
        kept = kept[offset[kept].argsort(kind="stable")]  # a Cox model needs its times in order
        return replace(
            rows,
            features=design.T.take(kept, axis=1).T,  # each term's values stay together
            labels=rows.labels[kept],
            offset=offset[kept],
            clusters=None if rows.clusters is None else rows.clusters[kept],
            complete=kept,
        )

    @abstractmethod
    def likelihood(self, coefficients: Vector, rows: StudyRows) -> Likelihood: ...

    @abstractmethod
    def response(self, rows: StudyRows) -> Vector:
        """Returns the complete cases' outcomes, as the model takes them."""

    @abstractmethod
    def _offset(self, records: Records, rows: StudyRows) -> Vector: ...


class Glm(Regression):
    """A gaussian outcome is standardised: it is `centre + scale · response`."""

    def __init__(self, task: GlmSettings, schema: Schema) -> None:
        super().__init__(task, schema, intercept=True)
        self.task, self._family = task, FAMILIES[task.family]
        self.event = event_class(task, schema) if task.family == "binomial" else None
        self.centre, self.scale = 0.0, 1.0
        if task.family == "gaussian" and schema.target:
            self.centre, self.scale = schema.target.mean, schema.target.deviation
        self._offsets = [find_numbers(schema, name).name for name in task.special_columns]

    def response(self, rows: Rows) -> Vector:
        if (target := self.schema.target) is None:
            return np.asarray(rows.labels == self.event, float)
        if self.task.family == "poisson":
            return np.asarray(rows.labels * target.deviation + target.mean).round(9).clip(0)
        return np.asarray(rows.labels, float)

    def likelihood(self, coefficients: Vector, rows: StudyRows) -> Likelihood:
        data = rows.features, self.response(rows), rows.offset, rows.clusters
        own_intercept = self.task.site_effects
        return glm_likelihood(self._family, *data, coefficients, own_intercept=own_intercept)

    def predict(self, model: Arrays, features: Features) -> Matrix | None:
        if self.task.unpredictive_setting:
            return None
        means = self._family.mean(features @ model["parameters"])[:, None]
        if (target := self.schema.target) is None:
            return np.hstack([1 - means, means] if self.event else [means, 1 - means])
        return (self.centre + self.scale * means - target.mean) / target.deviation

    def _offset(self, records: Records, rows: StudyRows) -> Vector:
        columns = [rows.cells[name] for name in self._offsets]
        if self.task.family == "poisson":
            _refuse(records, rows.outcomes < 0, "the count is negative")
        if self.task.exposure:
            _refuse(records, columns[-1] <= 0, f"{quote(self.task.exposure)} is not above 0")
            columns[-1] = np.log(columns[-1])
        return np.asarray(sum(columns, rows.offset) / self.scale)


class Cox(Regression):
    def __init__(self, task: CoxSettings, schema: Schema) -> None:
        super().__init__(task, schema, intercept=False)
        self.event, self._time = event_class(task, schema), find_numbers(schema, task.time).name

    def response(self, rows: Rows) -> Vector:
        return np.asarray(rows.labels == self.event, float)

    def likelihood(self, coefficients: Vector, rows: StudyRows) -> Likelihood:
        is_event = rows.labels == self.event
        return cox_likelihood(rows.features, rows.offset, is_event, rows.clusters, coefficients)

    def _offset(self, records: Records, rows: StudyRows) -> Vector:
        return rows.cells[self._time]


def analysis_of(task: StudySettings, schema: Schema) -> Analysis:
    kinds: dict[type, Any] = {GlmSettings: Glm, CoxSettings: Cox}
    return cast(Analysis, kinds.get(type(task), Analysis)(task, schema))


def _persons(records: Records) -> Indices | None:
    """Numbers each row's person. A row with no data.group is a person of its own."""
    if records.groups is None:
        return None
    codes = records.groups.codes
    return np.unique(np.where(codes == MISSING, -1 - np.arange(len(codes)), codes), False, True)[1]


def _refuse(records: Records, is_wrong: Any, fault: str) -> None:
    if is_wrong.any():
        raise InputError(
            f"{records.origin}, row {records.numbers[is_wrong.argmax()]}: {fault}. Mend it, or "
            "list that value in `missing_in`."
        )
