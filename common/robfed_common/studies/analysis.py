"""What a study makes of a site's records, and what it computes from them."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Features, Indices, Matrix, Vector
from robfed_common.data.persons import count_holders, count_persons, persons_of
from robfed_common.data.records import MISSING, Categorical, Column, Records, is_present
from robfed_common.data.rows import Rows
from robfed_common.data.schema import CategoryColumn, Schema, SchemaColumn
from robfed_common.data.spelling import column_key
from robfed_common.errors import InputError
from robfed_common.studies.cohort import NO_ARM, OTHER_LEVELS, CohortLayout, Members
from robfed_common.studies.design import Cells, covariates, event_class, find, find_numbers
from robfed_common.studies.imputation import is_missing
from robfed_common.studies.settings import (
    StudySettings,
    SurvivalSettings,
)
from robfed_common.studies.survival import FollowUp, default_times, without_round_off
from robfed_common.tasks.predictor import Predictor, vector_misfit

MAX_GROUPS = 20  # of outcomes in the cohort table, and of survival curves
MAX_LEVELS = 5000


@dataclass(frozen=True, kw_only=True)
class StudyRows(Rows):
    """The fields of `Rows` hold the complete cases, which are at the places `complete`.

    `cells`, `outcomes` and `persons` hold all the rows, and `clusters` the complete cases' persons.
    `offset` is a Cox model's times. `unagreed` counts each column's levels that the schema lacks.
    `left_out` counts the file's other rows: with no label, not selected, and held out. In a
    regression, `whole` has all the rows as if each were complete.
    """

    cells: Cells
    outcomes: Any
    persons: Indices | None
    left_out: tuple[int, int, int]
    unagreed: dict[str, int]
    follow_up: FollowUp | None
    complete: Indices
    offset: Vector
    whole: "StudyRows | None" = None

    @property
    def clusters(self) -> Indices | None:
        return None if self.persons is None else self.persons[self.complete]

    @property
    def persons_count(self) -> int:
        """The number of persons among the complete cases."""
        return len(self) if self.clusters is None else len(np.unique(self.clusters))


class Analysis(Predictor):
    """Every study has a cohort table and, if it names a time, survival curves."""

    def __init__(self, task: StudySettings, schema: Schema) -> None:
        super().__init__(schema)
        columns = [column for each in covariates(task, schema) for column in each]
        columns += [find(schema, name) for name in getattr(task, "subgroups", ())]
        if isinstance(task, SurvivalSettings) and task.time:
            columns.append(find(schema, task.time))
        listed = {column.name: column for column in columns}
        label = schema.target or CategoryColumn(name="label", categories=schema.classes)
        self.exposure = find(schema, name) if (name := task.exposure_of_interest) else None
        arms = _arms(self.exposure)
        self.cohort = CohortLayout([label, *listed.values()], len(schema.classes), arms)
        self.curves = (
            Curves(task, schema) if isinstance(task, SurvivalSettings) and task.time else None
        )
        self.event = self.curves.event if self.curves else None
        levels = sum(map(len, self.cohort.blocks))
        if len(schema.classes) > MAX_GROUPS or levels > MAX_LEVELS:
            raise InputError(
                f"The cohort table would have {len(schema.classes):,} outcomes and {levels:,} "
                f"rows; the limits are {MAX_GROUPS} and {MAX_LEVELS:,}. See data.label, "
                "data.label_type and task.covariates."
            )
        # Past the table's own cells come the rows that the model drops, and those `left_out`.
        # Then come the dropped rows that have each variable, by column, and each curve's rows.
        start, held = self.cohort.size + 4, len(self.cohort.blocks) * self.cohort.width
        self.flow_cells, self.residue_cells = range(start - 4, start), range(start, start + held)
        groups = len(self.curves.groups) if self.curves else 0
        self.curve_cells = range(start + held, start + held + groups)
        self.imputed_cell = self.curve_cells.stop  # the rows of the model that are not complete

    @property
    def size(self) -> int:
        return 0

    def predict(self, model: Arrays, features: Features) -> Matrix | None:
        return None

    def misfit(self, model: Arrays) -> str | None:
        return vector_misfit(model, "parameters", self.size)

    def encode(self, records: Records) -> StudyRows:
        cells, labels = self._cells(records, self.schema), self.schema.outcome.encode(records)
        outcomes, persons = records.labels if self.schema.target else labels, persons_of(records)
        follow_up = None
        if self.curves:
            refuse_rows(records, self.curves.times_of(cells) < 0, "the time is negative")
            follow_up = self.curves.follow_up(cells, labels, persons)
        table = {column_key(name): each for name, each in dict(records.features).items()}
        unagreed = {
            c.name: int((is_present(table[column_key(c.name)]) & (cells[c.name] < 0)).sum())
            for c in self.schema.columns
            if c.kind == "category"
        }
        return StudyRows(
            Analysis.encode_features(self, records),
            labels,
            cells=cells,
            outcomes=outcomes,
            persons=persons,
            left_out=(records.unlabelled, records.filtered, 0),
            unagreed=unagreed,
            follow_up=follow_up,
            complete=np.arange(len(records)),
            offset=np.zeros(len(records)),
        )

    def encode_features(self, records: Records) -> Matrix:
        return np.zeros((len(records), 0))

    def cohort_counts(self, rows: StudyRows, *, complete: bool) -> Indices:
        """Returns the number of persons in each cell, of the table and past it."""
        is_dropped = np.ones(len(rows.outcomes), bool)
        is_dropped[rows.complete] = False
        counts = [
            self.cohort.counts(self._members(rows, rows.complete if complete else slice(None)))
        ]
        counts += [count_persons(is_dropped - 1, 1, rows.persons), np.array(rows.left_out)]
        counts.append(self.cohort.holders(self._members(rows, np.flatnonzero(is_dropped))))
        if self.curves and (timed := rows.follow_up):
            groups = len(self.curves.groups)
            counts.append(count_persons(timed.groups, groups + 1, timed.persons)[:groups])
        gaps = sum(is_missing(rows.cells[name]) for name in self.schema.imputed)
        counts.append(np.array([count_holders((gaps > 0) & ~is_dropped, rows.persons)]))
        return np.concatenate(counts)

    def cohort_rows(self, rows: StudyRows, *, complete: bool) -> list[int]:
        """Returns the number of rows in each cell of the table, and in the `flow_cells`."""
        members = self._members(rows, rows.complete if complete else slice(None))
        dropped = len(rows.outcomes) - len(rows), *rows.left_out
        return [*self.cohort.counts(members._replace(persons=None)).tolist(), *dropped]

    def cohort_numbers(self, rows: StudyRows, *, complete: bool) -> dict[int, list[Vector]]:
        """Returns the numbers of which each cell gives the mean, in parts that each rise."""
        return self.cohort.ordered(self._members(rows, rows.complete if complete else slice(None)))

    def _members(self, rows: StudyRows, kept: Any) -> Members:
        columns = [rows.outcomes, *(rows.cells[each.name] for each in self.cohort.variables[1:])]
        persons = None if rows.persons is None else rows.persons[kept]
        arms = np.zeros(0, int)
        if self.exposure and self.cohort.arms:
            cells, none = rows.cells[self.exposure.name][kept], len(self.cohort.arms) - 1
            values = range(none) if self.exposure.kind == "category" else self.exposure.common
            arms = np.select([cells == value for value in values], range(none), none)
        return Members([each[kept] for each in columns], rows.outcomes[kept], arms, persons)

    def _cells(self, records: Records, schema: Schema) -> Cells:
        columns = {column_key(column.name): column for column in schema.columns}

        def merged(name: str, cells: Column) -> Column:
            named = getattr(columns.get(column_key(name)), "categories", ())
            if OTHER_LEVELS not in named or not isinstance(cells, Categorical):
                return cells
            return cells.renamed([each if each in named else OTHER_LEVELS for each in cells.values])

        if isinstance(table := records.features, dict):
            records = replace(records, features={n: merged(n, each) for n, each in table.items()})
        names = (column.name for column in schema.columns)
        return dict(zip(names, schema.cells(records), strict=True))


def _arms(exposure: SchemaColumn | None) -> list[str]:
    """Returns the cohort table's columns for an exposure that is a flag, or has a few levels."""
    if exposure is None:
        return []
    names = exposure.categories if exposure.kind == "category" else exposure.common
    levels = [each if isinstance(each, str) else f"{each:.15g}" for each in names]
    return [*levels, NO_ARM] if 2 <= len(levels) <= MAX_GROUPS else []


