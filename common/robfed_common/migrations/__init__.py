"""Brings what earlier releases stored up to today's formats.

Only the loaders call this package, and everything behind them knows today's formats alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from robfed_common.errors import InputError
from robfed_common.migrations import checkpoints, kits, models

Step = Callable[[dict[str, Any], Path], dict[str, Any]]

# From what is stored, and its format, to the step that gives the next format.
STEPS: dict[tuple[str, int], Step] = {
    ("checkpoint", 1): checkpoints.from_format_1,
    ("checkpoint", 2): checkpoints.from_format_2,
    ("client kit", 1): kits.client_from_format_1,
    ("coordinator kit", 1): kits.coordinator_from_format_1,
    ("provision record", 1): kits.record_from_format_1,
    ("model", 1): models.from_format_1,
}


def upgraded(kind: str, version: int, content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Returns the content of the file at `path`, of format `version`, in today's format."""
    try:
        while step := STEPS.get((kind, version)):
            content, version = step(content, path), version + 1
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is no {kind}. Restore it from a copy.") from error
    return content
