"""Checks, before training, that the user's problem suits the labels that the sites hold."""

from collections.abc import Iterator, Sequence

import numpy as np

from robfed_common.data.profile import Profile
from robfed_common.data.schema import Schema
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.training.settings import TrainingTask

# Shares of the label's variance that lie between the sites.
SKEWED, SEPARATED = 0.25, 0.9


def label_warnings(
    task: TrainingTask, schema: Schema, seed: int, profiles: Sequence[Profile], liars: int
) -> Iterator[str]:
    """Yields warnings, or raises `InputError` if the problem could learn next to nothing."""
    names = schema.classes
    are_indices = task.reads_datasets and all(map(str.isdecimal, names))
    if are_indices and set(names) != set(map(str, range(len(names)))):
        yield (
            f"The model's outputs stand for the labels {listing(names)}, so a label is not its "
            "output's index. To make it so, list every number from 0 in data.classes."
        )
    if not task.code or (skew := label_skew(profiles, liars)) < SKEWED:
        return
    if mixing := task.problem(schema, seed).row_mixing():
        finding = (
            f"{skew:.0%} of the label's variance lies between the sites, and a minibatch has the "
            f"rows of one site alone, so that signal is lost to {mixing}."
        )
        if skew > SEPARATED:
            raise InputError(finding)
        yield finding


def label_skew(profiles: Sequence[Profile], liars: int) -> float:
    """Returns the share of the label's variance that lies between sites, from 0 to 1.

    The `liars` most uniform sites are left out, and no claim of rows counts above the next largest.
    """
    classes = sorted({name for profile in profiles for name in profile.classes})

    def moments(profile: Profile) -> tuple[float, int, list[float]]:
        if profile.target:
            return profile.target[0].deviation ** 2, profile.rows, [profile.target[0].mean]
        counts = dict(zip(profile.classes, profile.class_counts, strict=True))
        shares = [counts.get(name, 0) / profile.rows for name in classes]
        return 1 - sum(share**2 for share in shares), profile.rows, shares

    told = (profile for profile in profiles if profile.target or profile.classes)
    if len(kept := sorted(map(moments, told))[liars:]) <= liars + 1:
        return 0.0
    variances, rows, means = map(np.array, zip(*kept, strict=True))
    weights = rows.clip(max=np.sort(rows)[-1 - liars])
    distances = ((means - np.average(means, 0, weights)) ** 2).sum(axis=1)
    between = distances.clip(max=np.sort(distances)[-1 - liars]) @ weights
    return float(between / (between + variances @ weights or 1))
