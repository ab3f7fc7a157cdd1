"""The first exchange of a run: clients describe their data, and a briefing is agreed."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate
from typing import NamedTuple

from robfed_common.data.profile import Profile, describe
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError
from robfed_common.protocol.briefing import Briefing, Slot
from robfed_common.protocol.limits import MAX_MODEL_SIZE
from robfed_common.text import printable
from robfed_server.privacy.private_scales import muted_columns, with_pooled_scales
from robfed_server.run.resources import Resources
from robfed_server.run.warm_start import starting_schema
from robfed_server.setup.alignment import agree

# Every row claimed lengthens a shared x for everyone, so a claim may be at most 100 times the
# (f + 1)-th largest.
LARGEST_CLAIM = 100


class Agreement(NamedTuple):
    """What the clients are told, and what the check of their data found."""

    briefing: Briefing
    warnings: Sequence[str]


def negotiate(run: Resources, profiles: dict[str, Profile], tables: TableSettings) -> Agreement:
    """Agrees on a schema, and excuses each client whose profile does not fit it."""
    plan, registry, kit = run.plan, run.registry, run.kit
    reference = None if kit.reference is None else describe(kit.reference)
    if plan.privacy.epsilon:
        profiles = with_pooled_scales(profiles, registry.remaining_byzantine)
    if trusted := [profiles[name] for name in plan.defense.trusted if name in profiles]:
        reference = trusted[0]
    max_byzantine = registry.remaining_byzantine
    if plan.defense.rule is not None and reference is None:
        # A named rule may run with f ≥ n / 2, but the vote on the schema needs a majority.
        max_byzantine = min(max_byzantine, (len(profiles) - 1) // 2)
    aligned = agree(profiles, tables, max_byzantine, reference, is_noisy=bool(plan.privacy.epsilon))
    inflated = _inflated_claims(profiles, max_byzantine) if plan.task.has_row_slots else {}
    mismatches = inflated | dict(aligned.mismatches)
    for name, reason in mismatches.items():
        registry.excuse(name, reason)
        del profiles[name]
    left = len(registry.active(list(registry.records)))
    needed = plan.defense.clients_needed(
        registry.remaining_byzantine, has_reference=reference is not None
    )
    if mismatches and left < needed:
        name, reason = min(mismatches.items())
        raise InputError(
            f"The data of {name} does not fit: {printable(reason)}. That leaves {left} clients, "
            f"and the defence needs {needed}. Mend it, or lower defense.max_byzantine."
        )
    for name, profile in profiles.items():
        registry.record_profile(name, profile, aligned.schema.outcome.balance(profile))
    run.tallies.note_profiles(profiles)

    # A custom problem may size its shared x by the total, so an inflated claim adds nothing to it.
    doubted = {} if plan.task.has_row_slots else _inflated_claims(profiles, max_byzantine)
    counts = (profile.rows for name, profile in profiles.items() if name not in doubted)
    *starts, total = accumulate(counts, initial=0)
    slots: tuple[Slot, ...] = ()
    if plan.task.has_row_slots:
        if total > MAX_MODEL_SIZE:
            raise InputError(f'{total:,} rows are too many for task.outer = "shared".')
        slots = tuple(map(Slot, profiles, starts))
    schema = starting_schema(plan.start, aligned.schema, tables) if plan.start else aligned.schema
    briefing = Briefing(run.folder.run, schema.model_dump_json(), total, slots)
    return Agreement(briefing, (*aligned.warnings, *muted_columns(schema)))


def _inflated_claims(profiles: dict[str, Profile], max_byzantine: int) -> dict[str, str]:
    sure = min(nlargest(max_byzantine + 1, (profile.rows for profile in profiles.values())))
    return {
        name: f"claims {profile.rows:,} rows, over {LARGEST_CLAIM} times the others' {sure:,}"
        for name, profile in profiles.items()
        if profile.rows > LARGEST_CLAIM * sure
    }
