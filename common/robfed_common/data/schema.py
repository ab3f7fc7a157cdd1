"""The agreed meaning of columns and labels, by which every site encodes its records alike."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import AfterValidator, Field, model_validator

from robfed_common.arrays import Features, Matrix, Vector
from robfed_common.data import limits
from robfed_common.data.facts import NOTATION
from robfed_common.data.magnitudes import MUTED
from robfed_common.data.outcomes.base import Outcome
from robfed_common.data.outcomes.classes import Classes
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.data.persons import persons_of
from robfed_common.data.records import MISSING, Categorical, Column, Records, is_present
from robfed_common.data.rows import Rows
from robfed_common.data.settings import LabelType, Name, Number, Scale
from robfed_common.data.spelling import column_key, listing, quote
from robfed_common.errors import InputError, ToldError
from robfed_common.settings.base import Settings

log = logging.getLogger("robfed")

# Past both of these, a dense one-hot matrix would be out of proportion to the table.
_DENSE_CELLS = 2**24
_DENSE_FEATURES_PER_COLUMN = 8

# Rows filled at a time: a block this size stays in the cache while its columns are written.
_BLOCK = 4096


def _rising(knots: tuple[float, ...]) -> tuple[float, ...]:
    if list(knots) != sorted(set(knots)):
        raise ValueError("a spline's knots must rise")
    return knots


Knots = Annotated[tuple[Number, ...], Field(min_length=3, max_length=12), AfterValidator(_rising)]


class NumberColumn(Settings):
    """A column that becomes one feature: (cell − mean) / deviation, with `fill` for a gap.

    `notation` has the `Trait`s that say how training files wrote it. They settle a later file that
    could be read in two ways. In a study, `common` has a flag's two values, or the one value that
    nearly all rows might hold, and `knots` are those of its spline.
    """

    kind: Literal["number"] = "number"
    name: Name
    mean: Number
    deviation: Scale
    fill: Number
    notation: Annotated[int, Field(ge=0)] = 0
    common: Annotated[tuple[Number, ...], Field(max_length=2)] = ()
    knots: Knots | tuple[()] = ()

    @property
    def width(self) -> int:
        return 1

    @property
    def is_muted(self) -> bool:
        """Returns whether privacy's noise hid the column, which may then hold words."""
        return bool(np.isclose(self.deviation, MUTED))

    def standardise(self, cells: NDArray[np.float64]) -> NDArray[np.float64]:
        return (np.where(np.isnan(cells), self.fill, cells) - self.mean) / self.deviation


class CategoryColumn(Settings):
    """A column that becomes a 0/1 feature for each category.

    A missing cell or an unseen category is all zeros.
    """

    kind: Literal["category"] = "category"
    name: Name
    categories: Annotated[tuple[Name, ...], Field(max_length=limits.MAX_WIDTH)]

    @property
    def width(self) -> int:
        return len(self.categories)


SchemaColumn = Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")]


