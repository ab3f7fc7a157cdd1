"""Which features go together. Each declares what it needs of a run, and what it removes."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import permutations


class Asset(Enum):
    """Something that a run has unless a feature removes it. Its value words the refusal."""

    # Of the replies.
    EXACT_REPLIES = "replies with no noise"
    SINGLE_REPLIES = "single sites' replies"
    EXACT_GRADIENTS = "gradients of all the rows, at full precision"
    BOUNDED_ROWS = "a bound on how far one row can move a reply"
    ALIKE_REPLIES = "replies whose entries mean the same at every site"
    SHORT_NUMBERS = "replies in 16 bits"
    # Of the federation.
    EVERY_SITE = "every site in every round"
    SEVERAL_GROUPS = "several groups to draw from"
    DEFENSE = "replies that the defence combines"
    REFERENCE = "a rule that judges replies by a reference"
    OWN_REPLIES = "a coordinator that can answer its own requests"
    HONEST_SITES = "sites that are all taken at their word"
    # Of the task.
    TRAINING = "a model that is trained on gradients"
    OWN_LOOP = "a trainer with a loop of its own"
    TREES = "a model of trees"
    ROWS = "rows and labels that robfed reads itself"
    ONE_LEVEL = "a problem with one level"
    TWO_LEVELS = "a problem with an upper level"
    CONVEXITY = "a convex problem"
    KNOWN_PENALTY = "a penalty that the coordinator knows"
    NO_STATISTICS = "a model without running statistics"
    CLASS_LABELS = "a label that is a class"
    NO_CENSORING = "outcomes that are never censored"
    PLAIN_COURSE = "training that runs from the task's first model to its last round"
    PREDICTIONS = "a model that predicts"


@dataclass(frozen=True)
class Feature:
    """A choice that a user has made, named as they wrote it.

    `remedy` is an alternative to leaving the feature out, such as "use GroupNorm".
    """

    name: str
    needs: Collection[Asset] = ()
    removes: Collection[Asset] = ()
    remedy: str = ""


def conflicts(features: Iterable[Feature]) -> Iterator[str]:
    """Yields a refusal for each feature that needs what another one removes."""
    for one, other in permutations(features, 2):
        if lost := [asset for asset in one.needs if asset in other.removes]:
            remedies = filter(None, ["Leave one of them out", one.remedy, other.remedy])
            yield (
                f"{one.name} needs {lost[0].value}, and {other.name} rules that out. "
                f"{', or '.join(remedies)}"
            )


def first_conflict(features: Iterable[Feature]) -> str | None:
    return next(conflicts(features), None)
