"""The cohort table's standardised differences (Austin, 2009). They follow from what it shows."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from robfed_common.studies.cohort import NO_ARM
from robfed_server.studies.summary import CohortCell


def add_differences(cells: Sequence[CohortCell], flags: Collection[tuple[str, str, str]]) -> None:
    """Sets the difference of each outcome from the first one, and of each arm from the first.

    `flags` has the `by`, `variable` and `group` of each mean of only zeros and ones. A cell's own
    `ones` cannot tell, since it is blank where the count is withheld.
    """
    columns = defaultdict(list)
    for cell in cells:
        is_defining = cell.by == "outcome" and cell.variable == cells[0].variable
        if cell.by in ("outcome", "exposure") and not (cell.missing or is_defining):
            columns[cell.by, cell.variable, cell.group].append(cell)
    firsts: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for (by, variable, group), own in columns.items():
        moments = _moments(own, is_flag=(by, variable, group) in flags)
        if (first := firsts.setdefault((by, variable), moments)) is moments or group == NO_ARM:
            continue
        for cell, (mean, variance), other in zip(own, moments, first, strict=True):
            spread = math.sqrt(max(variance + other[1], 0) / 2)
            cell.standardised_difference = (mean - other[0]) / spread if spread else None


def _moments(cells: Sequence[CohortCell], *, is_flag: bool) -> list[tuple[float, float]]:
    """Returns the mean and variance of a number, or of each level's share among those with one."""
    if not (cell := cells[0]).level:
        mean, deviation = (math.nan if x is None else x for x in (cell.mean, cell.deviation))
        return [(mean, mean * (1 - mean) if is_flag else deviation**2)]
    counts = [math.nan if cell.withheld or cell.count is None else cell.count for cell in cells]
    shares = (count / (sum(counts) or math.nan) for count in counts)
    return [(share, share * (1 - share)) for share in shares]
