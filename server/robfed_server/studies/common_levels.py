"""Classes and categories that enough sites hold to be real.

In a study, one invented class or reference level would leave nothing to estimate.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from robfed_common.data.profile import Profile
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key


def with_common_levels(
    tables: TableSettings, profiles: Collection[Profile], max_byzantine: int
) -> TableSettings:
    """Returns settings that fix the classes and categories to those that over f sites hold."""

    def common(lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
        holders = Counter(name for names in lists for name in names)
        return tuple(name for name, count in holders.items() if count > max_byzantine)

    lists: dict[str, list[tuple[str, ...]]] = {}
    for column in (column for profile in profiles for column in profile.columns):
        if column.present and not column.is_number:
            lists.setdefault(column_key(column.name), []).append(column.categories)
    fixed = set(map(column_key, tables.categories))
    voted = {k: common(v) for k, v in lists.items() if len(v) > max_byzantine and k not in fixed}
    classes = tables.classes or common(profile.classes for profile in profiles) or None
    return tables.model_copy(update={"classes": classes, "categories": tables.categories | voted})
