"""The regressions that a study can fit: how each reads the rows, and sums them."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from itertools import combinations
from typing import Any, Self, cast

import numpy as np

from robfed_common.arrays import Arrays, Features, Indices, Matrix, Vector
from robfed_common.data.records import Records
from robfed_common.data.schema import CategoryColumn, Schema, SchemaColumn
from robfed_common.data.spelling import quote
from robfed_common.studies.analysis import Analysis, Curves, StudyRows, refuse_rows
from robfed_common.studies.cases import Cases
from robfed_common.studies.cox import cox_likelihood, tiers
from robfed_common.studies.design import Cells, Design, covariates, event_class, find, find_numbers
from robfed_common.studies.glm import FAMILIES, glm_likelihood
from robfed_common.studies.imputation import impute, is_missing
from robfed_common.studies.likelihood import Likelihood
from robfed_common.studies.risk_scores import RiskAssessor
from robfed_common.studies.settings import (
    CoxSettings,
    GlmSettings,
    RegressionSettings,
    StudySettings,
)

# A site imputes only if it has so many more complete cases than the model has terms.
SPARE_CASES = 5


class Regression(Analysis):
    """A model of the outcome. One that is gaussian fits `(outcome − centre) / scale`.

    A variant may have a `subgroup`, which interacts with the exposure. `absorbed` are those of its
    terms that the covariates already hold, or the sites' own intercepts or strata.
    """

    centre, scale = 0.0, 1.0
    has_site_effects = is_gaussian = False
    subgroup: CategoryColumn | None = None
    absorbed: tuple[int, ...] = ()

    def __init__(self, task: RegressionSettings, schema: Schema, *, intercept: bool) -> None:
        super().__init__(task, schema)
        self.task, self._intercept = task, intercept
        listed = covariates(task, schema)
        names = {column.name for each in listed for column in each}
        apart = [find(schema, name).name for name in task.subgroups]
        apart = [name for name in apart if name not in names]
        self._set_covariates(listed, [*combinations(apart, 1), *combinations(apart, 2)])

    def _set_covariates(
        self, listed: Sequence[Sequence[SchemaColumn]], gaps: Sequence[Sequence[str]] = ()
    ) -> None:
        schema = self.schema
        self.design = Design(self.task, schema, listed, intercept=self._intercept)
        categorical = [column.name for column in schema.columns if column.kind == "category"]
        is_logistic = self._intercept and not schema.target
        imputed = [name for name in schema.imputed if name in self.design.columns]
        self.cases = Cases(
            listed, categorical, schema.target, self.size, is_logistic, imputed, gaps
        )

    @cached_property
    def variants(self) -> list[Self]:
        """This model; the exposure of interest alone; and its interaction with each subgroup."""
        if (exposure := self.exposure) is None:
            return [self]
        unadjusted = copy(self)
        unadjusted._set_covariates([[exposure]])
        return [self, unadjusted, *(self._with_subgroup(exposure, n) for n in self.task.subgroups)]

    def _with_subgroup(self, exposure: SchemaColumn, name: str) -> Self:
        variant, listed = copy(self), list(self.cases.covariates)
        variant.subgroup = column = cast(CategoryColumn, find(self.schema, name))
        if [column] not in listed:
            listed.append([column])
        variant._set_covariates([*listed, [exposure, column]])
        return variant

    def places(self, *columns: SchemaColumn) -> list[int]:
        """Returns the places of the terms of the covariate that has these columns."""
        covariate = self.cases.covariates.index(list(columns))
        return [at for at, term in enumerate(self.design.terms) if term.covariate == covariate]

    @property
    def setting(self) -> str:
        """The setting that a refusal of this model tells the user to change."""
        return "task.subgroups" if self.subgroup else "task.covariates"

    @property
    def size(self) -> int:
        return len(self.design.terms)

    @property
    def free(self) -> Vector:
        """Returns 1 for each term that the sites share, and 0 for one that is each site's own."""
        free = np.ones(self.size)
        free[[*range(self.has_site_effects), *self.absorbed]] = 0
        return free

    @property
    def to_units(self) -> Matrix:
        """Returns the matrix that maps changes in scaled coefficients to the files' units."""
        return self.scale * self.design.to_units

    def in_units(self, coefficients: Vector) -> Vector:
        """Converts scaled coefficients to the files' units."""
        units = self.to_units @ coefficients
        units[0] += self.centre
        return units

    def encode_features(self, records: Records) -> Matrix:
        cells = self._cells(records, self.task.inputs(self.schema))
        return self.design.matrix(cells, len(records))

    def gaps(self, records: Records) -> Arrays:
        cells = self._cells(records, self.task.inputs(self.schema))
        return {
            name: each for name in self.design.columns if (each := is_missing(cells[name])).any()
        }

    def encode(self, records: Records) -> StudyRows:
        rows = super().encode(records)
        whole = replace(rows, offset=self._offset(records, rows))
        return self.select(whole, whole.cells)

    @property
    def imputations(self) -> int:
        """The number of fits that are pooled."""
        return self.task.imputations if self.task.imputations and self.schema.imputed else 1

    def select(self, whole: StudyRows, cells: Cells, among: Indices | None = None) -> StudyRows:
        """Returns the rows that are complete with these `cells`, of all or `among` some."""
        design, offset = self.design.matrix(cells, len(whole)), whole.offset
        kept = np.flatnonzero(~np.isnan(design.sum(axis=1) + offset))
        kept = kept if among is None else np.intersect1d(kept, among, assume_unique=True)
        kept = kept[offset[kept].argsort(kind="stable")]  # a Cox model needs its times in order
        for column in design.T:  # in place, since the design is most of a site's memory
            column[: len(kept)] = column[kept]
        return replace(
            whole,
            features=design[: len(kept)],
            labels=whole.labels[kept],
            offset=offset[kept],
            complete=kept,
            whole=whole,
        )

    def imputed(self, rows: StudyRows, seed: Sequence[int]) -> Cells:
        """Returns the cells of all rows, with the gaps in the schema's `imputed` columns drawn."""
        whole, names = cast(StudyRows, rows.whole), self.schema.imputed
        if not names or len(rows) < self.size + SPARE_CASES:
            return whole.cells
        blank = {name: np.zeros_like(whole.cells[name]) for name in names}
        usable = self.select(whole, {**whole.cells, **blank})
        kept = usable.complete
        others = {name: cells[kept] for name, cells in {**whole.cells, **blank}.items()}
        # The other fits' interactions are among the predictors, or imputing would flatten them.
        terms = {term.name: term for each in self.variants for term in each.design.terms}.values()
        values = [np.nan_to_num(term.values(others)) for term in terms if term.factors]
        known = np.column_stack([*values, *self._outcome_predictors(usable)])
        # The rows are in the seed, so that the coordinator cannot work out the draws.
        secret = int.from_bytes(sha256(rows.features.tobytes()).digest())
        columns = {name: whole.cells[name][kept] for name in names}
        cells = {name: whole.cells[name].copy() for name in names}
        for name, drawn in impute(columns, known, np.random.default_rng([secret, *seed])).items():
            cells[name][kept] = drawn
        return {**whole.cells, **cells}

    def case_counts(self, rows: StudyRows) -> Indices:
        return self.cases.counts(rows, self.is_event(rows))

    def is_event(self, rows: StudyRows) -> Any:
        return self.response(rows) > 0

    @abstractmethod
    def likelihood(
        self, coefficients: Vector, rows: StudyRows, *, with_meat: bool = True
    ) -> Likelihood: ...

    @abstractmethod
    def information_slope(self, coefficients: Vector, weights: Matrix, rows: StudyRows) -> Vector:
        """Returns the gradient of the trace of `weights` times the information."""

    @abstractmethod
    def response(self, rows: StudyRows) -> Vector:
        """Returns the complete cases' outcomes, as the model takes them."""

    @abstractmethod
    def _offset(self, records: Records, rows: StudyRows) -> Vector: ...

    @abstractmethod
    def _outcome_predictors(self, rows: StudyRows) -> list[Vector]:
        """Returns the outcome, in the forms in which it helps to impute a covariate."""


