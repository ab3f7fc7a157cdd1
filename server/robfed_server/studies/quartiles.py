"""The cohort table's quartiles, which are those that NumPy and R give of the pooled rows."""

import math
from collections.abc import Mapping
from functools import partial

from robfed_common.studies.moments import Moments
from robfed_common.studies.operations import CompareQuartiles
from robfed_common.studies.quantiles import QUARTILES, WHOLE
from robfed_server.studies.quantiles import Search, find_quantiles
from robfed_server.studies.sites import Sites

PRECISION = 1e-7


def pooled_quartiles(
    sites: Sites, cells: Mapping[int, Moments], *, complete: bool
) -> dict[int, list[float]]:
    """Returns the three quartiles of each of these cells of the table."""
    searches, fractions = [], {}
    for cell, (count, mean, variance) in cells.items():
        # By Cantelli's inequality, a quartile is within √3 deviations of the mean.
        reach = 2 * (deviation := math.sqrt(variance)) + 1e-9 * abs(mean)
        search = Search(cell, 0, False, mean - reach, mean + reach, deviation, PRECISION)
        for share in QUARTILES:
            fractions[cell, share] = fraction = (round(count) - 1) * share % WHOLE / WHOLE
            sides = (False, True) if fraction else (False,)
            searches += [search._replace(share=share, is_upper=side) for side in sides]
    values = find_quantiles(sites, partial(CompareQuartiles, complete=complete), searches)
    found = {search[:3]: value for search, value in zip(searches, values, strict=True)}

    def quartile(cell: int, share: int) -> float:
        lower = found[cell, share, False]
        return lower + fractions[cell, share] * (found.get((cell, share, True), lower) - lower)

    return {cell: [quartile(cell, share) for share in QUARTILES] for cell in cells}
