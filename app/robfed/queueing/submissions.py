"""Turns a submitted plan into an analysis. It may name only files and code that the kit holds."""

import ast
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from robfed.deployment.plans import fit_analysis
from robfed.deployment.serving import ServedPlan, own_analysis
from robfed_common.errors import InputError
from robfed_server.kit import read_settings

ORIGIN = "the plan"

_CODE_KEYS = ("factory", "function")


def parse(text: str) -> dict[str, Any] | None:
    """Returns the table of a submitted plan, or None for the kits' own."""
    try:
        return dict(json.loads(text)) if text else None
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{ORIGIN} is not a table of settings") from error


def analysis_for(home: Path, plan: Mapping[str, Any] | None) -> ServedPlan:
    """Checks a plan against the kit in `home`, and returns its analysis."""
    if plan is None:
        return own_analysis(home)
    provisioned = set(_code(read_settings(home).plan.model_dump()))
    named = [
        f"{name.rpartition(':')[0].removesuffix('.py')}.py"
        for name in _code(plan)
        if name not in provisioned
    ]
    if isinstance(data := plan.get("data"), dict):
        named += [data[key] for key in ("test", "reference") if isinstance(data.get(key), str)]
    held = {path.name for path in home.iterdir() if path.suffix != ".pem"}
    for name in named:
        if name not in held:
            raise InputError(
                f"{ORIGIN} names {name!r:.80}, and a submitted plan can use only files in the "
                "coordinator's kit. Copy the file there, and give its name with no folder"
            )
    for name in set(_code(plan)) - provisioned:
        _check_defined(home, name)
    return fit_analysis(home, plan, ORIGIN, home)


def _check_defined(home: Path, name: str) -> None:
    """Refuses code that a kit's file only imports, such as `subprocess.run`."""
    module, _, function = name.rpartition(":")
    if not module.endswith(".py") or function not in _defined(home / module):
        raise InputError(f"{ORIGIN} names {name!r:.80}, which no file of the kit defines")


def _defined(file: Path) -> set[str]:
    try:
        body = ast.parse(file.read_bytes()).body
    except SyntaxError as error:
        raise InputError(f"{file.name} in the kit is not Python: {error.msg}") from error
    return {each.name for each in body if isinstance(each, ast.FunctionDef | ast.ClassDef)}


def _code(settings: object) -> Iterator[str]:
    """Yields the name of all the code that these settings would load."""
    if isinstance(settings, list | tuple):
        for each in settings:
            yield from _code(each)
    elif isinstance(settings, dict):
        for key, value in settings.items():
            if key in _CODE_KEYS and isinstance(value, str):
                yield value
            elif key not in ("options", "data", "clients"):  # their keys may be the user's words
                yield from _code(value)
