"""Rough centres and scales for a study's numbers, and the values that most rows might hold."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from robfed_common.data.facts import Trait
from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.data.profile import ColumnProfile
from robfed_common.studies.moments import Moments
from robfed_common.studies.survey import SumColumns
from robfed_server.studies.sites import Sites

# A scale is taken again without the values beyond so many deviations, if that shrinks it tenfold.
# On the scale of one extreme value, all the others would look alike.
REACH, SHRINKAGE, MAX_PASSES = 4, 10, 5


def common_values(reports: Sequence[ColumnProfile]) -> tuple[float, ...]:
    """Returns a flag's two values, or else the one value that nearly all rows might hold."""
    told = [each for each in reports if each.present and not each.traits & Trait.UNTOLD]
    constants = Counter(each.mean for each in reports if each.present and not each.deviation)
    values = sorted({*constants, *(float(code) for each in reports for code in each.codes)})
    if len(values) == 2 and all(each.codes for each in told if each.deviation):
        return tuple(values)
    if constants:
        return (constants.most_common(1)[0][0],)
    return tuple(values) if len(values) == 1 else (0.0,)


def pooled_scales(sites: Sites, columns: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Returns a centre and a scale for each column. One that is constant has the scale 1."""
    scales: dict[str, tuple[float, float]] = {}
    bounds = dict.fromkeys(columns, (-np.inf, np.inf))
    for _ in range(MAX_PASSES):
        if not bounds:
            break
        lows, highs = zip(*bounds.values(), strict=True)
        total, asked = sites.total(SumColumns(tuple(bounds), lows, highs)), list(bounds)
        bounds = {}
        for at, name in enumerate(asked):
            _, mean, variance = Moments.of(total[3 * at : 3 * at + 3])
            deviation = variance**0.5
            is_spread = deviation > max(1e-13 * abs(mean), 1 / MAX_MAGNITUDE)
            if is_spread and deviation < scales.get(name, (0, np.inf))[1] / SHRINKAGE:
                scales[name] = mean, deviation
                bounds[name] = mean - REACH * deviation, mean + REACH * deviation
            elif np.isfinite(mean):
                scales.setdefault(name, (mean, max(1.0, 1e-6 * abs(mean))))
    return scales
