"""The order of a model's outputs. A data set numbers its own classes, and its user relies on it."""

from collections.abc import Collection, Sequence

from robfed_common.data.spelling import in_order


def agree_order(
    classes: Collection[str], lists: Sequence[Sequence[str]], liars: int
) -> tuple[str, ...]:
    """Returns the classes in the order that the most sites' lists keep.

    That is the sorted order, unless more sites than `liars` list them otherwise.
    """
    ordered = in_order(classes)
    if sum(tuple(each) != in_order(each) for each in lists) <= liars:
        return ordered
    whole = sorted({tuple(each) for each in lists if set(each) == set(classes)})
    return max([ordered, *whole], key=lambda order: sum(keeps(each, order) for each in lists))


def keeps(own: Sequence[str], order: Sequence[str]) -> bool:
    """Returns whether a site's classes come in this order."""
    remaining = iter(order)
    return all(name in remaining for name in own)
