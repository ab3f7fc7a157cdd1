"""The flow diagram: how many rows were read, and why some were left out."""

from collections.abc import Iterator
from typing import NamedTuple

from robfed.report.record import Run
from robfed.report.wording import whole
from robfed_server.studies.descriptions import (
    ANALYSED,
    HELD_OUT,
    INCOMPLETE,
    NO_OUTCOME,
    NOT_SELECTED,
    READ,
)
from robfed_server.studies.summary import StudySummary


class FlowBox(NamedTuple):
    """A box of the diagram. One that `is_aside` holds rows that were left out."""

    title: str
    size: str
    is_aside: bool


def flow_boxes(run: Run, study: StudySummary) -> Iterator[FlowBox]:
    """Yields the boxes from top to bottom. A reason that left no row out has none."""
    counts, settings = {each.step: each.rows for each in study.tables.flow}, run.settings
    reasons = {
        NOT_SELECTED: (f"Did not meet: {settings.get('data.where')}", "Selected"),
        NO_OUTCOME: (f"No value of {settings.get('data.label')}", "With an outcome"),
        HELD_OUT: ("Set aside for testing", "Kept for the analysis"),
        INCOMPLETE: ("A cell that the model needs is missing", ""),
    }
    steps = [step for step in reasons if counts[step] != 0]
    yield FlowBox("Read from the sites' files", _count(counts[READ]), False)
    for at, step in enumerate(steps, 1):
        (reason, stage), small = reasons[step], f"under {study.min_count}"
        yield FlowBox(reason, _count(counts[step], small), True)
        if later := [counts[each] for each in steps[at:]]:
            known = [count for count in (*later, counts[ANALYSED]) if count is not None]
            yield FlowBox(stage, _count(sum(known) if len(known) > len(later) else None), False)
    yield FlowBox("Analysed", _count(counts[ANALYSED]), False)


def _count(rows: int | None, otherwise: str = "withheld") -> str:
    return f"n {otherwise}" if rows is None else f"n = {whole(rows)}"
