"""The first exchange of a run: clients describe their data, and a briefing is agreed."""

from heapq import nlargest
from itertools import accumulate
from typing import Any

from robfed_common.training.settings import MAX_MODEL_SIZE
from robfed_common.tasks.context import Briefing, Slot
from robfed_common.data.profile import Profile, describe
from robfed_common.errors import InputError
from robfed_common.text import printable
from robfed_server.federation.collector import Collector
from robfed_server.kit import CoordinatorKit
from robfed_server.registry import ClientRegistry
from robfed_server.setup.alignment import agree
from robfed_server.studies.common_levels import with_common_levels
from robfed_server.privacy.private_scales import muted_columns, with_pooled_scales

# Every row claimed lengthens a shared x for everyone, so a claim may be at most 100 times the
# (f + 1)-th largest.
LARGEST_CLAIM = 100


def negotiate(
    collector: Collector, registry: ClientRegistry, kit: CoordinatorKit, run: str
) -> tuple[Briefing, dict[str, Any]]:
    """The briefing, and what only the coordinator keeps: `warnings` and columns' `notations`."""
    plan, profiles = kit.settings.plan, collector.profiles()
    reference = None if kit.reference is None else describe(kit.reference)
    if plan.privacy.epsilon:
        profiles = with_pooled_scales(profiles, registry.remaining_byzantine)
    if trusted := [profiles[name] for name in plan.defense.trusted if name in profiles]:
        reference = trusted[0]
    max_byzantine = registry.remaining_byzantine
    if plan.defense.rule is not None and reference is None:
        # A named rule may run with f ≥ n / 2, but the vote on the schema needs a majority.
        max_byzantine = min(max_byzantine, (len(profiles) - 1) // 2)
    tables = plan.data
    if plan.task.is_study and max_byzantine:
        tables = with_common_levels(tables, profiles.values(), max_byzantine)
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

    # A custom problem may size its shared x by the total, so an inflated claim adds nothing to it.
    doubted = {} if plan.task.has_row_slots else _inflated_claims(profiles, max_byzantine)
    counts = (profile.rows for name, profile in profiles.items() if name not in doubted)
    *starts, total = accumulate(counts, initial=0)
    slots: tuple[Slot, ...] = ()
    if plan.task.has_row_slots:
        if total > MAX_MODEL_SIZE:
            raise InputError(f'{total:,} rows are too many for task.outer = "shared".')
        slots = tuple(map(Slot, profiles, starts))
    # Clients of the first release would refuse a schema with notations.
    briefing = Briefing(run, aligned.schema.with_notations({}).model_dump_json(), total, slots)
    warnings = (*aligned.warnings, *muted_columns(aligned.schema))
    return briefing, {"warnings": warnings, "notations": aligned.schema.notations}


def _inflated_claims(profiles: dict[str, Profile], max_byzantine: int) -> dict[str, str]:
    sure = min(nlargest(max_byzantine + 1, (profile.rows for profile in profiles.values())))
    return {
        name: f"claims {profile.rows:,} rows, over {LARGEST_CLAIM} times the others' {sure:,}"
        for name, profile in profiles.items()
        if profile.rows > LARGEST_CLAIM * sure
    }
