"""Whether it is plain which of a label's values is the event."""

import re
from collections.abc import Sequence

from robfed_common.data.spelling import listing, quote
from robfed_common.errors import InputError
from robfed_common.studies.cohort import CENSORED
from robfed_common.studies.settings import StudySettings, SurvivalSettings

_YES = re.compile(r"1|t(rue)?|y(es)?", re.I)
_DEATH = re.compile(r"(\d\W+)?(dead|death|died|deceased|event|relapsed?)", re.I)
_NO_EVENT = re.compile(r"0|f(alse)?|no?|(\d\W+)?(alive|living|censored|survived|no event)", re.I)
# Under such a name, 1 may mean that there was no event.
_CENSORING = re.compile(r"cnsr|cens|alive|living|surviv|free", re.I)


def settle_event(
    task: StudySettings, label: str, classes: Sequence[str]
) -> tuple[tuple[str, ...], list[str]]:
    """Returns the classes and any warning, or asks for `task.event` where it is not plain.

    With no `task.event`, the event is the second class.
    """
    has_time = isinstance(task, SurvivalSettings) and task.time
    if has_time and len(classes) == 1 and (task.event or classes[0]) == classes[0]:
        classes = (CENSORED, *classes)
    if task.event or len(classes) != 2 or task.label_type != "class":
        return tuple(classes), []
    first, second = classes
    is_reversed = has_time and _CENSORING.search(label) and not _DEATH.fullmatch(second)
    is_plain = _YES.fullmatch(second) or _DEATH.fullmatch(second)
    if is_plain and (first == CENSORED or _NO_EVENT.fullmatch(first)) and not is_reversed:
        return tuple(classes), []
    if has_time and ((first, second) != ("1", "2") or is_reversed):
        raise InputError(
            f"It is not plain which value of {quote(label)} is the event: it has "
            f"{listing([each for each in classes if each != CENSORED])}. Name it in task.event."
        )
    return tuple(classes), [
        f"The event is taken to be {quote(second)} in {quote(label)}, and not {quote(first)}. "
        "To say so, or to change it, set task.event."
    ]
