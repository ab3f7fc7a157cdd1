"""The one way in which anything gets into a checkpoint.

A key is stored, so renaming one, or adding one, takes a step in `robfed_common.migrations`.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, Self, cast


class Stateful(Protocol):
    """Anything that a checkpoint saves and restores."""

    def save(self) -> Any:
        """Returns nested dicts of arrays and JSON. Arrays are shared: never change one in place."""

    def restore(self, saved: Any) -> None: ...


class Stored:
    """A dataclass that a checkpoint holds, each field under its own name."""

    def save(self) -> dict[str, Any]:
        return {
            name: value.save() if isinstance(value, Stored) else value
            for name, value in self._entries()
        }

    def restored(self, saved: Mapping[str, Any]) -> Self:
        """Returns a copy with the saved values. A field that was not saved keeps its value."""
        changes = {
            name: value.restored(saved[name]) if isinstance(value, Stored) else saved[name]
            for name, value in self._entries()
        }
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _entries(self) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in _field_names(cast(Any, type(self)))]


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


@dataclass(frozen=True, kw_only=True)
class Progress(Stored):
    """What a run carries from one round to the next."""

    converged: bool = False
