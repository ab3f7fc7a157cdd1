"""What each step of the default defence earns: it is taken out, under the attack that it stops.

    python benchmarks/defence_steps.py [STEP...]

No setting removes a step, so these runs are made in this process. Each figure is a mean of seeds
0 and 1, and a run that ends as contested has none.
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from nobody_lies import QUIET
from worst_case import SETTINGS, digits

from robfed.config.loading import load_config
from robfed.simulation.running import simulate
from robfed_common.defense import chain
from robfed_common.errors import RunError

MANY, AUDIT = "claimed_rows=100000", "evade=['audit']"
COUNTS = f"attack='truthful', claimed_class='rarest', {MANY}"
INVENTED = f"attack='tilt', scale=1, options={{direction='flat'}}, claimed_class='new', {MANY}"
NETWORK = [*digits("classify", 3, "task.model=mlp", "algorithm=sgd"), "data.label_noise=0"]

# For each step: the setting, the attack and the metric.
TRIALS = {
    "limit-lengths": (SETTINGS["magic-0.1-6"], f"attack='gaussian', scale=1e6, {AUDIT}", "auc"),
    "cap-counts": (SETTINGS["magic-1-3"], f"attack='label-flip', {MANY}", "accuracy"),
    "vote-on-shares": (SETTINGS["bank-0.1-3"], COUNTS, "accuracy"),
    "filter": (SETTINGS["magic-1-6"], "attack='fake-rows'", "accuracy"),
    "contest": (SETTINGS["magic-0.1-6"], f"attack='label-flip', {MANY}", "accuracy"),
    "vote-again": (SETTINGS["bank-0.1-6"], COUNTS, "accuracy"),
    "limit-narrow-classes": (
        [*SETTINGS["mnist-0.1-6"], "rounds=40"],
        f"{INVENTED}, {AUDIT}",
        "accuracy",
    ),
    "confine-narrow-classes": (SETTINGS["magic-1-3"], f"{INVENTED}, {AUDIT}", "accuracy"),
    "clip-features": (
        [*SETTINGS["regularization"], "rounds=60"],
        f"attack='back-door', options={{trigger='rare'}}, {AUDIT}",
        "back_door_success",
    ),
    "trust": (SETTINGS["magic-reference"], "attack='label-flip'", "accuracy"),
    "spectral-trim": (NETWORK, "attack='ipm', scale=10", "accuracy"),
}


def score(setting: list[str], attack: str, metric: str, seed: int) -> float | None:
    example, *keys = setting
    hostile = load_config(example, keys).defense.max_byzantine
    keys += [*QUIET, f"seed={seed}", f"clients.byzantine=[{{count={hostile}, {attack}}}]"]
    with tempfile.TemporaryDirectory() as folder:
        with suppress(RunError):
            simulate(load_config(example, keys), Path(folder), transport="memory")
        summary = json.loads(Path(folder, "summary.json").read_text())
    return None if summary["status"] == "contested" else summary["metrics"].get(metric, 0.0)


def figure(step: str) -> str:
    scores = [each for seed in (0, 1) if (each := score(*TRIALS[step], seed)) is not None]
    mean = f"{sum(scores) / len(scores):.3f}" if scores else "none"
    return f"{mean} ({2 - len(scores)} contested)"


if __name__ == "__main__":
    for name in sys.argv[1:] or TRIALS:
        whole = figure(name)
        with patch.object(chain, "CHAIN", [step for step in chain.CHAIN if step.name != name]):
            print(f"{name}: {TRIALS[name][2]} {whole} with it, {figure(name)} without", flush=True)
