"""A study's main figures, for the terminal."""

from collections.abc import Iterator

from robfed_common.text import printable
from robfed_server.run.summary import Summary

LISTED_TERMS = 20


def study_lines(summary: Summary) -> Iterator[str]:
    """Yields the lines of the closing summary that give a study's estimates, if it has any."""
    if (study := summary.study) is None:
        return
    if study.rows is not None:
        events = f", {study.events:,} with the event {study.event!r}" if study.event else ""
        yield f"Fitted on:  {study.rows:,} complete cases{events}; {study.dropped:,} dropped"
    estimates = study.tables.estimates[:LISTED_TERMS]
    width = max((len(printable(row.term, 40)) for row in estimates), default=0)
    for row in estimates:
        heading, figures = "Estimate:", (row.estimate, row.lower, row.upper)
        if "ratio" in row.model_fields_set:
            heading, figures = "Ratio:", (row.ratio, row.ratio_lower, row.ratio_upper)
        value, lower, upper, p_value = map(_figure, (*figures, row.p_value))
        term = f"{printable(row.term, 40):{width}}"
        yield f"{heading:12}{term}  {value} ({lower} to {upper}), p = {p_value}"
    yield f"Tables:     {', '.join(f'{name}.csv' for name, table in study.tables if table)}"


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3g}"
