"""`[task]` for a statistical study: `glm`, `cox` and `describe`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from robfed_common.data.schema import Knots, Schema
from robfed_common.data.settings import LabelType, Name, TableSettings, Value
from robfed_common.data.spelling import column_key
from robfed_common.errors import InputError
from robfed_common.protocol.allowance import Requests, total
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.pooled import DealSecret, Query
from robfed_common.settings.base import ClientName, NonNegative, Positive
from robfed_common.settings.features import Asset, Feature
from robfed_common.site_scores.operations import Assess
from robfed_common.studies.fit_operations import LikelihoodSums
from robfed_common.studies.local import LocalStudy
from robfed_common.studies.quantiles import KNOTS
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.predictor import Predictor

MAX_TIMES = 2000
MAX_ITERATIONS = 100
MAX_QUERIES, CHECKS_PER_FIT = 500, 10
MAX_SUBGROUPS, MAX_IMPUTATIONS = 20, 200

KnotCount = Annotated[int, Field(ge=min(KNOTS), le=max(KNOTS))]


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
    exposure_of_interest: Name | None = None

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
        return {Query: MAX_QUERIES, DealSecret: 20}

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

    @model_validator(mode="after")
    def _check_exposure(self) -> Self:
        if self.exposure_of_interest:
            self._require_covariate("exposure_of_interest", self.exposure_of_interest)
        return self

    def _require_covariate(self, key: str, name: str) -> None:
        is_listed = column_key(name) in map(column_key, self.covariates or ())
        is_special = column_key(name) in map(column_key, self.special_columns)
        if is_special if self.covariates is None else not is_listed:
            raise ValueError(f"`{key}` names {name!r}, which is not in `covariates`")


class RegressionSettings(StudySettings):
    """The settings that `glm` and `cox` share.

    If `errors` is not set, sandwich errors are used where there is a data.group.
    """

    reference: dict[Name, Value] = Field(default_factory=dict)
    errors: Literal["model", "sandwich"] | None = None
    splines: dict[Name, KnotCount | Knots] = Field(default_factory=dict)
    subgroups: Annotated[tuple[Name, ...], Field(max_length=MAX_SUBGROUPS)] = ()
    penalty: Literal["firth"] | None = None
    imputations: Annotated[int, Field(ge=2, le=MAX_IMPUTATIONS)] | None = None
    validation_sites: tuple[ClientName, ...] = ()

    @property
    def factors(self) -> tuple[str, ...]:
        return (*super().factors, *self.reference, *self.subgroups)

    @property
    def external_sites(self) -> tuple[str, ...]:
        return self.validation_sites

    @property
    def unpredictive_setting(self) -> str | None:
        return None

    @property
    def interacting(self) -> set[str]:
        """The keys of the columns that are in an interaction, of this model or a subgroup's."""
        names = [name for each in self.covariates or () if ":" in each for name in each.split(":")]
        names += [*self.subgroups, self.exposure_of_interest or ""] if self.subgroups else []
        return set(map(column_key, names))

    def features(self) -> Iterator[Feature]:
        yield from super().features()
        for key in ("penalty", "imputations"):
            if getattr(self, key):
                yield Feature(f"task.{key}", [Asset.HONEST_SITES])
        if self.validation_sites:
            yield Feature("task.validation_sites", [Asset.PREDICTIONS, Asset.SINGLE_REPLIES])

    def requests(self, rounds: int) -> Requests:
        models = 1 + bool(self.exposure_of_interest) + len(self.subgroups)
        fits = models * (self.imputations or 1)
        # A penalised fit takes all of its steps in one round.
        steps = 2 + (MAX_ITERATIONS if self.penalty else min(rounds, MAX_ITERATIONS))
        queries = CHECKS_PER_FIT * fits + fits * steps * bool(self.penalty)
        own: Requests = {LikelihoodSums: fits * steps, Query: queries, DealSecret: 5 * models}
        return total(super().requests(rounds), own, {Assess: bool(self.validation_sites)})

    def inputs(self, schema: Schema) -> Schema:
        from robfed_common.studies.design import covariates

        names = {column.name for each in covariates(self, schema) for column in each}
        columns = tuple(column for column in schema.columns if column.name in names)
        return schema.model_copy(update={"columns": columns or schema.columns})

    def data_settings(self, given: TableSettings) -> dict[str, Any]:
        for key in ("imputations", "penalty"):
            if given.group and getattr(self, key):
                raise InputError(f"task.{key} takes each row for a person. Leave out data.group.")
        return super().data_settings(given)

    @model_validator(mode="after")
    def _check_subgroups(self) -> Self:
        if not self.subgroups:
            return self
        if not (exposure := column_key(self.exposure_of_interest or "")):
            raise ValueError("`subgroups` needs `exposure_of_interest`, whose effect they compare")
        if len({exposure, *map(column_key, self.subgroups)}) <= len(self.subgroups):
            raise ValueError("`subgroups` names a column twice, or `exposure_of_interest`")
        return self

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        """Refuses an exposure of interest that has no single effect."""
        parts = (each.split(":") for each in self.covariates or () if ":" in each)
        curved = map(column_key, [*self.splines, *(name for each in parts for name in each)])
        if self.exposure_of_interest and column_key(self.exposure_of_interest) in curved:
            raise ValueError("`exposure_of_interest` can have no spline and no interaction")
        if self.penalty and self.errors == "sandwich":
            raise ValueError("under Firth's penalty, sandwich errors can be far too small")
        return self

    @model_validator(mode="after")
    def _check_covariates(self) -> Self:
        terms = [frozenset(map(column_key, each.split(":"))) for each in self.covariates or ()]
        if len(set(terms)) < len(terms):
            raise ValueError("`covariates` names a term twice")
        for name in self.reference if self.covariates is not None else ():
            self._require_covariate("reference", name)
        for name in self.splines:
            self._require_covariate("splines", name)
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
        if self.penalty and (self.family == "gaussian" or self.site_effects):
            raise ValueError('`penalty` goes with neither family = "gaussian" nor `site_effects`')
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
    """The settings of a Cox proportional hazards model, which predicts the risk by `horizon`."""

    kind: Literal["cox"] = "cox"
    time: Name
    horizon: Positive | None = None

    def lacks(self) -> set[Asset]:
        return super().lacks() | {Asset.NO_CENSORING}

    def context(self, briefing: Briefing, seed: int) -> RunContext:
        context = super().context(briefing, seed)
        return replace(context, dimensions=replace(context.dimensions, constants=1))


class DescribeSettings(SurvivalSettings):
    """The settings of a study that describes the cohort, and fits no model."""

    kind: Literal["describe"] = "describe"

    @property
    def label_type(self) -> LabelType | None:
        return "class" if self.time else None
