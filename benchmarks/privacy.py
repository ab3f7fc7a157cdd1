"""The accuracies of docs/measurements.md, through `robfed run`.

    python benchmarks/privacy.py [NAME...]

A NAME picks the settings whose names start with it. Adult is read from $ROBFED_DATA/tabular/adult/.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import robfed

_ADULT = Path(os.environ.get("ROBFED_DATA", ""), "tabular/adult").absolute()
_COLUMNS = [
    "age",
    "work",
    "weight",
    "school",
    "years",
    "marital",
    "job",
    "family",
    "race",
    "sex",
    "gain",
    "loss",
    "hours",
    "land",
    "y",
]

PRIVATE = ["digits-cleaning", "data=", "task=", "clients=", "privacy.epsilon=1"]
ADULT = [*PRIVATE, f"data.source={_ADULT / 'adult.data'}", f"data.test={_ADULT / 'adult.test'}"]
ADULT += [f"data.columns={_COLUMNS}", "clients.count=8"]
MNIST = [*PRIVATE, "data.source=mnist", "clients.count=16"]
CLEANING = ["mnist-cleaning", "algorithm=", "defense={max_byzantine=3}", "privacy.secure_sums=2"]
ATTACKS = ("bit-flip", "label-flip", "alie", "min-max", "fake-rows", "tilt")

SETTINGS = {
    "adult": (ADULT, "auc"),
    **{
        f"adult-{attack}": ([*ADULT, f"clients.byzantine=[{{attack='{attack}'}}]"], "auc")
        for attack in ATTACKS
    },
    "mnist": (MNIST, "accuracy"),
    "mlp": ([*MNIST, "task.model=mlp"], "accuracy"),
    **{
        f"cleaning-{attack}": ([*CLEANING, f"clients.byzantine.0.attack={attack}"], "noise_f1")
        for attack in ATTACKS[:3]
    },
}


def score(example: str, *settings: str, metric: str) -> float | None:
    command = [sys.executable, "-m", "robfed", "run", example, "--transport", "memory"]
    for setting in (*settings, "output={baselines=false, report=false, evaluate_every=1000}"):
        command += ["--set", setting]
    with tempfile.TemporaryDirectory() as out:
        if (done := subprocess.run([*command, "--out", out], capture_output=True)).returncode:
            sys.exit(done.stderr.decode())
        return robfed.Result(out).metrics[metric]


if __name__ == "__main__":
    for name, (settings, metric) in SETTINGS.items():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            scores = [score(*settings, f"seed={seed}", metric=metric) for seed in range(3)]
            print(name, metric, *(f"{each:.4f}" for each in scores), flush=True)
