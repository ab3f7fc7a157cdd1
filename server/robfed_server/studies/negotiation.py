"""Agrees on a study's schema, from the sites' coarse profiles and from masked totals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.schema import NumberColumn, Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, in_order, listing, quote
from robfed_common.errors import InputError
from robfed_common.studies.census import RangeTest
from robfed_common.studies.cohort import CENSORED, OTHER_LEVELS
from robfed_common.studies.settings import RegressionSettings, StudySettings
from robfed_common.studies.survey import LABEL, CountColumns, Unnamed
from robfed_server.run.resources import Resources
from robfed_server.setup.alignment import agree
from robfed_server.setup.negotiation import Agreement, negotiate
from robfed_server.studies.columns import with_model_columns
from robfed_server.studies.common_levels import with_common_levels
from robfed_server.studies.events import settle_event
from robfed_server.studies.levels import find_levels
from robfed_server.studies.scales import common_values, pooled_scales
from robfed_server.studies.sites import Sites


def negotiate_study(run: Resources) -> Agreement:
    """Returns the briefing. Against liars, a model's schema comes from the profiles alone."""
    sites, task, tables = Sites(run), cast(StudySettings, run.plan.task), run.plan.data
    _check_external(run, sites)
    profiles = {name: sites.profiles[name] for name in sites.clients(sites.names)}
    if sites.max_byzantine and isinstance(task, RegressionSettings):
        found = with_common_levels(tables, profiles.values(), sites.max_byzantine)
    else:
        survey = _Survey(sites, task, tables, _first_schema(sites, profiles, tables))
        found = sites.persistently(survey.settings)
    classes, warnings = settle_event(task, str(tables.label), in_order(found.classes or ()))
    if tables.label_type == "class" and len(classes) < 2:
        where = f" at over {sites.max_byzantine} sites; see data.classes" * bool(
            sites.max_byzantine
        )
        raise InputError(
            f"The label {quote(str(tables.label))} has only {listing(classes) or 'rare values'} in "
            f"{sites.min_count} rows or more{where}. Check data.label and task.event."
        )
    agreement = negotiate(run, profiles, found.model_copy(update={"classes": classes or None}))
    schema = Schema.model_validate_json(agreement.briefing.schema)
    changes: dict[str, Any] = {
        "classes": classes if schema.classes else (),
        "columns": tuple(_with_common(each, each.name, profiles) for each in schema.columns),
        "target": schema.target and _with_common(schema.target, LABEL, profiles),
    }
    schema = schema.model_copy(update=changes)
    if isinstance(task, RegressionSettings):
        schema = sites.persistently(partial(with_model_columns, sites, task, schema))
    briefing = replace(agreement.briefing, schema=schema.model_dump_json())
    return Agreement(briefing, (*agreement.warnings, *warnings))


def _check_external(run: Resources, sites: Sites) -> None:
    if unknown := [
        name for name in run.plan.task.external_sites if name not in run.registry.records
    ]:
        raise InputError(f"task.validation_sites names {listing(unknown)}, which is no site here.")
    if len(sites.names) <= 2 * sites.max_byzantine and run.plan.task.external_sites:
        raise InputError(
            f"task.validation_sites leaves {len(sites.names)} sites to fit the model, and it "
            f"needs {2 * sites.max_byzantine + 1}."
        )


def _first_schema(sites: Sites, profiles: Mapping[str, Profile], tables: TableSettings) -> Schema:
    """Returns the columns and their kinds, with the levels that the profiles name."""
    named = {name for profile in profiles.values() for name in profile.classes}
    classes = tables.classes or (*named, OTHER_LEVELS, CENSORED)
    padded = {name: _padded(profile) for name, profile in profiles.items()}
    scales = {str(tables.label): (0, 1)} if tables.label_type == "number" else {}
    unfixed = tables.model_copy(update={"classes": classes, "scales": scales})
    aligned = agree(padded, unfixed, sites.max_byzantine)
    sites.keep([s for s in sites.names if aligned.mismatches.keys().isdisjoint(sites.clients([s]))])
    if not aligned.schema.columns:
        raise InputError("A study needs a table with named columns, not a matrix.")
    return aligned.schema.model_copy(update={"classes": tables.classes or in_order(named)})


