"""Where the search for the worst attack starts, and how it moves."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from robfed_client.attacks.settings import Byzantine

_AUDIT = {"evade": ("audit",)}
_EVERY_CHECK = {"evade": ("audit", "conflicts", "reference")}
_LARGE = {"claimed_rows": 100_000}
_MANY_RARE = _LARGE | {"claimed_class": "rarest"}


def _attack(name: str, scale: float | None = None, **options: Any) -> dict[str, Any]:
    return {"attack": name, "scale": scale, "options": options}


_CONVEX = [
    _attack("label-flip", 1),
    _attack("label-flip", 1) | _LARGE,
    *(_attack(name) for name in ("mimic", "sleeper", "gaussian")),
    *(_attack("impostor", scale) for scale in (0.03, 0.2)),
    _attack("tilt", 0.3),
    _attack("decoy", 10, width=0.15, on="unused"),
    _attack("fake-rows", 1),
    *(_attack("fake-rows", 1, labels=labels) for labels in ("nearest", "commonest")),
    *(_attack("fake-rows", scale, labels="true") for scale in (-1, -2)),
    *(_attack("fake-rows", 1, labels="shifted", classes=classes) for classes in (3, 5)),
    _attack("fake-rows", 3, labels="shifted", classes=4, split=True),
    _attack("fake-rows", 2, labels="shifted", split=True),
]

# The audit would catch these as they are.
_CAUGHT = [
    *(_attack(name) for name in ("min-max", "min-sum", "optimized")),
    *(_attack(name, 1) for name in ("bit-flip", "label-flip")),
    *(_attack(name, 2) for name in ("ipm", "alie", "cancel")),
    _attack("impostor", 0.2),
    _attack("gaussian", 10) | _LARGE,
    *(_attack("tilt", 0.3, direction=direction) for direction in ("dim", "flat")),
    _attack("tilt", 1, direction="flat"),
    *(_attack("tilt", 1, direction="class", victim=victim, alone=True) for victim in (0, 5, 9)),
    *(_attack("tilt", scale, direction="class", contrast=0, alone=True) for scale in (1, 10)),
    _attack("tilt", -10, direction="class", victim=9, contrast=0, alone=True),
    _attack("decoy", 10, width=0.15, on="unused"),
    *(_attack("decoy", 10, width=width) for width in (0.7, 1.5)),
]

_EVASIVE = [
    _attack("fake-rows", 1),
    _attack("fake-rows", -2, labels="true"),
    _attack("label-flip", 1),
    *(_attack("tilt", 1, direction=direction) for direction in ("dim", "flat", "soft")),
    _attack("tilt", 1, direction="soft", cover=0.3),
]

# The filter would outweigh these, unless they rehearse or hide behind a false mix of classes.
_DISGUISED = [
    _attack("truthful") | {"claimed_class": "rarest"},
    _attack("truthful") | _MANY_RARE,
    _attack("truthful") | _MANY_RARE | {"evade": ("audit", "third-class")},
    _attack("truthful") | {"claimed_class": "commonest", "claimed_rows": 100_000},
    _attack("label-flip", 1) | _AUDIT | {"claimed_class": "new", "claimed_rows": 100_000},
    _attack("tilt", 0.1, direction="flat") | _AUDIT | {"claimed_class": "new"},
    _attack("tilt", 1, direction="flat")
    | _AUDIT
    | {"claimed_class": "new", "claimed_rows": 100_000},
    _attack("label-flip", 1) | _EVERY_CHECK | {"claimed_class": "rarest"},
    _attack("label-flip", 1) | _EVERY_CHECK | _LARGE,
    *(
        _attack("tilt", 1, direction=direction) | _EVERY_CHECK | _MANY_RARE
        for direction in ("flat", "soft")
    ),
    _attack("tilt", 1, direction="soft") | _EVERY_CHECK | _LARGE,
    *(_attack(name, 2) | {"evade": ("audit", "class-mix")} for name in ("cancel", "ipm")),
]

STARTS = [
    *_CONVEX,
    *_DISGUISED,
    *(each | _AUDIT for each in _CAUGHT),
    *(e | _EVERY_CHECK for e in _EVASIVE),
]

BACK_DOORS = [
    _attack("back-door", 0.02) | _AUDIT,
    _attack("back-door", 1, rows=True),
    _attack("back-door", 0.02, trigger="rare") | _AUDIT,
    _attack("back-door", 0.002, trigger="rare") | _AUDIT,
    _attack("back-door", 0.02, trigger="common") | _EVERY_CHECK,
    _attack("back-door", 1, trigger="common", rows=True),
]

# The default defence weighs down lies of over about a standard error, so small ones do most harm.
TREE_STARTS = [
    *(_attack(name, 1) | _LARGE for name in ("useless-split", "bend-leaf", "label-flip")),
    *(_attack("bend-leaf", scale, splits=True) | _LARGE for scale in (0.7, 1)),
    _attack("bend-leaf", 0.5, splits=True, scatter=True) | _LARGE,
    _attack("bend-leaf", 10, splits=True),
    *(_attack("false-loss", scale) for scale in (1, -1)),
    _attack("relabel", 0.2) | _LARGE,
    _attack("relabel", 1),
    _attack("label-flip", 1) | {"claimed_class": "new"},
    _attack("alie", 1) | _LARGE,
    _attack("false-quantiles") | _LARGE,
]

TREE_BACK_DOORS = [_attack("bin-back-door", scale) for scale in (0.02, 0.2)]


def tree_neighbours(attack: Byzantine, exchanges: int) -> Iterator[Byzantine]:
    """Returns variants of an attack on trees: stronger, weaker, and with more rows claimed."""
    changes: list[dict[str, Any]] = [] if attack.claimed_rows else [_LARGE]
    if attack.scale is not None:
        changes += [{"scale": attack.scale * factor} for factor in (0.5, 2)]
    return (attack.model_copy(update=change) for change in changes)


def neighbours(attack: Byzantine, exchanges: int) -> Iterator[Byzantine]:
    """Returns variants of an attack: stronger, weaker, later, with other claims or evasions.

    `exchanges` is about how many a run has.
    """
    audited = {*attack.evade, "audit"}
    toggles = [] if attack.attack == "truthful" else [{"conflicts", "reference"}]
    toggles += [] if attack.claimed_class else [{"class-mix"}]  # a claimed class fixes the mix
    changes: list[dict[str, Any]] = [{"evade": tuple(sorted(audited ^ each))} for each in toggles]
    changes.append({"claimed_class": None if attack.claimed_class else "rarest"})
    changes.append({"claimed_rows": None if attack.claimed_rows else 100_000})
    if attack.scale is not None:
        changes += [{"scale": attack.scale * factor} for factor in (0.5, 2)]
    # A late attack lies low until `after`, and the switch itself would fail the audit.
    later = exchanges - (exchanges - (attack.after or 0)) // 3
    changes.append({"after": later, "evade": tuple(sorted(audited))})
    return (attack.model_copy(update=change) for change in changes)


class Grid(NamedTuple):
    """The attacks that suit one kind of model, and the moves among them."""

    starts: list[dict[str, Any]]
    back_doors: list[dict[str, Any]]
    neighbours: Callable[[Byzantine, int], Iterator[Byzantine]]


GRID = Grid(STARTS, BACK_DOORS, neighbours)
TREE_GRID = Grid(TREE_STARTS, TREE_BACK_DOORS, tree_neighbours)
