"""Turns what the user names (a file, an example, a dict, overrides) into a checked `Config`."""

import copy
import logging
import tomllib
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from robfed import examples
from robfed.config.assignments import parse_override
from robfed.config.whole import Config
from robfed_common.errors import InputError
from robfed_common.settings import files

log = logging.getLogger("robfed")

ConfigSource = str | PathLike[str] | Mapping[str, Any] | Config | None

_PATH_KEYS = ("data.source", "data.test", "data.reference", "start")
_LIST_KEYS = ("byzantine", "sites")


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    """Reads a configuration, applies the overrides, and checks it.

    Each override is `KEY=VALUE`, with a dotted key and a TOML value or a bare word.
    """
    table, origin, folder = _read(source)
    for override in overrides:
        _override(table, override)
    config = files.validate(Config, table, origin=origin, folder=folder)
    _check_attacks_and_rule(config)
    return config.completed()


def _check_attacks_and_rule(config: Config) -> None:
    """Refuses an attack's bad options, and warns of settings that would have no effect."""
    for group in config.clients.byzantine:
        from robfed_client.attacks.catalogue import ATTACKS, checked_options

        checked_options(group)
        if group.scale is not None and not ATTACKS[group.attack].has_scale:
            log.warning("The attack %s has no strength, so its `scale` is ignored.", group.attack)
    defense = config.defense
    is_weighted = defense.weighting in ("size", "fuzzy") and not defense.before
    if is_weighted and defense.rule and not defense.rule.uses_weights:
        log.warning("The rule %s ignores defense.weighting.", defense.rule.kind)


def fresh_folder(source: ConfigSource) -> Path:
    """Returns a path under `runs/` that does not exist yet."""
    name = Path(source).stem if isinstance(source, str | PathLike) else "run"
    stem = f"runs/{name if source is not None else examples.DEMO}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path(stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())


def _read(source: ConfigSource) -> tuple[dict[str, Any], str, Path]:
    if isinstance(source, Config):
        table = source.completed().model_dump(mode="json", exclude_none=True)
        return table, "configuration", Path()
    if isinstance(source, Mapping):
        return copy.deepcopy(dict(source)), "configuration", Path()
    path = Path(examples.DEMO if source is None else source)
    if source is None or (not path.is_file() and str(path) in examples.names()):
        return tomllib.loads(examples.text(str(path))), f"example {path}", Path()
    if not path.exists() and not path.suffix:
        raise InputError(f"{path} is neither a file nor an example. `robfed examples` lists them.")
    return files.read_toml(path), str(path), path.parent


def _override(table: dict[str, Any], override: str) -> None:
    key, value = parse_override(override)
    if key in _PATH_KEYS and isinstance(value, str) and _is_path(key, Path(value)):
        value = str(Path(value).absolute())  # typed in a shell, so relative to its folder

    place: Any = table
    try:
        *parents, last = key.split(".")
        for step in parents:
            if isinstance(place, list) and int(step) == len(place):
                place.append({})
            empty: object = [] if step in _LIST_KEYS else {}
            child = place[int(step)] if isinstance(place, list) else place.get(step, empty)
            place[_index(place, step)] = {"kind": child} if isinstance(child, str) else child
            place = place[_index(place, step)]
        if value is not None:
            place[_index(place, last)] = value
        elif isinstance(place, list) or last in place:
            del place[_index(place, last)]
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot set {key}: the configuration has no such place. "
            "Lists are numbered from 0, as in clients.byzantine.0.attack."
        ) from error


def _is_path(key: str, path: Path) -> bool:
    return path.exists() if key == "start" else path.is_file()


def _index(place: object, step: str) -> Any:
    return int(step) if isinstance(place, list) else step
