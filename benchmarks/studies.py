"""The figures of docs/measurements.md.

    python benchmarks/studies.py coverage [STUDIES]

`coverage` runs logistic regressions on 10 honest sites and 2 liars. The liars know the truth and
every honest site's estimate, and search a grid of lies: once to make the interval miss, and once
to widen it.
"""

import itertools
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

import robfed
from robfed_server.studies.robust import SiteEstimates

HONEST, LIARS, ROWS = 10, 2, 300
TRUTH = np.array([-0.5, 0.5, -0.3])
# A lie is an estimate, in an honest site's standard errors from the truth, and its own error.
LIES = list(itertools.product((-50, -4, -3, -2, -1, 0, 1, 2, 3, 4, 50), (1e-3, 1, 30)))
PAIRS = np.array(list(itertools.combinations_with_replacement(LIES, LIARS)))


class Claim:
    """An attack by which each liar claims one estimate and one standard error, for every term."""

    def __init__(self, estimates: list[list[float]], errors: list[float]) -> None:
        self.estimates, self.precisions = (
            np.array(estimates),
            np.array(errors)[:, None] ** -2 / ROWS,
        )

    def __call__(self, given: robfed.AttackInput) -> np.ndarray:
        if given.part == "score":
            return self.precisions * (self.estimates - (given.model if len(given.model) else 0))
        if given.part == "information":
            return self.precisions * np.eye(len(TRUTH))[np.triu_indices(len(TRUTH))]
        return given.honest.mean(axis=0)


def logistic(rows: np.ndarray) -> tuple[float, float]:
    """The first covariate's estimate and standard error, by Newton's method."""
    design, fitted = np.column_stack([np.ones(len(rows)), rows[:, :-1]]), np.zeros(len(TRUTH))
    for _ in range(8):
        chances = 1 / (1 + np.exp(-design @ fitted))
        covariance = np.linalg.inv(design.T * (chances * (1 - chances)) @ design)
        fitted = fitted + covariance @ design.T @ (rows[:, -1] - chances)
    return fitted[1], covariance[1, 1] ** 0.5


def worst_lies(sites: np.ndarray) -> dict[str, dict[str, list[object]]]:
    estimates, errors = np.array(list(map(logistic, sites))).T[..., None].repeat(len(PAIRS), 2)
    shifts, claimed = errors.mean() * PAIRS.T
    both = np.vstack([estimates, TRUTH[1] + shifts]), np.vstack([errors, claimed])
    lower, upper = SiteEstimates(*both, LIARS).interval()
    chosen = {
        "miss": np.maximum(lower - TRUTH[1], TRUTH[1] - upper).argmax(),
        "widen": (upper - lower).argmax(),
    }
    return {
        aim: {
            "estimates": (TRUTH + shifts[:, at, None]).tolist(),
            "errors": claimed[:, at].tolist(),
        }
        for aim, at in chosen.items()
    }


def one_study(seed: int, folder: Path) -> list[tuple[bool, float]]:
    """For each aim: whether the interval covers, and its width over the honest pooled one's."""
    random = np.random.default_rng(seed)
    covariates = random.normal(size=(HONEST, ROWS, 2)) @ [[1, 0.5], [0, 0.87]]
    outcomes = random.logistic(size=(HONEST, ROWS)) < TRUTH[0] + covariates @ TRUTH[1:]
    sites = np.dstack([covariates, outcomes])
    for at, rows in enumerate(sites):
        np.savetxt(folder / f"{at}.csv", rows, "%.8g", ",", header="a,b,y", comments="")
    found, (_, pooled_error) = [], logistic(sites.reshape(-1, 3))
    for aim, options in worst_lies(sites).items():
        attack = {"attack": "custom", "function": f"{__file__}:Claim", "options": options}
        config = {
            "data": {"label": "y", "scales": {"a": [0, 1], "b": [0, 1]}},
            "task": "glm",
            "defense": {"max_byzantine": LIARS},
            "clients": {
                "sites": [{"name": f"s{at}", "file": folder / f"{at}.csv"} for at in range(HONEST)],
                "byzantine": [{"count": LIARS, **attack}],
            },
            "output": {"report": False},
        }
        row = robfed.run(config, out=folder / aim, transport="memory").tables["estimates"][1]
        width = (row["upper"] - row["lower"]) / (2 * 1.959964 * pooled_error)
        found.append((row["lower"] <= TRUTH[1] <= row["upper"], width))
    return found


def coverage(studies: int = 1000) -> None:
    logging.getLogger("robfed").setLevel(logging.ERROR)
    found = []
    for seed in range(studies):
        with tempfile.TemporaryDirectory() as folder:
            found.append(one_study(seed, Path(folder)))
    for aim, (covers, widths) in zip(("miss", "widen"), np.moveaxis(found, 0, 2), strict=True):
        most = f"{np.quantile(widths, 0.95):.2f} at the 95th centile, {widths.max():.2f} at most"
        print(f"to {aim}: coverage {covers.mean():.3f}; width {widths.mean():.2f}, {most}")


if __name__ == "__main__":
    {"coverage": coverage}[sys.argv[1]](*map(int, sys.argv[2:]))
