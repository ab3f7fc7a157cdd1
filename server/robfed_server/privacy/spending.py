"""The privacy that a run has cost, as `summary.json` states it."""

from robfed_common.data.schema import Schema
from robfed_common.privacy.accounting import THRESHOLD_SHARE, cost_of, epsilon_of, profile_share
from robfed_server.privacy.summary import PrivacySummary
from robfed_server.run.resources import Resources


def privacy_summary(run: Resources, schema: Schema, rounds: int) -> PrivacySummary:
    """Returns the most that any site has spent after so many rounds, and the groups of sums."""
    plan, privacy = run.plan, run.plan.privacy
    epsilon = privacy.epsilon  # private-sgd pays for all its rounds in the first
    if privacy.epsilon is not None and plan.algorithm.kind != "private-sgd":
        profile = profile_share(is_table=bool(schema.columns))
        # A round that was cut short may have been paid for.
        share = profile + (1 - profile) * min((rounds + 1) / plan.rounds, 1)
        cost = share * cost_of(privacy.epsilon, privacy.delta)
        epsilon = min(epsilon_of(cost, (1 - THRESHOLD_SHARE) * privacy.delta), privacy.epsilon)
    groups = list(map(list, run.registry.groups.values()))
    return PrivacySummary(epsilon=epsilon, delta=epsilon and privacy.delta, groups=groups)
