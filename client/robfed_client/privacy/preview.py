"""What would leave a site, in plain words. Nothing is dialled, and no privacy is spent."""

from collections.abc import Iterator

from robfed_client.settings import ClientSettings
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.operations import OPERATIONS
from robfed_common.operations.assess import Assess
from robfed_common.operations.base import Operation
from robfed_common.operations.lifecycle import Evaluate
from robfed_common.operations.private import PrivateGradient, SampledGradient
from robfed_common.operations.studies import LikelihoodSums, Tabulate
from robfed_common.text import printable


def preview(settings: ClientSettings, profile: Profile) -> Iterator[str]:
    epsilon = settings.privacy.epsilon
    about = "about " if epsilon else ""
    yield f"{settings.name} would send this to {printable(settings.coordinator)}."
    yield "\nOn connecting: its name, and hashes of its settings and, under a key, of its rows."
    yield f"\nOnce{', with noise' if epsilon else ''}:"
    yield f"  Its number of rows: {about}{profile.rows:,}."
    if profile.validation_rows:
        yield f"  Its number of validation rows: {profile.validation_rows:,}."
    for name, count in zip(profile.classes, profile.class_counts, strict=True):
        yield f"  The class {name!r}, in {about}{count:,} rows."
    yield from (f"  The label {each.name!r}: {_column(each)}." for each in profile.target)
    if profile.width:
        yield f"  The number of its features: {profile.width:,}."
    yield from (f"  Column {column.name!r}: {_column(column)}." for column in profile.columns)
    if profile.unmatched_labels:
        yield f"  That it has none of the labels {list(profile.unmatched_labels)}."

    yield "\nAs often as the coordinator asks, at models that the coordinator chooses:"
    yield from dict.fromkeys(f"  {str(kind.reveals).capitalize()}." for kind in _answered(settings))
    if others := [name for name in settings.group if name != settings.name]:
        yield f"These are masked. Only their sum with those of {', '.join(others)} can be read."
    if epsilon:
        yield f"\nAll of it together costs at most ε = {epsilon:g}, δ = {settings.privacy.delta:g}."
    else:
        yield "\nThere is no noise. A coordinator that cheats can rebuild single rows from these."


def _answered(settings: ClientSettings) -> list[type[Operation]]:
    if settings.privacy.epsilon:
        return [PrivateGradient, SampledGradient]
    if settings.task.kind == "describe":
        return [Tabulate]
    if settings.task.is_study:
        return [Tabulate, LikelihoodSums, Evaluate, Assess]
    others = PrivateGradient, SampledGradient, LikelihoodSums, Tabulate
    return [
        kind for kind in OPERATIONS.values() if kind.parts and kind.reveals and kind not in others
    ]


def _column(column: ColumnProfile) -> str:
    if not column.present:
        return "its name alone"
    if column.histogram:
        return "how many of its values lie between each two powers of two"
    if not column.is_number:
        return f"{column.present:,} cells, and the categories {list(column.categories)}"
    told = f"{column.present:,} cells, mean {column.mean:.6g}, deviation {column.deviation:.6g}"
    if column.traits or column.magnitude:
        told += ", how its numbers are written and their order of magnitude"
    codes = [*column.codes, *column.missing_codes]
    return f"{told}, and that it holds the codes {codes}" if codes else told
