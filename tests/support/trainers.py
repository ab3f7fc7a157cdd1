"""Trainers whose results can be worked out by hand. A site's file holds its rows, a number each."""

import os
import sys

import numpy as np

import robfed


def write_sites(folder, *rows):
    for at, numbers in enumerate(rows):
        np.savetxt(folder / f"s{at}.txt", numbers)
    return [{"name": f"s{at}", "file": str(folder / f"s{at}.txt")} for at in range(len(rows))]


def configuration(folder, rows, name="Halfway", **changes):
    return {
        "rounds": 3,
        "task": {"kind": "trainer", "factory": f"{__file__}:{name}", "dtype": "float64"},
        "clients": {"sites": write_sites(folder, *rows), "per_process": len(rows), "min_count": 1},
        "output": {"report": False},
    } | changes


class Halfway(robfed.Trainer):
    """Moves half of the way to its rows' mean. Its names are ones that robfed's files use too."""

    def __init__(self, data, fault=None):
        self.fault = fault
        if data is not None:
            self.numbers = np.loadtxt(data, ndmin=1)
            self.rows = len(self.numbers)

    def initial(self):
        measured = {"bn/running_var": np.ones(1, np.float32), "batches": np.array(0)}
        return {"coef": np.zeros((2, 1)), "format": np.zeros(()), **measured}

    def fit(self, weights, round):
        weights["coef"] += (self.numbers.mean() - weights["coef"]) / 2
        weights["bn/running_var"][:] = self.numbers.mean() ** 2
        weights["batches"] += self.rows
        if round == 2 and self.numbers[0] == 2:
            weights |= FAULTS[self.fault](weights)
        return weights

    def evaluate(self, weights):
        return {"error": abs(weights["coef"][0, 0] - self.numbers.mean()), "undefined": np.nan}


FAULTS = {
    None: lambda weights: {},
    "extra": lambda weights: {"other": np.zeros(1)},
    "missing": lambda weights: {"coef_": weights.pop("coef")},
    "shape": lambda weights: {"coef": np.zeros(2)},
    "nan": lambda weights: {"coef": weights["coef"] * np.nan},
    "text": lambda weights: {"coef": "words"},
    "raises": lambda weights: weights["absent"],
    "exits": lambda weights: sys.exit("absent"),
    "ragged": lambda weights: {"coef": [[1.0], [1.0, 2.0]]},
    "fraction": lambda weights: {"batches": 0.5},
    "leap": lambda weights: {"batches": 2**60},
}


class Buffered(Halfway):
    """Has the buffers that float32 would spoil, and masks of every role."""

    kept = "own_mask"

    def initial(self):
        mask = np.array([0, -np.inf], np.float32)
        return {
            **{name: mask.copy() for name in ("coef", "mask", "own_mask", "mask.running_mean")},
            "least": np.array([np.finfo(float).min]),
            "running_var": np.linspace(0.7, 3, 50, dtype=np.float32),
            "hashes": np.array([2**64 - 1, 2**63 + 1], np.uint64),
            "tokens": np.array(-(2**62) - 1),
        }

    def fit(self, weights, round):
        assert {weights[name][1] for name in weights if "mask" in name} == {-np.inf}
        weights["coef"][0] += 1
        weights["running_var"] *= 1e-9
        weights["tokens"] += 2**26 + 1
        return weights

    def evaluate(self, weights):
        return {"masked": weights["mask"][1] == -np.inf}


class Personal(Halfway):
    kept = ("head.*",)

    def initial(self):
        return super().initial() | {"head.bias": np.zeros(1)}

    def fit(self, weights, round):
        weights["head.bias"] += self.numbers.mean()
        return super().fit(weights, round)


class Seeded(Personal):
    def fit(self, weights, round):
        weights["format"] += np.random.normal()
        return super().fit(weights, round)


class Erratic(Personal):
    """No seed makes it give the same weights twice."""

    def fit(self, weights, round):
        weights["format"] += int.from_bytes(os.urandom(3)) / 2**24
        return super().fit(weights, round)


def boastful(honest, attackers):
    """Keeps the metrics' names, and inflates their values."""
    lie = honest[0].copy()
    lie[:32] = 1e9 if len(lie) > 1000 else lie[:32]
    return lie
