"""The privacy that a site has spent: an append-only file, which no coordinator can wind back."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from robfed_client.privacy.journal import Journal
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_common.files.storage import check_format
from robfed_common.privacy.accounting import epsilon_of

# Each line of the file has its own format number. A charge is written in format 1, and a step in
# format 2.
CHARGE_FORMAT, STEP_FORMAT = 1, 2

# Limits allow this much for rounding in sums of floating-point shares, and for the accountant's own
# tolerance.
SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Charge:
    """The privacy cost of one release.

    `cost` is 1 / σ². `delta` is the chance that the release is less private than that.
    """

    release: str
    run: str
    cost: float
    delta: float = 0.0


@dataclass(frozen=True)
class Step:
    """A release on a sample, which the charge `paid_by` covers. Both hashes are keyed."""

    sample: str
    result: str
    paid_by: str


class Account:
    """The record of a site's privacy spending, checked against its policy's budget."""

    def __init__(self, path: Path, policy: Policy) -> None:
        self._path, self._policy = path, policy
        self._paid: dict[str, set[tuple[float, float]]] = {}  # each release's cost and δ
        # Totals are kept by run, so that a new charge takes no longer after thousands of others.
        self._costs: dict[str, float] = defaultdict(float)
        self._deltas: dict[str, float] = defaultdict(float)
        self._steps: dict[str, Step] = {}
        self._steps_taken: Counter[str] = Counter()
        remedy = "so what this site has spent is unknown. Restore it from a copy."
        self._journal = Journal(path, remedy, is_sealed=True)
        self._lock = FileLock(f"{path}.lock")  # another run may be using the same data

    def charge(self, charge: Charge, runs: Collection[str], limit: float) -> None:
        """Writes a charge to disk before returning, unless it was paid before.

        Raises `RefusedError` if `runs` together would cost over `limit`, or the policy has no room.
        """
        with self._lock:
            if self.has_paid(charge):
                return
            # `limit` assumes that these runs have spent none of their δ.
            has_spent_delta = any(self._deltas[run] for run in runs)
            spent = sum(self._costs[run] for run in set(runs))
            if has_spent_delta or spent + charge.cost > limit * SLACK:
                raise RefusedError("epsilon", "this run has spent its privacy.epsilon")
            self.check_room(charge.cost, charge.delta)
            self._append(charge, CHARGE_FORMAT)

    def take_step(self, step: Step, limit: int) -> bool:
        """Writes a step to disk before returning, and returns whether it may be released.

        Returns False if its sample has already been used for another result.
        """
        with self._lock:
            self._read()
            if step.sample in self._steps:
                return self._steps[step.sample] == step
            if self._steps_taken[step.paid_by] >= limit:
                raise RefusedError("epsilon", "this run has taken all the steps that it paid for")
            self._append(step, STEP_FORMAT)
            return True

    def has_paid(self, charge: Charge) -> bool:
        """Returns whether this release has been charged at this very price.

        An account may have come with the kit, whose writer can foresee some releases' names.
        """
        self._read()
        return (charge.cost, charge.delta) in self._paid.get(charge.release, ())

    def check_room(self, cost: float, delta: float) -> None:
        """Raises `RefusedError` if this cost and δ would exceed the policy's ε."""
        limit = self._policy.epsilon
        if limit is not None and self.epsilon(cost, delta) > limit * SLACK:
            raise RefusedError("epsilon", "its policy's budget does not leave room for this")

    def epsilon(self, more_cost: float = 0.0, more_delta: float = 0.0) -> float:
        """Returns the ε spent so far, plus any further cost given, at the policy's δ."""
        self._read()
        cost = more_cost + sum(self._costs.values())
        delta = more_delta + sum(self._deltas.values())
        return epsilon_of(cost, self._policy.delta - delta)

    def _append(self, entry: Charge | Step, version: int) -> None:
        self._journal.append({"format": version, **vars(entry)})
        self._read()

    def _read(self) -> None:
        if not self._path.parent.exists():
            return
        with self._lock:
            for entry in map(self._parse, self._journal.news()):
                if isinstance(entry, Charge):
                    self._count(entry)
                else:
                    self._steps[entry.sample] = entry
                    self._steps_taken[entry.paid_by] += 1

    def _count(self, charge: Charge) -> None:
        prices = self._paid.setdefault(charge.release, set())
        if (charge.cost, charge.delta) not in prices:
            prices.add((charge.cost, charge.delta))
            self._costs[charge.run] += charge.cost
            self._deltas[charge.run] += charge.delta

    def _parse(self, fields: dict[str, Any]) -> Charge | Step:
        try:
            check_format(self._path, version := fields.pop("format"), STEP_FORMAT)
            if version == STEP_FORMAT:
                step = Step(**fields)
                if step.paid_by not in self._paid or not isinstance(step.sample, str):
                    raise ValueError("a step that was not paid for")
                return step
            charge = Charge(**fields)
            if not (0 < charge.cost < 1e9 and 0 <= charge.delta < 1):
                raise ValueError("a cost is out of range")
            if not (isinstance(charge.release, str) and isinstance(charge.run, str)):
                raise ValueError("a name is not text")
        except (KeyError, TypeError, ValueError) as error:
            raise self._journal.damage() from error
        return charge
