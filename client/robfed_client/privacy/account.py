"""The privacy that a site has spent: an append-only file, which no coordinator can wind back."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from robfed_client.privacy.policy import Policy, RefusedError
from robfed_common.accounting import epsilon_of
from robfed_common.errors import InputError
from robfed_common.storage import append_line, check_format, sync_to_disk

FORMAT = 1

# For sums of floating-point shares, and the accountant's own tolerance.
SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Charge:
    """`cost` is 1 / σ². `delta` is the chance that a name passes its threshold by noise alone."""

    release: str
    run: str
    cost: float
    delta: float = 0.0


class Account:
    def __init__(self, path: Path, policy: Policy) -> None:
        self._path, self._policy = path, policy
        self._charges: dict[str, Charge] = {}
        self._bytes_read = 0
        self._lock = FileLock(f"{path}.lock")  # another run may be using the same data

    def charge(self, charge: Charge, runs: Collection[str], limit: float) -> None:
        """On disk before it returns, unless paid before. `runs` together may cost `limit`."""
        with self._lock:
            if self.has_paid(charge):
                return
            spent = sum(each.cost for each in self._charges.values() if each.run in runs)
            if spent + charge.cost > limit * SLACK:
                raise RefusedError("epsilon", "this run has spent its privacy.epsilon")
            self.check_room(charge.cost, charge.delta)
            append_line(self._path, {"format": FORMAT, **vars(charge)})
            sync_to_disk(self._path, self._path.parent)

    def has_paid(self, charge: Charge) -> bool:
        self._read()
        return charge.release in self._charges

    def check_room(self, cost: float, delta: float) -> None:
        limit = self._policy.epsilon
        if limit is not None and self.epsilon(cost, delta) > limit * SLACK:
            raise RefusedError("epsilon", "its policy's budget does not leave room for this")

    def epsilon(self, more_cost: float = 0.0, more_delta: float = 0.0) -> float:
        """What has been spent, at the policy's δ."""
        self._read()
        cost = more_cost + sum(each.cost for each in self._charges.values())
        delta = more_delta + sum(each.delta for each in self._charges.values())
        return epsilon_of(cost, self._policy.delta - delta)

    def _read(self) -> None:
        if not self._path.exists():
            return
        with self._lock, self._path.open("r+b") as file:
            file.seek(self._bytes_read)
            for line in file.readlines():
                if not line.endswith(b"\n"):  # torn by a crash, so its reply never left
                    file.truncate(self._bytes_read)
                    return
                charge = self._parse(line)
                self._charges[charge.release] = charge
                self._bytes_read += len(line)

    def _parse(self, line: bytes) -> Charge:
        try:
            fields = dict(json.loads(line))
            check_format(self._path, fields.pop("format"), FORMAT)
            charge = Charge(**fields)
            if not (0 < charge.cost < 1e9 and 0 <= charge.delta < 1):
                raise ValueError("a cost is out of range")
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._path} is damaged, so what this site has spent is unknown. Restore it."
            ) from error
        return charge
