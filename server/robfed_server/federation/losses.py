"""Holds the losses that have come with a round's answers."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from robfed_common.protocol.losses import NAMES
from robfed_common.protocol.messages import Answer


class Reports(NamedTuple):
    """One exchange's vectors of losses, by sender. Of those `asked`, `liars` may be hostile."""

    numbers: dict[str, list[float]]
    asked: int
    liars: int


class RoundLosses:
    """The reports of the latest round's exchanges, in order."""

    def __init__(self) -> None:
        self._round, self._reports = 0, list[Reports]()

    def note(
        self, round_number: int, arrived: Mapping[str, object], valid: Iterable[str], liars: int
    ) -> None:
        if round_number != self._round:
            self._round, self._reports = round_number, []
        answers = {name: each for name in valid if isinstance(each := arrived[name], Answer)}
        size = 2 * len(NAMES)
        numbers = {name: a.losses.tolist() for name, a in answers.items() if len(a.losses) == size}
        if numbers:
            self._reports.append(Reports(numbers, len(answers), liars))

    def of(self, round_number: int) -> list[Reports]:
        return self._reports if round_number == self._round else []
