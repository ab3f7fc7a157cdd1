"""A study's main figures, for the terminal."""

import math
from collections.abc import Iterator
from itertools import pairwise

from robfed_common.text import printable
from robfed_server.run.summary import Summary
from robfed_server.studies.summary import TermEstimate

LISTED_TERMS = 20


def study_lines(summary: Summary) -> Iterator[str]:
    """Yields the lines of the closing summary that give a study's estimates, if it has any."""
    if (study := summary.study) is None:
        return
    if study.rows is not None:
        events = f", {study.events:,} with the event {study.event!r}" if study.event else ""
        dropped = "some" if study.dropped is None else f"{study.dropped:,}"
        cases = "rows, some imputed" if study.imputed else "complete cases"
        yield f"Fitted on:  {study.rows:,} {cases}{events}; {dropped} dropped"
    intercepts = {f"site={row.site}" for row in study.tables.sites}
    estimates = [row for row in study.tables.estimates if row.term not in intercepts]
    estimates = [row for row in estimates if not study.is_spline(row.term)][:LISTED_TERMS]
    width = max((len(printable(row.term, 40)) for row in estimates), default=0)
    for row in estimates:
        is_ratio = "ratio" in row.model_fields_set
        heading, p_value = "Ratio:" if is_ratio else "Estimate:", _figure(row.p_value)
        value, lower, upper = interval_texts(row, is_ratio=is_ratio)
        term = f"{printable(row.term, 40):{width}}"
        yield f"{heading:12}{term}  {value} ({lower} to {upper}), p = {p_value}"
    yield f"Tables:     {', '.join(f'{name}.csv' for name, table in study.tables if table)}"


def interval_texts(row: TermEstimate, *, is_ratio: bool) -> list[str]:
    """Formats an estimate and its limits, with enough digits to tell them apart, and from 1."""
    figures = [row.estimate, row.lower, row.upper]
    if is_ratio:
        figures = [row.ratio, row.ratio_lower, row.ratio_upper]
    known = sorted({each for each in (*figures, 1.0 * is_ratio) if each is not None})
    gaps = [(high - low) / max(abs(low), abs(high)) for low, high in pairwise(known)]
    digits = max(3, min(1 - math.floor(math.log10(min(gaps, default=1))), 15))
    return [_figure(each, digits) for each in figures]


def _figure(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:#.{digits}g}".rstrip(".")
