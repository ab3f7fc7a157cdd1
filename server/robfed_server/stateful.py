"""The one way in which anything gets into a checkpoint."""

import dataclasses
from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any, Protocol, Self


class Stateful(Protocol):
    def save(self) -> Any:
        """Nested dicts of arrays and JSON values. Arrays are shared: never change one in place."""

    def restore(self, saved: Any) -> None:
        """A key that is missing keeps its default, since an earlier release may have saved it."""


def stored(key: str, default: Any = MISSING, *, factory: Any = MISSING) -> Any:
    """A field of a `Stored`. Its key in checkpoints never changes, whatever the field is called."""
    return dataclasses.field(default=default, default_factory=factory, metadata={"key": key})


class Stored:
    """A dataclass whose every field is `stored`."""

    def save(self) -> dict[str, Any]:
        return {
            key: value.save() if isinstance(value, Stored) else value
            for key, _, value in self._entries()
        }

    def restored(self, saved: Mapping[str, Any]) -> Self:
        changes = {
            name: value.restored(saved[key]) if isinstance(value, Stored) else saved[key]
            for key, name, value in self._entries()
            if key in saved
        }
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _entries(self) -> list[tuple[str, str, Any]]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return [(f.metadata["key"], f.name, getattr(self, f.name)) for f in fields]
