"""How a site scores a model on its own rows, for each kind of outcome."""

from robfed_common.site_scores.base import Assessor
from robfed_common.site_scores.classes import ManyClasses, TwoClasses
from robfed_common.site_scores.numbers import NumberAssessor
from robfed_common.errors import InputError
from robfed_common.data.outcomes.base import Outcome
from robfed_common.data.outcomes.classes import Classes
from robfed_common.data.outcomes.numbers import Numbers

# Scores are passed around in reports, so this holds even at a site that asks for less.
MIN_COUNT = 3


def assessor_for(outcome: Outcome, min_count: int = MIN_COUNT) -> Assessor:
    min_count = max(min_count, MIN_COUNT)
    if isinstance(outcome, Classes):
        return TwoClasses(min_count) if outcome.size == 2 else ManyClasses(min_count)
    if isinstance(outcome, Numbers):
        return NumberAssessor(min_count, outcome)
    raise InputError("output.validation has no scores for this kind of outcome. Leave it out.")