class Schema(Settings):
    """The agreed columns and label, which say how records become a model's rows.

    It has `columns` for a table, or a `matrix_width` for a ready-made matrix. It has `classes`, or
    a `target` if the label is a number. A study draws the missing cells of the `imputed` columns.
    """

    classes: Annotated[tuple[Name, ...], Field(max_length=limits.MAX_CLASSES)]
    columns: Annotated[tuple[SchemaColumn, ...], Field(max_length=limits.MAX_COLUMNS)] = ()
    matrix_width: Annotated[int, Field(ge=0)] = 0
    target: NumberColumn | None = None
    imputed: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.classes if self.target else len(self.classes) < 2:
            raise ValueError("a schema has at least 2 classes or a target, not both")
        if self.columns and self.matrix_width:
            raise ValueError("a schema has columns or a matrix width, not both")
        if not 1 <= self.width <= limits.MAX_WIDTH:
            raise ValueError(f"{self.width:,} features is outside 1 to {limits.MAX_WIDTH:,}")
        if self.width * len(self.classes) > limits.MAX_WEIGHTS:
            raise ValueError(
                f"{self.width:,} features by {len(self.classes):,} classes is over the limit of "
                f"{limits.MAX_WEIGHTS:,} weights"
            )
        lists = [self.classes, tuple(column_key(column.name) for column in self.columns)]
        lists += [column.categories for column in self.columns if column.kind == "category"]
        if any(len(set(names)) < len(names) for names in lists):
            raise ValueError("a class, a column or a category is listed twice")
        if not {column.name for column in self.columns}.issuperset(self.imputed):
            raise ValueError("a column that is imputed is not among the columns")
        return self

    @property
    def label_type(self) -> LabelType:
        return "number" if self.target else "class"

    @property
    def outcome(self) -> Outcome:
        if self.target:
            return Numbers(self.target.mean, self.target.deviation)
        return Classes(self.classes)

    @property
    def width(self) -> int:
        return self.matrix_width + sum(column.width for column in self.columns)

    @property
    def numeric_keys(self) -> set[str]:
        return {column_key(column.name) for column in self.columns if column.kind == "number"}

    @property
    def feature_names(self) -> tuple[str, ...]:
        names = [f"x{place}" for place in range(self.matrix_width)]
        for column in self.columns:
            if column.kind == "number":
                names.append(column.name)
            else:
                names += [f"{column.name}={category}" for category in column.categories]
        return tuple(names)

    def with_notations(self, traits: Mapping[str, int]) -> Self:
        """Returns a copy whose columns have the notations in `traits`, in place of their own."""
        keyed = {column_key(name): each & NOTATION.value for name, each in traits.items()}
        columns = (
            column.model_copy(update={"notation": keyed.get(column_key(column.name), 0)})
            if column.kind == "number"
            else column
            for column in self.columns
        )
        return self.model_copy(update={"columns": tuple(columns)})

    def encode(self, records: Records, dtype: DTypeLike = np.float64) -> Rows:
        labels = self.outcome.encode(records)
        if self.target:
            labels = labels.astype(dtype, copy=False)
        return Rows(self.encode_features(records, dtype), labels, persons=persons_of(records))

    def encode_features(
        self, records: Records, dtype: DTypeLike = np.float64, stated_rows: int = 0
    ) -> Features:
        """Returns the (rows, width) features.

        They are dense, unless they were given as CSR, or are large and almost all one-hot zeros.
        `stated_rows` takes the place of the true number in that choice.
        """
        if not self.columns:
            return self._matrix(records).astype(dtype, copy=False)
        cells = self.cells(records)
        rows, width = len(records), self.width
        is_large = (stated_rows or rows) * width > _DENSE_CELLS
        if is_large and width > _DENSE_FEATURES_PER_COLUMN * len(cells):
            return self._sparse(cells, rows, dtype)
        return self._dense(cells, rows, dtype)

    def unscale(self, coef: Matrix, intercept: Vector) -> tuple[Matrix, Vector]:
        """Rewrites a linear model so that it applies to numbers as the file has them.

        It takes and returns shapes (k, width), (k,). For a regression it returns (width,), (), as
        in scikit-learn.
        """
        means, deviations = np.zeros(self.width), np.ones(self.width)
        for column, start in zip(self.columns, self._starts(), strict=True):
            if column.kind == "number":
                means[start], deviations[start] = column.mean, column.deviation
        raw = coef / deviations
        intercept = intercept - raw @ means
        if self.target:
            scale = self.target.deviation
            return scale * raw[0], np.asarray(self.target.mean + scale * intercept[0])
        return raw, intercept

    def _starts(self) -> list[int]:
        """Returns the place of each column's first feature."""
        ends = np.cumsum([0, *(column.width for column in self.columns)])
        return [int(end) for end in ends[:-1]]

    def _matrix(self, records: Records) -> Features:
        if isinstance(records.features, dict):
            found = "named columns"
        elif records.features.shape[1] != self.width:
            found = f"{records.features.shape[1]} features"
        else:
            return records.features
        raise InputError(f"{records.origin} has {found}; the model takes a matrix of {self.width}.")

    def cells(self, records: Records) -> list[NDArray[Any]]:
        """Returns each column's numbers, or its indices into the agreed categories."""
        if not isinstance(records.features, dict):
            raise InputError(f"{records.origin} is a matrix, and the model takes named columns.")
        found = {column_key(name): cells for name, cells in records.features.items()}
        if absent := [c.name for c in self.columns if column_key(c.name) not in found]:
            lack = f"lacks the columns {listing(absent)}"
            raise ToldError(f"{records.origin} {lack}.", f"its file {lack}")
        return [_fit(c, found[column_key(c.name)], records.origin) for c in self.columns]

    def _dense(self, cells: list[NDArray[Any]], rows: int, dtype: DTypeLike) -> Features:
        matrix = np.zeros((rows, self.width), dtype=dtype)
        layout = list(zip(self.columns, self._starts(), cells, strict=True))
        for first in range(0, rows, _BLOCK):
            block = matrix[first : first + _BLOCK]
            for column, start, whole in layout:
                part = whole[first : first + _BLOCK]
                if column.kind == "number":
                    block[:, start] = column.standardise(part)
                else:
                    known = np.flatnonzero(part != MISSING)
                    block[known, start + part[known]] = 1
        return matrix

    def _sparse(self, cells: list[NDArray[Any]], rows: int, dtype: DTypeLike) -> Features:
        from scipy.sparse import csr_array

        # Each cell gets one entry. Those of missing categories are zeros, and are dropped at the
        # end.
        values = np.empty((rows, len(cells)), dtype=dtype)
        places = np.empty((rows, len(cells)), dtype=np.int32)
        for at, (column, start) in enumerate(zip(self.columns, self._starts(), strict=True)):
            if column.kind == "number":
                values[:, at], places[:, at] = column.standardise(cells[at]), start
            else:
                known = cells[at] != MISSING
                values[:, at], places[:, at] = known, np.where(known, start + cells[at], 0)
        bounds = np.arange(rows + 1, dtype=np.int32) * len(cells)
        matrix = csr_array((values.ravel(), places.ravel(), bounds), shape=(rows, self.width))
        matrix.eliminate_zeros()
        return matrix


def _fit(column: NumberColumn | CategoryColumn, cells: Column, origin: str) -> NDArray[Any]:
    where = f"{origin}, column {quote(column.name)}"
    if column.kind == "number" and not isinstance(cells, Categorical):
        return cells
    if column.kind == "category" and isinstance(cells, Categorical):
        codes = cells.matched(column.categories, f"{where}: category")
        unseen = cells[np.flatnonzero(codes == MISSING)].seen()
        if unseen and column.categories:
            log.warning("%s: the model does not know %s; taken as missing.", where, listing(unseen))
        return codes
    if not is_present(cells).any() or (column.kind == "number" and column.is_muted):
        return np.full(len(cells), np.nan if column.kind == "number" else MISSING)
    if column.kind == "number":
        raise InputError(f"{where} holds words, not numbers. List the words in data.missing.")
    raise InputError(f"{where} holds numbers, not categories. List it in data.categorical.")
