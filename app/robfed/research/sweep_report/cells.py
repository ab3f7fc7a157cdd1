"""Groups a sweep's runs by the values of some keys, and names the groups as a paper would."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from robfed.config.assignments import parse_override
from robfed.research.sweep import Trial
from robfed_common.text import printable

# The number of attackers is a setting to compare, and all else about them is their own choice.
_ATTACK_KEY = re.compile(r"clients\.byzantine(\.\d+(\.(?!count$).+)?)?")

LONGEST_NAME = 70


def split_keys(trials: Sequence[Trial]) -> tuple[list[str], list[str]]:
    """Returns the varied keys that describe the attack, and the others."""
    attack = [key for key in trials[0].cell if _ATTACK_KEY.fullmatch(key)]
    return attack, [key for key in trials[0].cell if key not in attack]


def grouped(trials: Iterable[Trial], keys: Sequence[str]) -> dict[str, list[Trial]]:
    """Groups the trials by their values of `keys`, and names each group.

    The groups are in the order of the sweep. With no keys there is one, whose name is empty.
    """
    groups: dict[tuple[str, ...], list[Trial]] = {}
    for trial in trials:
        groups.setdefault(tuple(trial.cell[key] for key in keys), []).append(trial)
    names = [printable(", ".join(map(_name, keys, values))) for values in groups]
    names = [name[:LONGEST_NAME] + "…" * (len(name) > LONGEST_NAME) for name in names]
    if len(set(names)) < len(names):
        names = [f"{name} [{place}]" for place, name in enumerate(names, 1)]
    return dict(zip(names, groups.values(), strict=True))


def _name(key: str, text: str) -> str:
    """Returns the label of one varied value.

    A name such as `krum` stands alone, and a number gets its key.
    """
    value, word = parse_override(f"{key}={text}")[1], key.rpartition(".")[2]
    word = "attackers" if re.fullmatch(r"clients\.byzantine\.\d+\.count", key) else word
    if value is None:
        return f"default {word}"
    if value == [] and key == "clients.byzantine":
        return "no attack"
    is_name = isinstance(value, str | dict) or (
        isinstance(value, list) and value and isinstance(value[0], str | dict)
    )
    return _spelled(value) if is_name else f"{word} = {_spelled(value)}"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return " + ".join(map(_spelled, value)) or "none"
    if isinstance(value, dict):
        heads = [key for key in ("before", "rule", "kind", "attack") if value.get(key)]
        head = " + ".join(_spelled(value[key]) for key in heads)
        rest = ", ".join(f"{k} = {_spelled(each)}" for k, each in value.items() if k not in heads)
        return f"{head} ({rest})" if head and rest else head or rest or "default"
    return str(value).lower() if isinstance(value, bool) else str(value)