class Glm(Regression):
    """A generalised linear model."""

    task: GlmSettings

    def __init__(self, task: GlmSettings, schema: Schema) -> None:
        super().__init__(task, schema, intercept=True)
        self._family = FAMILIES[task.family]
        self.has_site_effects, self.is_gaussian = task.site_effects, task.family == "gaussian"
        self.event = event_class(task, schema) if task.family == "binomial" else None
        if self.is_gaussian and schema.target:
            self.centre, self.scale = schema.target.mean, schema.target.deviation
        self._offsets = [find_numbers(schema, name).name for name in task.special_columns]

    def response(self, rows: StudyRows) -> Vector:
        if self.event is not None:
            return np.asarray(rows.labels == self.event, float)
        is_count = self.task.family == "poisson"
        return np.asarray(rows.outcomes[rows.complete] if is_count else rows.labels, float)

    def is_event(self, rows: StudyRows) -> Any:
        return super().is_event(rows) | self.is_gaussian

    def likelihood(
        self, coefficients: Vector, rows: StudyRows, *, with_meat: bool = True
    ) -> Likelihood:
        data = rows.features, self.response(rows), rows.offset, rows.clusters
        own_intercept = self.has_site_effects
        return glm_likelihood(
            self._family, *data, coefficients, own_intercept=own_intercept, with_meat=with_meat
        )

    def information_slope(self, coefficients: Vector, weights: Matrix, rows: StudyRows) -> Vector:
        design = rows.features
        predictor = design @ coefficients + rows.offset
        slopes = self._family.variance(predictor)  # which is its own slope for a count
        if self.task.family == "binomial":
            slopes = slopes * (1 - 2 * self._family.mean(predictor))
        return np.asarray((slopes * np.vecdot(design @ weights, design)) @ design)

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
            refuse_rows(records, rows.outcomes < 0, "the count is negative")
        if self.task.exposure:
            refuse_rows(records, columns[-1] <= 0, f"{quote(self.task.exposure)} is not above 0")
            columns[-1] = np.log(columns[-1])
        return np.asarray(sum(columns, rows.offset) / self.scale)

    def _outcome_predictors(self, rows: StudyRows) -> list[Vector]:
        response = self.response(rows)
        return [response, rows.offset, *([np.log1p(response)] * (self.task.family == "poisson"))]


