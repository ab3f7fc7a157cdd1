"""The sites' part of a plan. Whatever `Proposal` has no key for comes from the site's kit."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from robfed_client.privacy.own_reading import FILE_KEYS
from robfed_client.privacy.policy import RefusedError
from robfed_client.settings import ClientSettings
from robfed_common.catalogue import AnyTask
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key
from robfed_common.errors import InputError
from robfed_common.privacy.settings import Delta, Epsilon, Privacy
from robfed_common.protocol.allowance import Allowance
from robfed_common.protocol.cover import Cover
from robfed_common.settings import files
from robfed_common.settings.base import Natural, Share
from robfed_common.tasks.base import Task
from robfed_common.trainer.settings import TrainerSettings
from robfed_common.training.settings import CustomSettings

# Policies store a plan's code, so a key that a release adds must not change its text. These keys of
# `[task]` are always stated, and any other only where it differs from its default.
_STATED_KEYS = {
    *("kind", "dtype", "model", "hidden", "l2", "factory", "options"),
    *("covariates", "event", "reference", "errors", "family", "offset", "exposure"),
    *("site_effects", "time", "by", "times"),
}


class Proposal(Cover):
    """The settings that a coordinator may propose to the sites in a plan."""

    format: Literal[1] = 1
    seed: Natural
    held_out_share: Share
    epsilon: Epsilon | None
    delta: Delta
    data: TableSettings
    task: AnyTask
    allowance: Allowance


def propose(settings: ClientSettings, cover: Cover | None = None) -> str:
    """Returns the sites' part of a plan as JSON, with no path of the coordinator's machine."""
    changed = settings.task.model_dump(exclude_defaults=True).keys()
    stated = _STATED_KEYS | {"outer"} if settings.task.weighs_rows else _STATED_KEYS
    task = settings.task.model_dump(mode="json", include=stated | changed)
    if settings.task.code is not None:
        task["factory"] = _short_name(settings.task.code)
    table = {
        "format": 1,
        "seed": settings.seed,
        "held_out_share": settings.held_out_share,
        "epsilon": settings.privacy.epsilon,
        "delta": settings.privacy.delta,
        "data": settings.data.model_dump(mode="json", exclude=FILE_KEYS, exclude_defaults=True),
        "task": task,
        "allowance": settings.allowance.model_dump(mode="json", exclude_none=True),
    }
    return json.dumps((cover.cover() if cover else {}) | table, ensure_ascii=False)


def cover_of(text: str) -> Cover:
    """Returns the title, purpose and requester of a plan, or none of them if it is unreadable."""
    with suppress(RecursionError, TypeError, ValueError):
        table = dict(json.loads(text))
        return Cover(**{key: table.get(key) for key in Cover.model_fields})
    return Cover()


def plan_code(text: str) -> str:
    """Returns the code by which an operator approves a plan.

    It is long enough that no coordinator can find two plans with one code.
    """
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def analysis_of(text: str) -> str:
    """Returns a plan's text without its allowance and its cover. A run's folders are known by that.

    Its code approves the analysis with any number of rounds, as policies from before allowances do.
    """
    with suppress(RecursionError, TypeError, ValueError):
        if (table := dict(json.loads(text))).pop("allowance", None) is not None:
            analysis = {key: table[key] for key in table if key not in Cover.model_fields}
            return json.dumps(analysis, ensure_ascii=False)
    return text


def under_plan(kit: ClientSettings, text: str, factory: str | None) -> ClientSettings:
    """Returns the kit's settings as changed by the plan in `text`, or refuses the plan.

    `text` is untrusted. `factory` is the code that the site's operator has named.
    """
    try:
        table = dict(json.loads(text))
        data, task = dict(table["data"]), dict(table["task"])
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError("The plan is not one that this robfed can read.") from error
    if taken := FILE_KEYS & data.keys():
        raise RefusedError("data", f"only its kit may set data.{min(taken)}")
    table["data"] = data | kit.data.model_dump(include=FILE_KEYS)
    table["task"] = _own_task(task, factory) if task.get("kind") in ("custom", "trainer") else task
    table.setdefault("allowance", kit.allowance)
    # With no folder, no validator looks at this machine's files.
    plan = files.validate(Proposal, table, origin="The plan", folder=None)
    privacy = kit.privacy.model_copy(update={"epsilon": plan.epsilon, "delta": plan.delta})
    if is_looser(privacy, kit.privacy):
        raise RefusedError("epsilon", "the plan is less private than its kit")
    if kit.data.group and column_key(kit.data.group) != column_key(plan.data.group or ""):
        raise RefusedError("group", "the plan changes its kit's data.group")
    changes = {
        key: getattr(plan, key) for key in ("seed", "held_out_share", "data", "task", "allowance")
    }
    return kit.model_copy(update=changes | {"privacy": privacy})


def is_looser(plan: Privacy, kit: Privacy) -> bool:
    """Returns whether the plan is less private than the kit."""
    if kit.epsilon is None:
        return False
    return plan.epsilon is None or plan.epsilon > kit.epsilon or plan.delta > kit.delta


def _own_task(task: dict[str, Any], factory: str | None) -> Task:
    """Returns the plan's custom task, with the operator's `factory` as its code.

    The plan's name for the code is never loaded. It is only compared with the operator's, so that
    the site does not solve a different problem.
    """
    if factory is None or task.get("factory") != _short_name(factory):
        raise RefusedError("factory", "its operator has not named the plan's code with --factory")
    table = task | {"factory": factory}
    kind: type[Task] = TrainerSettings if task["kind"] == "trainer" else CustomSettings
    return files.validate(kind, table, origin="The plan", folder=Path())


def _short_name(function: str) -> str:
    """Shortens a name such as `/study/ridge.py:build` to `ridge:build`, on any system."""
    module, _, name = function.rpartition(":")
    return f"{PureWindowsPath(module).name.removesuffix('.py')}:{name}"