def _padded(profile: Profile) -> Profile:
    """Adds a level to each column of words, since a schema with no level at all is refused."""
    columns = (replace(c, categories=(*c.categories, OTHER_LEVELS)) for c in profile.columns)
    return replace(profile, columns=tuple(columns))


def _reports(profiles: Mapping[str, Profile], name: str) -> list[ColumnProfile]:
    if name == LABEL:
        return [column for profile in profiles.values() for column in profile.target]
    columns = (column for profile in profiles.values() for column in profile.columns)
    return [column for column in columns if column_key(column.name) == column_key(name)]


def _with_common(column: Any, name: str, profiles: Mapping[str, Profile]) -> Any:
    if not isinstance(column, NumberColumn):
        return column
    return column.model_copy(update={"common": common_values(_reports(profiles, name))})


@dataclass(frozen=True)
class _Survey:
    """Finds the pooled rows' levels and scales, where the settings do not fix them."""

    sites: Sites
    task: StudySettings
    tables: TableSettings
    schema: Schema

    def settings(self) -> TableSettings:
        """Returns settings that fix every class, category and scale."""
        sites, tables = self.sites, self.tables
        unnamed, measured = tuple(self._unnamed()), tuple(self._measured())
        usual = tuple(common_values(_reports(sites.profiles, name))[0] for name in measured)
        tests = [RangeTest((2 * at + 1,), 0, 1) for at in range(len(unnamed))]
        for at in range(len(unnamed), len(unnamed) + len(measured)):
            tests.append(RangeTest((2 * at, 2 * at + 1), 1, sites.min_count))
        verdicts = sites.holds(CountColumns(tuple(tests), unnamed, measured, usual))
        levels = {
            each.column: each.known if is_whole else self._levels(each)
            for each, is_whole in zip(unnamed, verdicts, strict=False)
        }
        # The moments of a column that few hold, or that is nearly constant, would show those few.
        exposed = zip(measured, usual, verdicts[len(unnamed) :], strict=True)
        scales = {name: (value, 1.0) for name, value, is_exposed in exposed if is_exposed}
        scales |= pooled_scales(sites, [name for name in measured if name not in scales])
        changes = {
            "classes": levels.pop(LABEL, tables.classes),
            "categories": tables.categories | levels,
            "scales": tables.scales | {n or str(tables.label): s for n, s in scales.items()},
        }
        return tables.model_copy(update=changes)

    def _unnamed(self) -> Iterator[Unnamed]:
        if not (self.schema.target or self.tables.classes):
            yield Unnamed(LABEL, self.schema.classes, 1)
        fixed = set(map(column_key, self.tables.categories))
        for column in self.schema.columns:
            if column.kind == "category" and column_key(column.name) not in fixed:
                known = tuple(level for level in column.categories if level != OTHER_LEVELS)
                yield Unnamed(column.name, known, 1)

    def _measured(self) -> Iterator[str]:
        fixed = set(map(column_key, self.tables.scales))
        names = [column.name for column in self.schema.columns if column.kind == "number"]
        for name in (*[LABEL] * bool(self.schema.target), *names):
            if column_key(name or str(self.tables.label)) not in fixed:
                yield name

    def _levels(self, unnamed: Unnamed) -> tuple[str, ...]:
        """Returns a column's levels. One that is rare overall stops all but a cohort table."""
        sites, title = self.sites, unnamed.column or str(self.tables.label)
        levels = find_levels(sites, unnamed.column, title, unnamed.known)
        if not levels.rare:
            return levels.common
        is_grouping = column_key(title) == column_key(getattr(self.task, "by", None) or "")
        if unnamed.column and not (is_grouping or isinstance(self.task, RegressionSettings)):
            return (*levels.common, OTHER_LEVELS)
        names = [f"{title}={level}" for level in levels.rare_names(sites)]
        raise InputError(
            f"Too rare: fewer than {sites.min_count} persons at all sites together have "
            f"{listing(names) or f'some levels of {quote(title)}'}, so the study would give their "
            f"rows away. Merge levels with data.{'recode' if unnamed.column else 'labels'}, or "
            "list them in data.missing_in. In a plan, use data.derive or data.where."
        )
