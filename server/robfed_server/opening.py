"""The first exchange of a run: clients describe their data, and the terms are agreed."""

from heapq import nlargest
from itertools import accumulate

from robfed_common.config.tasks import MAX_MODEL_SIZE, CleanLabels
from robfed_common.data.profile import Profile, describe
from robfed_common.errors import InputError
from robfed_common.messages import Briefing, Slot
from robfed_common.text import printable
from robfed_server.agreement import agree
from robfed_server.cohort import Cohort
from robfed_server.kit import CoordinatorKit
from robfed_server.ledger import Ledger

# Every row claimed lengthens a shared x for everyone, so claims stop at this many times a sure one.
LARGEST_CLAIM = 100


def negotiate(
    cohort: Cohort, ledger: Ledger, kit: CoordinatorKit, run: str
) -> tuple[Briefing, tuple[str, ...]]:
    """The briefing, and warnings about the data."""
    plan, profiles = kit.settings.plan, cohort.describe()
    reference = None if kit.reference is None else describe(kit.reference)
    budget = ledger.budget
    if plan.defense.rule is not None and reference is None:
        budget = min(budget, (len(profiles) - 1) // 2)  # the mean, or a breakdown opted in to
    agreement = agree(profiles, plan.data, budget, reference)
    shares_rows = isinstance(plan.task, CleanLabels) and plan.task.outer == "shared"
    boasts = _boasts(profiles, budget) if shares_rows else {}
    misfits = boasts | dict(agreement.misfits)
    for name, reason in misfits.items():
        ledger.set_aside(name, reason)
        del profiles[name]
    left = len(ledger.heard(list(ledger.standings)))
    needed = plan.defense.clients_needed(ledger.budget, has_reference=reference is not None)
    if misfits and left < needed:
        name, reason = min(misfits.items())
        raise InputError(
            f"The data of {name} does not fit: {printable(reason)}. That leaves {left} clients, "
            f"and the defence needs {needed}. Mend it, or lower defense.max_byzantine."
        )
    for name, profile in profiles.items():
        ledger.enter(name, profile, len(agreement.schema.classes))

    *starts, total = accumulate((profile.rows for profile in profiles.values()), initial=0)
    slots: tuple[Slot, ...] = ()
    if shares_rows:
        if total > MAX_MODEL_SIZE:
            raise InputError(f'{total:,} rows are too many for task.outer = "shared".')
        slots = tuple(map(Slot, profiles, starts))
    return Briefing(run, agreement.schema.model_dump_json(), total, slots), agreement.warnings


def _boasts(profiles: dict[str, Profile], max_byzantine: int) -> dict[str, str]:
    sure = min(nlargest(max_byzantine + 1, (profile.rows for profile in profiles.values())))
    return {
        name: f"claims {profile.rows:,} rows, over {LARGEST_CLAIM} times the others' {sure:,}"
        for name, profile in profiles.items()
        if profile.rows > LARGEST_CLAIM * sure
    }
