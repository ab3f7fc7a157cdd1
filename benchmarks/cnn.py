"""The figures of docs/measurements.md: examples/cnn.toml through `robfed run`.

    python benchmarks/cnn.py SETTING [ATTACK...]
    python benchmarks/cnn.py byzfl PYTHON

The second form trains under one rule and one attack, first here and then in ByzFL, which PYTHON
must be able to import. `make .venv-peers/.installed` gives such a Python.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from robfed.config.loading import load_config
from robfed.simulation.sources import load_source

EXAMPLE = Path(__file__).parents[1] / "examples/cnn.toml"

# The similarity, the number of hostile clients, and further settings.
SETTINGS = {
    "mixed": (0.33, 4),
    "sorted": (0, 2),
    "reference": (0, 4, "data.reference=100"),
}
ATTACKS = {
    "sign-flip": 'attack="ipm", scale=1',
    "ipm": 'attack="ipm", scale=2',
    **{
        name: f'attack="{name}"'
        for name in ("optimized", "alie", "label-flip", "mimic", "cancel", "min-max", "tilt")
    },
    "decoy": 'attack="decoy"',
    "fake-rows": 'attack="fake-rows"',
}


def timed(*command: object) -> tuple[str, float]:
    """What it prints, and its seconds of processor time."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def train(attack: str, similarity: float, hostile: int, *more: str) -> str:
    settings = [f"data.partition.similarity={similarity}", f"defense.max_byzantine={hostile}"]
    settings += [f"clients.byzantine=[{{count={hostile}, {ATTACKS[attack]}}}]"]
    settings += [f"clients.count={10 + hostile}", "output.evaluate_every=800", *more]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "robfed", "run", EXAMPLE, "--transport", "memory"]
        _, seconds = timed(*command, "--out", folder, *(f"--set={each}" for each in settings))
        summary = json.loads(Path(folder, "summary.json").read_text())
    return f"{summary['metrics']['accuracy']:.4f} in {seconds:.0f} s"


def beside_byzfl(python: str) -> None:
    rule = "defense.rule=trimmed-mean", "defense.before=['arc', 'nnm']", "defense.weighting=uniform"
    for seed in range(3):
        found = train("sign-flip", 0.33, 4, *rule, "algorithm.schedule=constant", f"seed={seed}")
        print("robfed, seed", seed, found, flush=True)
    config = load_config(EXAMPLE)
    source = load_source(config.data)
    with tempfile.TemporaryDirectory() as folder:
        file, rows = Path(folder, "rows.npz"), {}
        for prefix, part in ("", source.train), ("test_", source.test):
            rows |= {f"{prefix}X": part.features, f"{prefix}y": part.labels.codes}
        np.savez(file, **rows)
        script = Path(__file__).parent / "speed/contenders/byzfl_cnn.py"
        accuracy, seconds = timed(python, script, file, config.rounds)
    print(f"ByzFL {float(accuracy):.4f} in {seconds:.0f} s")


if __name__ == "__main__":
    name, *words = sys.argv[1:]
    if name == "byzfl":
        beside_byzfl(*words)
    else:
        for attack in words or ATTACKS:
            print(name, attack, train(attack, *SETTINGS[name]), flush=True)
