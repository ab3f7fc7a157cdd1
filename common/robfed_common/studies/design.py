"""From named covariates to a design matrix, with treatment coding as in R."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import floor, hypot, log10, prod
from operator import mul
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.records import MISSING
from robfed_common.data.schema import CategoryColumn, NumberColumn, Schema, SchemaColumn
from robfed_common.data.spelling import column_key, listing, quote
from robfed_common.errors import InputError
from robfed_common.studies.settings import RegressionSettings, StudySettings
from robfed_common.studies.splines import Spline

MAX_TERMS = 500
# By the schema's names: a column's numbers, or its indices into the agreed categories.
Cells: TypeAlias = Mapping[str, NDArray[Any]]
# A column of numbers, a term of its spline, or one level of a column of categories.
Factor: TypeAlias = NumberColumn | Spline | tuple[CategoryColumn, int]


@dataclass(frozen=True)
class Term:
    """The product of its factors. That of none is the intercept, which has no `covariate`."""

    factors: tuple[Factor, ...]
    covariate: int | None = None

    @property
    def name(self) -> str:
        names = (
            f"{each[0].name}={each[0].categories[each[1]]}"
            if isinstance(each, tuple)
            else each.name
            for each in self.factors
        )
        return ":".join(names) or "intercept"

    @property
    def is_nonlinear(self) -> bool:
        return any(isinstance(each, Spline) for each in self.factors)

    def location(self) -> tuple[float, float]:
        """Returns a rough centre and scale. Any would do, but for rounding."""
        numbers = [_location(each) for each in self.factors if not isinstance(each, tuple)]
        if len(numbers) == len(self.factors) == 1:
            return numbers[0]
        return 0.0, prod(hypot(*each) for each in numbers)

    def values(self, cells: Cells) -> Any:
        """Computes the term for each row. It is NaN where a cell is missing."""

        def of(factor: Factor) -> Any:
            if isinstance(factor, Spline):
                return factor.values(cells[factor.column.name])
            if not isinstance(factor, tuple):
                return cells[factor.name]
            codes = cells[factor[0].name]
            return np.where(codes == MISSING, np.nan, codes == factor[1])

        return reduce(mul, map(of, self.factors)) if self.factors else 1.0


class Design:
    """Sites work on centred and scaled terms. `to_units` takes coefficients to the files' units."""

    def __init__(
        self,
        task: RegressionSettings,
        schema: Schema,
        listed: Sequence[Sequence[SchemaColumn]],
        *,
        intercept: bool,
    ) -> None:
        references = {find(schema, name).name: level for name, level in task.reference.items()}
        self.columns = {column.name: column for each in listed for column in each}
        self.references = {
            name: _reference(column, references)
            for name, column in self.columns.items()
            if column.kind == "category"
        }
        factors = [[_factors(c, self.references) for c in each] for each in listed]
        count = intercept + sum(prod(map(len, each)) for each in factors)
        if not 1 <= count <= MAX_TERMS:
            raise InputError(
                f"The model has {count:,} terms, and must have 1 to {MAX_TERMS}. "
                "Choose them in task.covariates."
            )
        self.terms = [Term(())] * intercept
        self.terms += [Term(t, at) for at, each in enumerate(factors) for t in product(*each)]
        names = Counter(term.name for term in self.terms)
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(
                f"Two terms would be named {quote(twice[0])}. Give that column another name, with "
                "data.rename."
            )
        self._centres, self._scales = np.transpose([term.location() for term in self.terms])
        self.to_units: Matrix = np.diag(1 / self._scales)
        if intercept:
            self.to_units[0] -= self._centres / self._scales

    @property
    def centres(self) -> dict[str, float]:
        """Returns a round value near each number's mean. That of a flag is its lower value."""
        return {
            name: _centre(column)
            for name, column in self.columns.items()
            if column.kind == "number"
        }

    @property
    def centre_row(self) -> Vector:
        """Returns the terms of a row with the `centres`, and with the reference levels."""
        return np.asarray(self.rows_with({})[0])

    def rows_with(self, cells: Cells) -> Matrix:
        """Returns the terms of rows with these cells, that are otherwise like `centre_row`."""
        others = {
            name: np.array([value]) for name, value in (self.centres | self.references).items()
        }
        return self.matrix({**others, **cells}, max(map(len, cells.values()), default=1))

    def matrix(self, cells: Cells, rows: int) -> Matrix:
        """(rows, terms), with NaN in the rows that are no complete cases."""
        matrix = np.empty((rows, len(self.terms)), order="F")
        for place, term in enumerate(self.terms):
            np.subtract(term.values(cells), self._centres[place], out=matrix[:, place])
            matrix[:, place] /= self._scales[place]
        return matrix


def covariates(task: StudySettings, schema: Schema) -> list[list[SchemaColumn]]:
    """Returns the columns of each covariate: one, or several for an interaction."""
    if not schema.columns:
        raise InputError("A study needs a table with named columns, not a matrix.")
    if task.covariates is not None:
        return [[find(schema, name) for name in each.split(":")] for each in task.covariates]
    special = set(map(column_key, task.special_columns))
    return [[column] for column in schema.columns if column_key(column.name) not in special]


def find(schema: Schema, name: str) -> SchemaColumn:
    for column in schema.columns:
        if column_key(column.name) == column_key(name):
            return column
    names = listing([column.name for column in schema.columns], 20)
    raise InputError(f"[task] names the column {quote(name)}, and the sites agree only on {names}.")


def find_numbers(schema: Schema, name: str) -> NumberColumn:
    if (column := find(schema, name)).kind != "number":
        raise InputError(f"Column {quote(name)} must hold numbers. List any words in data.missing.")
    return column


def event_class(task: StudySettings, schema: Schema) -> int:
    """Returns the place, among the two classes, of the one that is the event."""
    if len(schema.classes) != 2:
        raise InputError(
            f"The label must have two values, and has {listing(schema.classes)}. "
            "Map them to two in data.labels, or name another column in data.label."
        )
    if task.event not in (None, *schema.classes):
        raise InputError(f"task.event must be one of {listing(schema.classes)}.")
    return schema.classes.index(task.event) if task.event else 1


def _reference(column: CategoryColumn, references: Mapping[str, str]) -> int:
    if len(levels := column.categories) < 2:
        raise InputError(
            f"Column {quote(column.name)} has fewer than two categories that the sites share. "
            "Leave it out of task.covariates, or list it in data.ignore."
        )
    if (reference := references.get(column.name, levels[0])) not in levels:
        raise InputError(
            f"task.reference for {quote(column.name)} must be one of {listing(levels)}."
        )
    return levels.index(reference)


def _factors(column: SchemaColumn, references: Mapping[str, int]) -> Sequence[Factor]:
    if column.kind == "number":
        return [column, *(Spline(column, order) for order in range(1, len(column.knots) - 1))]
    places = range(len(column.categories))
    return [(column, place) for place in places if place != references[column.name]]


def _location(factor: NumberColumn | Spline) -> tuple[float, float]:
    if isinstance(factor, NumberColumn):
        return factor.mean, factor.deviation
    values = factor.values(np.array(factor.column.knots))
    return float(values.mean()), float(values.std())


def _centre(column: NumberColumn) -> float:
    if len(column.common) == 2:
        return min(column.common)
    return round(column.mean, -floor(log10(column.deviation)))
