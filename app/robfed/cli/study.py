"""A study's main figures, for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from robfed_common.text import printable

LISTED_TERMS = 20


def study_lines(study: Mapping[str, Any]) -> Iterator[str]:
    """Yields the lines of the closing summary that give a study's estimates."""
    tables = study["tables"]
    if "rows" in study:
        events = (
            f", {study['events']:,} with the event {study['event']!r}" if study["event"] else ""
        )
        yield f"Fitted on:  {study['rows']:,} complete cases{events}; {study['dropped']:,} dropped"
    estimates = tables.get("estimates", [])
    width = max((len(printable(row["term"], 40)) for row in estimates[:LISTED_TERMS]), default=0)
    for row in estimates[:LISTED_TERMS]:
        keys = (
            ("ratio", "ratio_lower", "ratio_upper")
            if "ratio" in row
            else ("estimate", "lower", "upper")
        )
        value, lower, upper, p_value = (_figure(row[key]) for key in (*keys, "p_value"))
        term = f"{printable(row['term'], 40):{width}}"
        yield f"{keys[0].capitalize() + ':':12}{term}  {value} ({lower} to {upper}), p = {p_value}"
    yield f"Tables:     {', '.join(f'{name}.csv' for name in tables)}"


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3g}"
