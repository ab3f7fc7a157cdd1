"""How a site scores a model on its own rows, for each kind of outcome."""

from dataclasses import replace
from typing import Protocol, runtime_checkable

from robfed_common.data.outcomes.base import Outcome
from robfed_common.data.outcomes.classes import Classes
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.errors import InputError
from robfed_common.site_scores.base import Assessor
from robfed_common.site_scores.classes import ManyClasses, TwoClasses
from robfed_common.site_scores.numbers import NumberAssessor
from robfed_common.tasks.predictor import Predictor

# Scores are passed around in reports, so this minimum holds even at a site that asks for less.
MIN_COUNT = 3


@runtime_checkable
class HasAssessor(Protocol):
    """A predictor whose kind of outcome does not say how to score it."""

    def assessor(self, min_count: int) -> Assessor: ...


def assessor_of(predictor: Predictor, min_count: int = MIN_COUNT) -> Assessor:
    """Returns the assessor of a model's predictions."""
    if isinstance(predictor, HasAssessor):
        return predictor.assessor(max(min_count, MIN_COUNT))
    return replace(assessor_for(predictor.schema.outcome, min_count), event=predictor.event)


def assessor_for(outcome: Outcome, min_count: int = MIN_COUNT) -> Assessor:
    """Returns the assessor for this kind of outcome, with a `min_count` of at least 3."""
    min_count = max(min_count, MIN_COUNT)
    if isinstance(outcome, Classes):
        return TwoClasses(min_count) if outcome.size == 2 else ManyClasses(min_count)
    if isinstance(outcome, Numbers):
        return NumberAssessor(min_count, outcome)
    raise InputError("output.validation has no scores for this kind of outcome. Leave it out.")
