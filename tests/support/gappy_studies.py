"""Seeded studies whose cells are missing at random, so that complete cases are biased."""

import numpy as np
import pandas as pd

from support.awkward_studies import Study

TRUTH = {"age": 0.5, "lab": 0.6, "smoker=yes": 0.7}


def gappy_study(seed, kind, sizes=(60, 120, 200, 320)):
    """About a third lack `lab` and a sixth `smoker`, by their age and their outcome."""
    random, count = np.random.default_rng(seed), sum(sizes)

    def happens(log_odds):
        return random.logistic(size=count) < log_odds

    age = random.normal(size=count)
    smoker = happens(0.5 * age - 0.5)
    lab = 0.5 * age + 0.5 * smoker + random.normal(size=count)
    risk = np.column_stack([age, lab, smoker]) @ list(TRUTH.values()) - 0.4
    rows = pd.DataFrame({"site": np.repeat([f"site-{at}" for at in range(len(sizes))], sizes)})
    task = {"kind": "glm", "family": kind, "covariates": ["age", "lab", "smoker"]}
    if kind == "gaussian":
        rows["y"] = severity = risk + random.normal(size=count)
    elif kind == "binomial":
        rows["y"] = 1 * happens(risk)
        severity = 2.5 * rows.y * age
    else:
        event, end = random.exponential(2 * np.exp(-risk)), random.uniform(0.5, 2, count)
        rows["time"], rows["y"] = np.minimum(event, end), 1 * (event < end)
        severity, task = (
            2.5 * rows.y * age,
            {"kind": kind, "time": "time", "covariates": task["covariates"]},
        )
    rows["age"], rows["lab"] = age, np.where(happens(severity - 1.2), np.nan, lab)
    rows["smoker"] = pd.Series(np.where(smoker, "yes", "no")).mask(happens(0.5 * severity - 2))
    return Study(rows, kind, task)
