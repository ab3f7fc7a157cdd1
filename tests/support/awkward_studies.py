"""Seeded studies on awkward data: tiny and huge sites, rare levels, gaps, ties, extreme values."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import robfed

SIZES = [1, 2, 5, 12, 40, 150, 500, 5000]
KINDS = ["binomial", "gaussian", "poisson", "cox", "describe"]


@dataclass
class Study:
    """The pooled rows, whose column `site` says where each lives, and the settings."""

    rows: pd.DataFrame
    kind: str
    task: dict
    data: dict = field(default_factory=dict)
    secure_sums: bool | int = False
    output: dict = field(default_factory=dict)

    def run(self, folder):
        sites = []
        for name, rows in self.rows.groupby("site"):
            rows.drop(columns="site").to_csv(folder / f"{name}.csv", index=False)
            sites.append({"name": name, "file": str(folder / f"{name}.csv")})
        config = {
            "data": {"label": "y", **self.data},
            "task": self.task,
            "clients": {"sites": sites},
            "privacy": {"secure_sums": self.secure_sums},
            "output": {"baselines": False, "report": False, **self.output},
        }
        return robfed.run(config, out=folder / "run", transport="memory")


def awkward_study(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def chance(share):
        return bool(random.random() < share)

    count = pick(1, 2, 2, 3, 3, 4, 5, 6, 8, 12)
    sizes = random.choice(SIZES, count, p=[0.07, 0.05, 0.08, 0.12, 0.2, 0.28, 0.18, 0.02])
    places, total = np.repeat(np.arange(count), sizes), sizes.sum()
    rare = pick(0.003, 0.02, 0.05, 0.2, 0.2)
    flag = random.random(total) < pick(0.005, 0.03, 0.1, 0.5, 0.5, 0.97)
    rows = pd.DataFrame(
        {
            "site": [f"site-{place:02}" for place in places],
            "age": random.normal(60, 12, total).round() + pick(0, 0, 1900, 1e9),
            "lab": random.gamma(2, 5, total).round(2),
            "flag": np.array(pick([0, 1], [1, 2], ["no", "yes"]))[flag.astype(int)],
            "ward": random.choice(
                list("ABC"), total, p=random.permutation([0.5, 0.5 - rare, rare])
            ),
            "years": random.uniform(0.5, 3, total).round(2),
        }
    )
    risk = 0.03 * (rows.age - rows.age.mean()) + 0.03 * (rows.lab - 10) + 0.7 * flag
    risk = (risk + 0.5 * (rows.ward == "B") + random.normal(0, 0.3, count)[places]).to_numpy()
    covariates = [name for name in ("age", "lab", "flag", "ward") if chance(0.65)] or ["age"]
    kind, task, data = pick(*KINDS), {"covariates": covariates}, {}

    if kind == "binomial":
        rows["y"] = 1 * (random.logistic(size=total) < risk + pick(0, 0, -1, -3))
        task |= {"event": 0} if chance(0.2) else {}
    elif kind == "gaussian":
        rows["y"] = pick(0, 70, 1e6) + risk * pick(1, 1, 1e6) + random.normal(size=total)
        task |= {"offset": "years"} if chance(0.2) else {}
    elif kind == "poisson":
        rows["y"] = random.poisson(pick(0.1, 2, 300, 1e5) * rows.years * np.exp(risk))
        task |= {"exposure": "years"} if chance(0.5) else {}
    else:
        event = random.exponential(np.exp(-risk)) ** pick(1, 1, 3)
        end = random.exponential(pick(0.2, 1, 1, 5), total) if chance(0.9) else np.inf
        time, entry = np.minimum(event, end), random.uniform(20, 90, total).round(1)
        tenths = np.ceil(10 * time).clip(max=5000) / 10
        rows["time"] = pick(np.ceil(365 * time), np.ceil(4 * time), time, (entry + tenths) - entry)
        rows["y"] = 1 * (event <= end)
        task |= {"kind": kind, "time": "time"}
        task |= {"by": pick("ward", "flag")} if chance(0.6) else {}
        if chance(0.4):
            task["times"] = np.unique(
                (rows.time.median() * np.array([0, 0.5, 1, 3, 1e4])).round(1)
            ).tolist()

    if kind in KINDS[:3]:
        task |= {"kind": "glm", "family": kind, "site_effects": chance(0.25)}
        task |= {"errors": "sandwich"} if chance(0.2) else {}
        if chance(0.15):
            rows["person"] = rows.site + "/" + (np.arange(total) // pick(2, 3, 40)).astype(str)
            data["group"] = "person"
    if kind != "describe":
        if {"lab", "ward"} <= set(covariates) and chance(0.3):
            covariates.append("lab:ward")
        if "ward" in covariates and chance(0.3):
            task["reference"] = {"ward": "B"}
    if chance(0.15):  # a true but extreme value, in a row that agrees with it
        worst = rows.time.idxmin() if "time" in rows else rows.y.idxmax()
        rows.loc[worst, "lab"] = pick(300.0, 3000.0)
    for name in ("age", "lab", "flag", "ward", *["time"] * ("time" in rows)):
        rows[name] = rows[name].mask(random.random(total) < pick(0, 0, 0, 0.004, 0.05))
    groups = pick(False, False, False, True, 2) if count > 1 else False
    study = Study(rows, kind, task, data, groups)
    _add_what_papers_need(study, pick, chance)
    return study


def _add_what_papers_need(study, pick, chance):
    task, covariates = study.task, study.task["covariates"]
    if chance(0.2):
        study.data["where"] = pick("years > 1", "years > 0.52", "years < 2 or lab > 10")
    if "flag" in covariates and chance(0.6):
        task["exposure_of_interest"] = "flag"
    if study.kind == "describe":
        return
    if "exposure_of_interest" in task and chance(0.5):
        task["subgroups"] = ["ward"]
    if "age" in covariates and chance(0.3):
        middle = float(np.nan_to_num(study.rows.age.median()))
        task["splines"] = {"age": pick(3, 4, 5, [middle - 15, middle, middle + 5, middle + 20])}
    is_plain = not (task.get("site_effects") or "errors" in task or "group" in study.data)
    if study.kind != "gaussian" and is_plain and chance(0.25):
        task["penalty"] = "firth"
    if study.kind == "cox" and chance(0.5):
        task["horizon"] = float(np.fmax(study.rows.time.median(), 0.001)) * pick(0.5, 1, 1, 20)
    if study.kind == "cox" and not study.secure_sums and chance(0.5):
        study.output["validation"] = "sites"