class Curves:
    """Which survival curves are drawn, and at which times they are shown."""

    def __init__(self, task: SurvivalSettings, schema: Schema) -> None:
        assert task.time is not None
        self.time, self.event = find_numbers(schema, task.time), event_class(task, schema)
        self.times = np.array(task.times) if task.times else default_times(self.time)
        self.by = cast(CategoryColumn, find(schema, task.by)) if task.by else None
        self.groups = getattr(self.by, "categories", ()) if self.by else ("all",)
        if not 1 <= len(self.groups) <= MAX_GROUPS:
            raise InputError(f"task.by must name a column of 1 to {MAX_GROUPS} categories.")

    def times_of(self, cells: Cells) -> Vector:
        return without_round_off(cells[self.time.name])

    def follow_up(self, cells: Cells, labels: Indices, persons: Indices | None) -> FollowUp:
        times = self.times_of(cells)
        groups = cells[self.by.name] if self.by else np.zeros(len(times), int)
        groups = np.where(groups == MISSING, len(self.groups), groups)
        kept = np.flatnonzero(~np.isnan(times))
        kept = kept[times[kept].argsort()]
        persons = None if persons is None else persons[kept]
        return FollowUp(times[kept], labels[kept] == self.event, groups[kept], persons)


def refuse_rows(records: Records, is_wrong: Any, fault: str) -> None:
    if is_wrong.any():
        raise InputError(
            f"{records.origin}, row {records.numbers[is_wrong.argmax()]}: {fault}. Mend it, or "
            "list that value in `missing_in`."
        )
