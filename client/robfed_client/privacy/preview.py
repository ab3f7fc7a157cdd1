"""What would leave a site, in plain words. Nothing is dialled, and no privacy is spent."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from robfed_client.kit import ClientKit
from robfed_client.privacy.account import SLACK, Account
from robfed_client.privacy.own_reading import FILE_KEYS
from robfed_client.privacy.policy import Policy
from robfed_client.privacy.private_profile import profile_refusal
from robfed_client.settings import ClientSettings
from robfed_common.catalogue import OPERATIONS
from robfed_common.data.facts import Trait
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.settings import TableSettings
from robfed_common.privacy.accounting import THRESHOLD_SHARE, cost_of
from robfed_common.privacy.settings import Privacy
from robfed_common.protocol.allowance import ANY, Allowance
from robfed_common.protocol.pooled import PooledOperation, Query
from robfed_common.tasks.operations import MaskedEvaluate
from robfed_common.text import printable


def preview(kit: ClientKit, out: Path) -> Iterator[str]:
    """Yields the lines of a report on everything that this kit would send."""
    settings, profile = kit.settings, kit.runtime(out).profile
    others = [name for name in settings.group if name != settings.name]
    yield f"{settings.name} would send this to {printable(settings.coordinator)}."
    if settings.attack is not None:
        yield f"\nThis kit attacks the run, with {settings.attack.attack}, and keeps to no limit."
        yield "It withholds nothing, adds no noise and answers any request. Give it no real rows."
        return
    if max(settings.min_count, kit.policy.min_count) == 1:
        yield "\nIts min_count is 1, so it withholds no rare value and no column of names."
    if reading := settings.data.model_dump(mode="json", include=FILE_KEYS, exclude_defaults=True):
        yield "\nIt reads its file in this way. Check that this is true of the file:"
        lines = (
            f"  {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in reading.items()
        )
        yield from (printable(line, len(line)) for line in lines)
    yield from expression_lines(settings.data)
    yield "\nOn connecting:"
    yield "  Its name, and hashes of its settings."
    if not settings.is_private:
        yield "  A hash of its rows, under a key."
    is_pooled = Query.__name__ in settings.allowance.requests
    if others or is_pooled or MaskedEvaluate.__name__ in settings.allowance.requests:
        yield "  Its certificate, and a public key."

    noisy = ", with noise" if settings.is_private else ""
    rounded = ", with counts rounded to tens and rare values left out" * is_pooled
    yield f"\nOnce{noisy}{rounded}{', not masked' if others else ''}:"
    yield from (f"  {line}." for line in _profile(settings, profile))

    yield "\nOn request, at models that the coordinator chooses:"
    yield from (f"  {line}." for line in _requests(settings.allowance))
    if others:
        yield f"These are masked. Only their sum with those of {', '.join(others)} can be read."
    elif is_pooled:
        yield "These are masked within a sum with other sites, unless it is asked to answer alone."
    if noisy:
        yield from _spending(settings.privacy, kit.policy, kit.vault or out)
        if refusal := profile_refusal(profile, kit.policy):
            yield f"It would pay for its profile, and send only this. {refusal}"
    else:
        yield "\nThere is no noise. A coordinator that cheats can rebuild single rows from these."


def expression_lines(data: TableSettings) -> Iterator[str]:
    """Yields the lines that show `derive` and `where`, if there are any."""
    lines = [f"  {name} = {text}" for name, text in data.derive.items()]
    lines += [f"  only the rows where {data.where}"] if data.where else []
    if lines:
        yield "\nIt uses these expressions. Check that none singles out a person:"
        yield from (printable(line, len(line)) for line in lines)


def _profile(settings: ClientSettings, profile: Profile) -> Iterator[str]:
    is_noisy, group = settings.is_private, settings.data.group
    about = "about " * (is_noisy or settings.task.pools_sums)
    unit = "persons" if is_noisy and group else "rows"
    if unit == "persons":
        yield f"Its number of persons, by {group!r}: {about}{profile.rows:,}"
    else:
        yield f"Its number of training rows: {about}{profile.rows:,}"
    if profile.validation_rows:
        yield f"Its number of validation rows: {profile.validation_rows:,}"
    for name, count in zip(profile.classes, profile.class_counts, strict=True):
        yield f"The class {name!r}, in {about}{count:,} {unit}"
    yield from (f"The label {each.name!r}: {_column(each)}" for each in profile.target)
    if profile.width:
        yield f"The number of its features: {profile.width:,}"
    for column in profile.columns:
        yield f"Column {column.name!r}: {(_noisy_column if is_noisy else _column)(column)}"
    if profile.unmatched_labels:
        yield f"That it has none of the labels {list(profile.unmatched_labels)}"


def _spending(privacy: Privacy, policy: Policy, out: Path) -> Iterator[str]:
    assert privacy.epsilon is not None
    path = policy.account or out / "account.jsonl"
    yield f"\nAll of it together costs at most ε = {privacy.epsilon:g}, δ = {privacy.delta:g}."
    if policy.epsilon is not None:
        account = Account(path, policy)
        yield f"By {path}, ε = {account.epsilon():.3g} of a total of {policy.epsilon:g} is spent."
        run = cost_of(privacy.epsilon, privacy.delta), THRESHOLD_SHARE * privacy.delta
        if account.epsilon(*run) > policy.epsilon * SLACK:
            yield "That leaves no room for a whole new run."
    yield (
        f"The noise comes from {out / 'site.secret'}, which now exists. While that, the "
        "kit, the policy and the rows stay the same, these are the very figures that will be sent."
    )


def _requests(allowance: Allowance) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for name, count in allowance.requests.items():
        kinds = (kind for kind in OPERATIONS.values() if name in allowance.entries(kind))
        sending = (kind for kind in kinds if kind.parts or issubclass(kind, PooledOperation))
        told = dict.fromkeys(kind.reveals for kind in sending if kind.reveals)
        counts["anything that this robfed can answer" if name == ANY else "; ".join(told)] += count
    for what, count in counts.items():
        if what:
            yield f"{what[0].upper()}{what[1:]}, at most {count:,} times"
    if allowance.losses:
        yield "An answer comes with any mean loss that was computed on the way to it"
    if allowance.batch_sizes:
        least, most = allowance.batch_sizes
        yield f"Each may be on a minibatch of {least:,} rows{' or more' * (most > least)}"


def _noisy_column(column: ColumnProfile) -> str:
    if column.histogram:
        return "how many of its values lie between each two powers of two"
    if column.categories:
        return f"the categories {list(column.categories)}, the commonest first"
    return f"its name, and that it holds {'numbers' if column.is_number else 'categories'}"


def _column(column: ColumnProfile) -> str:
    if not column.present:
        return "its name alone"
    if not column.is_number:
        return f"{column.present:,} cells, and the categories {list(column.categories)}"
    told = f"{column.present:,} cells, mean {column.mean:.6g}, deviation {column.deviation:.6g}"
    if column.traits & Trait.UNTOLD and column.deviation:
        told = f"up to {column.present:,} cells, too few to give their mean"
    if column.traits or column.magnitude:
        told += ", how its numbers are written and their order of magnitude"
    codes = [*column.codes, *column.missing_codes]
    return f"{told}, and that it holds the codes {codes}" if codes else told
