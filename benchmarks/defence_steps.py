"""What each step of the default defence earns: the search's worst loss with it, and without.

    python benchmarks/defence_steps.py [STEP...]

No setting removes a step, so the runs are made in this process.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest.mock import patch

from worst_case import SETTINGS, digits, siege

from robfed.research import runner
from robfed.research.attack_search import AttackSearch
from robfed.research.one_run import Job, run_one
from robfed_common.defense import chain

SMALL = {
    "magic-0.1-6": [*SETTINGS["magic-0.1-6"], "seed=1"],  # where liars outnumber a class
    "digits-0.1-6": siege(0.1, 6, "data.source=digits", "data.train=1400", "rounds=60"),
    "back-door": [*SETTINGS["regularization"], "rounds=40"],
    "network": [*digits("classify", 3, "task.model=mlp", "algorithm=sgd"), "rounds=150"],
}
# The setting in which each step has most to do.
TRIALS = {
    "limit-lengths": "magic-0.1-6",
    "cap-counts": "network",
    "vote-on-shares": "digits-0.1-6",
    "filter": "magic-1-6",
    "limit-narrow-classes": "digits-0.1-6",
    "vote-again": "magic-1-6",
    "contest": "magic-0.1-6",
    "confine-narrow-classes": "magic-1-6",
    "limit-narrow-sides": "digits-0.1-6",
    "clip-features": "back-door",
    "trust": "magic-reference",
    "spectral-trim": "network",
}


def in_this_process(work: list[Job], *_: object) -> Iterator[tuple[Job, str | None]]:
    for folder, config in work:
        settings = config.model_dump(mode="json", exclude_none=True)
        yield (folder, config), run_one(str(folder), settings)


@cache
def worst(setting: str, without: str | None) -> str:
    """Returns the points lost, or the success of a back door on unused or rare features."""
    example, *keys = (SETTINGS | SMALL)[setting]
    metrics = ["accuracy", "auc"] if setting.startswith("magic") else ["accuracy"]
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(chain, "CHAIN", [step for step in chain.CHAIN if step.name != without]),
        patch.object(runner, "_execute", in_this_process),
    ):
        search = AttackSearch(example, keys, Path(out), jobs=1)
        found = search.run(metrics, seeds=3, trial_rounds=12, back_doors=setting == "back-door")
        doors = [
            door for door in found.back_doors if door.attack.options.get("trigger") != "common"
        ]
        if doors:
            return f"{max(max(door.scores('back_door_success')) for door in doors):.0%}"
        first = found.attacks[0]
        return f"{100 * first.fall(found.honest, metrics):.1f} ({first.attack.attack})"


if __name__ == "__main__":
    for name in sys.argv[1:] or TRIALS:
        whole, rest = (worst(TRIALS[name], each) for each in (None, name))
        print(f"{name}, in {TRIALS[name]}: {whole} with it, {rest} without", flush=True)
