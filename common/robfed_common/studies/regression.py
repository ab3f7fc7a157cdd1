"""The regressions that a study can fit: how each reads the rows, and sums them."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Features, Indices, Matrix, Vector
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.data.spelling import quote
from robfed_common.studies.analysis import Analysis, Curves, StudyRows, refuse_rows
from robfed_common.studies.cases import Cases
from robfed_common.studies.cox import cox_likelihood
from robfed_common.studies.design import Design, covariates, event_class, find_numbers
from robfed_common.studies.glm import FAMILIES, glm_likelihood
from robfed_common.studies.likelihood import Likelihood
from robfed_common.studies.settings import (
    CoxSettings,
    GlmSettings,
    RegressionSettings,
    StudySettings,
)


class Regression(Analysis):
    def __init__(self, task: RegressionSettings, schema: Schema, *, intercept: bool) -> None:
        super().__init__(task, schema)
        self.design = Design(task, schema, intercept=intercept)
        categorical = [column.name for column in schema.columns if column.kind == "category"]
        is_logistic = intercept and not schema.target
        listed = covariates(task, schema)
        self.cases = Cases(listed, categorical, schema.target, self.size, is_logistic)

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
            complete=kept,
        )

    def case_counts(self, rows: StudyRows) -> Indices:
        return self.cases.counts(rows, self.is_event(rows))

    def is_event(self, rows: StudyRows) -> Any:
        return self.response(rows) > 0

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

    def response(self, rows: StudyRows) -> Vector:
        if self.event is not None:
            return np.asarray(rows.labels == self.event, float)
        is_count = self.task.family == "poisson"
        return np.asarray(rows.outcomes[rows.complete] if is_count else rows.labels, float)

    def is_event(self, rows: StudyRows) -> Any:
        return super().is_event(rows) | (self.task.family == "gaussian")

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
            refuse_rows(records, rows.outcomes < 0, "the count is negative")
        if self.task.exposure:
            refuse_rows(records, columns[-1] <= 0, f"{quote(self.task.exposure)} is not above 0")
            columns[-1] = np.log(columns[-1])
        return np.asarray(sum(columns, rows.offset) / self.scale)


class Cox(Regression):
    """A Cox model, in which each site is a stratum."""

    def __init__(self, task: CoxSettings, schema: Schema) -> None:
        super().__init__(task, schema, intercept=False)

    def response(self, rows: Rows) -> Vector:
        return np.asarray(rows.labels == self.event, float)

    def likelihood(self, coefficients: Vector, rows: StudyRows) -> Likelihood:
        is_event = rows.labels == self.event
        return cox_likelihood(rows.features, rows.offset, is_event, rows.clusters, coefficients)

    def _offset(self, records: Records, rows: StudyRows) -> Vector:
        return cast(Curves, self.curves).times_of(rows.cells)


def analysis_of(task: StudySettings, schema: Schema) -> Analysis:
    kinds: dict[type, Any] = {GlmSettings: Glm, CoxSettings: Cox}
    return cast(Analysis, kinds.get(type(task), Analysis)(task, schema))