class Cox(Regression):
    """A Cox model, in which each site is a stratum. It predicts the risk by `horizon`.

    A model's `baseline` is the cumulative hazard by then of a row with the design's `centres`.
    """

    task: CoxSettings
    no_prediction = "This Cox model has no baseline hazard. Run it again, with a task.horizon."

    def __init__(self, task: CoxSettings, schema: Schema) -> None:
        super().__init__(task, schema, intercept=False)
        # By default it is the mean time, cut to its first digit, which some rows must reach.
        digits, power = f"{abs(cast(Curves, self.curves).time.mean):e}".split("e")
        self.horizon = task.horizon or float(f"{digits[0]}e{power}")

    def response(self, rows: StudyRows) -> Vector:
        return np.asarray(rows.labels == self.event, float)

    def likelihood(
        self, coefficients: Vector, rows: StudyRows, *, with_meat: bool = True
    ) -> Likelihood:
        data = rows.features, rows.offset, rows.labels == self.event, rows.clusters
        return cox_likelihood(*data, coefficients, with_meat=with_meat)

    def information_slope(self, coefficients: Vector, weights: Matrix, rows: StudyRows) -> Vector:
        found = tiers(rows.features, rows.offset, rows.labels == self.event, coefficients)
        return sum((tier.information_slope(weights) for tier in found), np.zeros(self.size))

    def residual_sums(self, coefficients: Vector, rows: StudyRows) -> Matrix:
        """Returns the sum of Schoenfeld's residuals, and their sum when each is times its time."""
        found = tiers(rows.features, rows.offset, rows.labels == self.event, coefficients)
        return sum((tier.residual_sums() for tier in found), np.zeros((2, self.size)))

    def log_risks(self, coefficients: Vector, features: Features) -> Vector:
        return np.asarray((features - self.design.centre_row) @ coefficients)

    def predict(self, model: Arrays, features: Features) -> Matrix | None:
        if not model.get("baseline", 0):
            return None
        hazards = model["baseline"] * np.exp(self.log_risks(model["parameters"], features))
        chances = [np.exp(-hazards), -np.expm1(-hazards)]
        return np.column_stack(chances if self.event else chances[::-1])

    def misfit(self, model: Arrays) -> str | None:
        baseline = model.get("baseline", np.zeros(1))
        is_hazard = baseline.shape == (1,) and baseline.dtype.kind == "f" and baseline[0] >= 0
        return super().misfit(model) if is_hazard else "has an impossible baseline hazard"

    def assessor(self, min_count: int) -> RiskAssessor:
        return RiskAssessor(min_count, self.horizon, event=self.event)

    def _offset(self, records: Records, rows: StudyRows) -> Vector:
        return cast(Curves, self.curves).times_of(rows.cells)

    def _outcome_predictors(self, rows: StudyRows) -> list[Vector]:
        """Returns the event and Nelson and Aalen's hazard, as in White and Royston (2009)."""
        times, events = rows.offset, self.response(rows)
        hazards = np.cumsum(events / (len(times) - times.searchsorted(times)))
        return [events, hazards[times.searchsorted(times, "right") - 1]]


def analysis_of(task: StudySettings, schema: Schema) -> Analysis:
    kinds: dict[type, Any] = {GlmSettings: Glm, CoxSettings: Cox}
    return cast(Analysis, kinds.get(type(task), Analysis)(task, schema))
