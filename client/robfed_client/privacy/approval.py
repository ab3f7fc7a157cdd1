"""The extra checks that a site makes of a plan that differs from its kit's."""

from dataclasses import replace

import numpy as np

from robfed_client.privacy.admission import check_columns, check_settings, unlisted
from robfed_client.privacy.disclosure import withhold
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.settings import ClientSettings
from robfed_common.data.joining import join_records
from robfed_common.data.records import Categorical
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import column_key, quote
from robfed_common.errors import ToldError

_EXPOSES = "the plan's label or held-out rows are beyond its min_count"


def with_budget(policy: Policy, kit: ClientSettings) -> Policy:
    """Returns the policy, with the kit's ε and δ as the total for all runs if it sets none."""
    if policy.epsilon is not None or not kit.is_private:
        return policy
    return policy.model_copy(update={"epsilon": kit.privacy.epsilon, "delta": kit.privacy.delta})


def is_covered(policy: Policy, kit: ClientSettings, plan: ClientSettings) -> bool:
    """Returns whether the policy can decide on this plan without asking the operator.

    If the policy lists only one of `tasks` and `columns`, the kit sets the other. Custom code is
    allowed only with the options that the operator has seen. So are expressions, since a filter or
    a derived column can single out one person.
    """
    if (policy.tasks is None and policy.columns is None) or has_new_expressions(kit, plan):
        return False
    if policy.ask_first or not allows_batches(policy, kit, plan):
        return False
    if getattr(plan.task, "options", {}) not in ({}, getattr(kit.task, "options", {})):
        return False
    if policy.tasks is None:
        return plan.task.kind == kit.task.kind
    if policy.columns is None:
        kept_back, ignored = ({*map(column_key, each.data.ignore)} for each in (kit, plan))
        used = (*(plan.data.use or ()), plan.data.label, _new_group(kit, plan))
        is_named = kit.data.use is None or plan.data.use is not None
        is_read = all(kit.data.reads(name) for name in filter(None, used))
        return kept_back <= ignored and is_named and is_read
    return True


def has_new_expressions(kit: ClientSettings, plan: ClientSettings) -> bool:
    """Returns whether the plan's `data.where` or `data.derive` is not the kit's."""
    return (plan.data.where, plan.data.derive) != (kit.data.where, kit.data.derive)


def allows_batches(policy: Policy, kit: ClientSettings, plan: ClientSettings) -> bool:
    """Returns whether the kit, or a limit in the policy, covers the plan's minibatches."""
    sizes = plan.allowance.batch_sizes
    if sizes is None or plan.is_private or policy.min_batch or policy.min_rows > 1:
        return True
    return all(map(kit.allowance.takes_batch, sizes))


def check_names(policy: Policy, kit: ClientSettings, plan: ClientSettings) -> None:
    """Checks the plan's task, label and group against the policy, before any file is read.

    A failed reading would reveal something of a column that the policy does not list.
    """
    check_settings(policy, plan)
    group = _new_group(kit, plan)
    named = [plan.data.label, None if group == policy.group else group]
    if plan.is_private and group and column_key(group) != column_key(policy.group or ""):
        # The noise would then hide a whole group, but not who comes first in it.
        raise RefusedError("group", "only its kit or its policy may say who a person is")
    if policy.columns is not None:
        check_columns(unlisted(policy, plan.data, filter(None, named)))


def check_rows(kit: ClientSettings, plan: ClientSettings, shard: Shard) -> str | None:
    """Refuses a plan that would expose rare values as its label or in a tiny split.

    The kit's `min_count` hides those values. But a study of a rare event needs the sites that have
    few events. Only the operator may allow that, whatever the policy covers, so in that case this
    returns a warning for them.
    """
    if kit.min_count == 1:
        return None
    train, is_private = shard.train, plan.is_private
    parts = [part for part in vars(shard).values() if part]
    is_new_split = (plan.held_out_share, plan.seed) != (kit.held_out_share, kit.seed)
    if is_new_split and not is_private and min(map(len, parts)) < kit.min_count:
        raise ToldError(f"The plan sets fewer than {kit.min_count} rows apart.", _EXPOSES)
    name = train.label_column or plan.data.label or "label"
    is_kit_label = (
        column_key(name) == column_key(kit.data.label or "")
        and plan.data.label_type == kit.data.label_type
        and plan.data.labels == kit.data.labels
        and not has_new_expressions(kit, plan)
    )
    if is_kit_label or plan.data == kit.data:
        return None
    # A profile counts the classes of the training rows, and names those of all rows.
    labels = [replace(part, features={name: part.labels}) for part in parts]
    told = Shard(labels[0]), Shard(join_records(labels))
    if not any(withhold(each, kit.min_count, by_name_only=is_private)[1] for each in told):
        return None
    values = told[1].train.labels
    is_event = isinstance(values, Categorical) and np.count_nonzero(values.counts()) <= 2
    if plan.task.needs_every_site and is_event and not withhold(told[1], 1, by_name_only=True)[1]:
        return (
            f"Fewer than {kit.min_count} rows hold one value of the label, {quote(name)}. Their "
            "number would leave, and a model's sums can give away their other cells."
        )
    raise ToldError(
        f"The plan's label, {quote(name)}, could identify people, or has a value that fewer "
        f"than {kit.min_count} rows hold.",
        _EXPOSES,
    )


def _new_group(kit: ClientSettings, plan: ClientSettings) -> str:
    """Returns the plan's `data.group` if the kit has none, and otherwise an empty string.

    The group is not a feature, but splits and clustered errors reveal something of it.
    """
    return "" if kit.data.group else plan.data.group or ""
