"""Settles what a regression does with some columns: their splines' knots, and which are imputed."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import cast

from robfed_common.data.schema import NumberColumn, Schema
from robfed_common.data.spelling import column_key, quote
from robfed_common.errors import InputError
from robfed_common.studies.census import RangeTest
from robfed_common.studies.design import covariates, find_numbers
from robfed_common.studies.quantiles import KNOTS, fewest_rows
from robfed_common.studies.regression import Regression, analysis_of
from robfed_common.studies.settings import RegressionSettings
from robfed_common.studies.survey import CompareKnots, CountColumns, CountMissing
from robfed_server.studies.quantiles import Search, find_quantiles
from robfed_server.studies.sites import Sites

# A knot is sought within so many deviations of the mean, and to this share of one.
REACH, PRECISION = 1000, 1e-3


def with_model_columns(sites: Sites, task: RegressionSettings, schema: Schema) -> Schema:
    """Returns the schema with the knots of each spline, and with the columns to impute."""
    knots = {}
    for name, given in task.splines.items():
        column = find_numbers(schema, name)
        knots[column.name] = (
            _knots(sites, column, KNOTS[given]) if isinstance(given, int) else given
        )
    columns = tuple(
        each.model_copy(update={"knots": knots[each.name]}) if each.name in knots else each
        for each in schema.columns
    )
    schema = schema.model_copy(update={"columns": columns})
    imputed = _imputed(sites, task, schema) if task.imputations else ()
    return schema.model_copy(update={"imputed": imputed})


def _knots(sites: Sites, column: NumberColumn, shares: Sequence[int]) -> tuple[float, ...]:
    """Returns the pooled rows' quantiles or, against liars, the medians of the sites' own."""
    fewest, knots = fewest_rows(shares[0], sites.min_count), []
    census = CountColumns((RangeTest((0,), 0, fewest),), (), (column.name,), (0.0,))
    if sites.max_byzantine or not any(sites.holds(census)):
        ends = (column.mean + side * REACH * column.deviation for side in (-1, 1))
        search = Search(0, 0, False, next(ends), next(ends), column.deviation, PRECISION)
        searches = [search._replace(share=share) for share in shares]
        ask = partial(CompareKnots, columns=(column.name,))
        knots = find_quantiles(sites, ask, searches, by_vote=bool(sites.max_byzantine))
    if len(set(filter(math.isfinite, knots))) < len(shares):
        where = f" at each of {2 * sites.max_byzantine + 1} sites" if sites.max_byzantine else ""
        raise InputError(
            f"Column {quote(column.name)} needs {fewest} persons{where}, and enough different "
            f"values, to place {len(shares)} knots. Ask task.splines for fewer, or list the knots."
        )
    return tuple(sorted(knots))


def _imputed(sites: Sites, task: RegressionSettings, schema: Schema) -> tuple[str, ...]:
    """Returns the covariates to impute.

    Two imputations' sums differ only by the imputed rows, so there must be enough of those to hide
    among. Chained equations would flatten a column's spline or interaction.
    """
    shaped = task.interacting | set(map(column_key, task.splines))
    columns = (column.name for each in covariates(task, schema) for column in each)
    names = tuple(name for name in columns if column_key(name) not in shaped)
    variants = cast(Regression, analysis_of(task, schema)).variants
    fewest = max(each.cases.fewest_apart(sites.min_count) for each in variants)
    census = CountMissing(tuple(RangeTest((at,), 0, fewest) for at in range(len(names))), names)
    return tuple(compress(names, (not has_few for has_few in sites.holds(census))))
