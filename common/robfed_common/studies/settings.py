"""`[task]` for a statistical study: `glm`, `cox` and `describe`."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from robfed_common.data.schema import Schema
from robfed_common.data.settings import LabelType, Name, TableSettings, Value
from robfed_common.data.spelling import column_key
from robfed_common.errors import InputError
from robfed_common.protocol.allowance import Requests
from robfed_common.protocol.pooled import DealSecret, Query
from robfed_common.settings.base import NonNegative
from robfed_common.settings.features import Asset
from robfed_common.studies.operations import LikelihoodSums, LocalStudy
from robfed_common.tasks.base import Task
from robfed_common.tasks.predictor import Predictor

MAX_TIMES = 2000
MAX_ITERATIONS = 100
MAX_QUERIES = 500


class StudySettings(Task):
    """The settings that all studies share.

    `covariates` are names and `a:b` pairs. They are looked up, and never evaluated.
    """

    local = LocalStudy
    needs_every_site = pools_sums = True
    holds_rows_out = False

    dtype: Literal["float64"] = "float64"
    covariates: tuple[Name, ...] | None = None
    event: Value | None = None

    @property
    def special_columns(self) -> tuple[str, ...]:
        """Returns the columns that are not covariates unless they are listed as such."""
        return ()

    @property
    def factors(self) -> tuple[str, ...]:
        """The columns that hold categories even where they look like numbers."""
        return ()

    @property
    def unpredictive_setting(self) -> str | None:
        return f'task.kind = "{self.kind}"'

    def lacks(self) -> set[Asset]:
        return super().lacks() | {Asset.DEFENSE}

    def requests(self, rounds: int) -> Requests:
        return {LikelihoodSums: min(rounds, MAX_ITERATIONS) + 1, Query: MAX_QUERIES, DealSecret: 20}

    def data_settings(self, given: TableSettings) -> dict[str, Any]:
        """Returns the keys that make a site read only the columns that the study names."""
        if given.label is None:
            raise InputError("A study needs its outcome, or its event, named in data.label.")
        named = (name.strip() for each in self.covariates or () for name in each.split(":"))
        used = dict.fromkeys((*named, *self.special_columns, *self.factors))
        categorical = tuple(dict.fromkeys((*given.categorical, *self.factors)))
        settings: dict[str, Any] = {"categorical": categorical}
        if self.covariates is not None:
            settings["use"] = tuple(used)
        return settings

    def predictor(self, schema: Schema, seed: int) -> Predictor:
        from robfed_common.studies.regression import analysis_of

        return analysis_of(self, schema)


class RegressionSettings(StudySettings):
    """The settings that `glm` and `cox` share.

    If `errors` is not set, sandwich errors are used where there is a data.group.
    """

    reference: dict[Name, Value] = Field(default_factory=dict)
    errors: Literal["model", "sandwich"] | None = None

    @property
    def factors(self) -> tuple[str, ...]:
        return (*super().factors, *self.reference)

    @model_validator(mode="after")
    def _check_covariates(self) -> Self:
        terms = [frozenset(map(column_key, each.split(":"))) for each in self.covariates or ()]
        if len(set(terms)) < len(terms):
            raise ValueError("`covariates` names a term twice")
        for name in self.reference if self.covariates is not None else ():
            if {column_key(name)} not in terms:
                raise ValueError(f"`reference` names {name!r}, which is not in `covariates`")
        for text, term in zip(self.covariates or (), terms, strict=True):
            if len(term) <= text.count(":"):
                raise ValueError(f"{text!r} names a column twice")
            # Otherwise the estimates would depend on the reference levels.
            if len(term) > 1 and any(term - {name} not in terms for name in term):
                raise ValueError(f"{text!r} needs each of its parts in `covariates` too")
        return self


class GlmSettings(RegressionSettings):
    """The settings of a generalised linear model.

    `offset` is added to the linear predictor, and so is the logarithm of `exposure`.
    """

    kind: Literal["glm"] = "glm"
    family: Literal["binomial", "gaussian", "poisson"] = "binomial"
    offset: Name | None = None
    exposure: Name | None = None
    site_effects: bool = False

    @property
    def label_type(self) -> LabelType:
        return "class" if self.family == "binomial" else "number"

    @property
    def special_columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.offset, self.exposure)))

    @property
    def unpredictive_setting(self) -> str | None:
        key = next((k for k in ("site_effects", "offset", "exposure") if getattr(self, k)), None)
        return key and f"task.{key}"

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        if self.exposure and self.family != "poisson":
            raise ValueError('`exposure` goes with family = "poisson"')
        if self.event and self.family != "binomial":
            raise ValueError('`event` goes with family = "binomial"')
        return self


class SurvivalSettings(StudySettings):
    """The settings of Kaplan–Meier curves, which are drawn for each value of `by`, at `times`."""

    time: Name | None = None
    by: Name | None = None
    times: Annotated[tuple[NonNegative, ...], Field(max_length=MAX_TIMES)] = ()

    @property
    def special_columns(self) -> tuple[str, ...]:
        return (self.time,) if self.time else ()

    @property
    def factors(self) -> tuple[str, ...]:
        return (*super().factors, self.by) if self.by else super().factors

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if (self.by or self.times or self.event) and not self.time:
            raise ValueError("`by`, `times` and `event` are for survival curves, which need `time`")
        if any(earlier >= later for earlier, later in pairwise(self.times)):
            raise ValueError("`times` must rise")
        return self


class CoxSettings(RegressionSettings, SurvivalSettings):
    """The settings of a Cox proportional hazards model."""

    kind: Literal["cox"] = "cox"
    time: Name


class DescribeSettings(SurvivalSettings):
    """The settings of a study that describes the cohort, and fits no model."""

    kind: Literal["describe"] = "describe"

    @property
    def label_type(self) -> LabelType | None:
        return "class" if self.time else None
