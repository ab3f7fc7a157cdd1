"""Checks whether a site's policy lets it take part in a run at all."""

from collections.abc import Iterable, Sequence

from robfed_client.privacy.disclosure import is_personal
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.selections import check_selection_size
from robfed_client.settings import ClientSettings
from robfed_common.data.persons import count_all, holders_by_value, persons_of
from robfed_common.data.records import Categorical
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import column_key, listing
from robfed_common.settings.features import Asset


def check_settings(policy: Policy, settings: ClientSettings) -> None:
    """Raises `RefusedError` if the policy rules out this run, whatever the rows are."""
    check_task(policy, settings)
    if max(settings.min_count, policy.min_count) > 1 and any(
        map(is_personal, settings.data.sources)
    ):
        raise RefusedError("min_count", "data.where or data.derive names a personal column")
    is_limited = policy.min_count > 1 or policy.min_batch
    if is_limited and Asset.ROWS in settings.task.lacks() and policy.tasks is None:
        reason = f"that cannot reach into a {settings.task.kind}, and its `tasks` does not list one"
        raise RefusedError("min_count" if policy.min_count > 1 else "min_batch", reason)
    if settings.privacy.secure_sums and len({settings.name, *settings.group}) < 2:
        raise RefusedError("secure_group", "it is in no group yet; see `robfed member regroup`")
    if len({settings.name, *settings.group}) < policy.secure_group:
        reason = f"its policy asks for secure sums in groups of {policy.secure_group} or more"
        raise RefusedError("secure_group", reason)
    if not settings.is_private:
        if policy.epsilon is not None:
            raise RefusedError("epsilon", "its policy asks for differential privacy")
    elif policy.group and column_key(policy.group) != column_key(settings.data.group or ""):
        raise RefusedError("group", "its policy protects persons, so data.group must name them")
    elif settings.data.label_type != "class":
        raise RefusedError("epsilon", "differential privacy is for labels that are classes")
    elif Asset.BOUNDED_ROWS in settings.task.lacks() or settings.task.reads_datasets:
        raise RefusedError("epsilon", f"the task {settings.task.kind} has no bounded sensitivity")


def check_group(policy: Policy, data: TableSettings) -> None:
    """Raises `RefusedError` unless the site has reason to believe that `data.group` names persons.

    Whole groups are held out, so a split by a column such as a diagnosis would show that column.
    Noise hides a whole group, and hides one row of it less well.
    """
    group = data.group
    if not group or is_personal(group) or column_key(group) == column_key(policy.group or ""):
        return
    if policy.epsilon or (policy.columns is not None and unlisted(policy, data, [group])):
        raise RefusedError("group", "its policy's `group` does not name the column in data.group")


def check_run(policy: Policy, settings: ClientSettings, shard: Shard) -> None:
    """Raises `RefusedError` if the policy rules out this run on these rows.

    The coordinator is told the reason, so no reason names a count or a column of the site's.
    """
    train = shard.train
    check_settings(policy, settings)
    if policy.columns is not None:
        check_columns(unlisted_columns(policy, settings, shard))
    elif policy.min_count > 1 and is_personal(train.label_column or ""):
        raise RefusedError("min_count", "the label is a personal column")  # no label is withheld
    if settings.is_private:
        return  # `PrivateBehavior` goes by the noisy counts, once it has paid for them
    if not (len(train) or settings.task.pools_sums):  # a study takes its zeros like any sums
        raise RefusedError("where", "data.where selects none of its rows that have a label")
    if not (settings.group or settings.task.needs_every_site):  # a study's totals are what counts
        check_selection_size(shard, settings.data, max(settings.min_count, policy.min_count))
    if max(len(train), 1) < policy.min_rows:  # the default of 1 lets an empty site in
        raise RefusedError("min_rows", "it has fewer rows than its policy asks for")
    if settings.task.reads_datasets and len(train) < settings.min_count:  # it withholds no cell
        raise RefusedError("min_count", "it has too few rows")
    if Asset.ROWS in settings.task.lacks() and len(train) < (policy.min_batch or 0):
        raise RefusedError("min_batch", "it has too few rows")
    # Each part of the shard is checked on its own, because a few validation rows are as exposed as
    # a tiny site.
    if any(part and count_all(part) < policy.min_count for part in vars(shard).values()):
        raise RefusedError("min_count", "it has too few validation or held-out rows")
    labels = train.labels
    holders = holders_by_value(labels, persons_of(train)) if isinstance(labels, Categorical) else ()
    if any(0 < count < policy.min_count for count in holders):
        raise RefusedError("min_count", "too few of its rows have some label")


def check_task(policy: Policy, settings: ClientSettings) -> None:
    if policy.tasks is not None and settings.task.kind not in policy.tasks:
        raise RefusedError("tasks", f"its policy allows only {listing(policy.tasks) or 'none'}")


def check_columns(unlisted: Sequence[str]) -> None:
    if unlisted:
        raise RefusedError("columns", "the run would use a column that its policy does not list")


def unlisted_columns(policy: Policy, settings: ClientSettings, shard: Shard) -> list[str]:
    """Returns the columns that the run would use and the policy does not list.

    They go by the file's own names. The label counts too, or a kit could make any column the label.
    """
    train, data = shard.train, settings.data
    used = list(train.features) if isinstance(train.features, dict) else ["(a matrix)"]
    used.append(train.label_column or settings.data.label or "(the label)")
    return unlisted(policy, data, used)


def unlisted(policy: Policy, data: TableSettings, used: Iterable[str]) -> list[str]:
    """Returns the file's own names of those `used` columns that the policy does not list.

    A derived column is none of the file's. The columns that any expression names are used instead.
    """
    used = data.inputs([*used, *data.sources])
    own_names = {column_key(new): old for old, new in data.rename.items()}
    listed = set(map(column_key, policy.columns or ()))
    used = [own_names.get(column_key(name), name) for name in used]
    return [name for name in used if column_key(name) not in listed]
