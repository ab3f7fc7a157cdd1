"""Small tables that a linear model cannot fit, and runs of trees on them."""

import csv

import numpy as np

from robfed.config.loading import load_config
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.named_arrays import pack
from robfed_common.trees.forest import bare_forest
from robfed_common.trees.local import LocalTrees
from robfed_common.trees.operations import AddTrees
from robfed_common.trees.settings import TreeSettings

WARDS = np.array(["east", "north", "süd", "west"])


def patients(rows, seed, classes=2):
    """A label that follows a band of `dose`, a missing `age` and one ward. 0 classes: a number."""
    random = np.random.default_rng(seed)
    dose, noise = 1000 + 10 * random.normal(size=rows), random.normal(size=rows)
    age = np.where(random.random(rows) < 0.2, np.nan, random.integers(20, 90, rows))
    ward = np.where(random.random(rows) < 0.1, "", random.choice(WARDS, rows))
    score = 3.0 * (abs(dose - 1000) < 7) + 2 * np.isnan(age) - 2 * (ward == "süd")
    score += 0.5 * random.normal(size=rows)
    cuts = {2: [1.5], 3: [0.8, 2.6]}.get(classes)
    label = np.digitize(score, cuts) if classes else 50 + 10 * score
    return {"dose": dose, "age": age, "ward": ward, "noise": noise, "label": label}


def write(path, table):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*(column.tolist() for column in table.values()), strict=True)
        csv.writer(file).writerows([table, *([c if c == c else "" for c in row] for row in rows)])
    return path


def config(folder, *overrides, classes=2, rows=900):
    table = {
        "rounds": 8,
        "data": {"source": str(write(folder / "rows.csv", patients(rows, 0, classes)))},
        "task": {"kind": "classify" if classes else "regress", "model": "trees"},
        "clients": {"count": 3, "per_process": 5},
        "output": {"report": False, "baselines": False},
    }
    return load_config(table, ["task.depth=3", "task.learning_rate=0.5", *overrides])


def site(features, labels, min_count):
    """A site of two classes, and its state ahead of the first tree."""
    schema = Schema(classes=("0", "1"), matrix_width=features.shape[1])
    task = TreeSettings(depth=3, patience=0, dtype="float64")
    context = task.context(Briefing("0123abcd", schema.model_dump_json(), len(labels), ()), 0)
    local = LocalTrees(context, Rows(features, labels), None, None, min_count=min_count)
    model = bare_forest(np.zeros(1), 3)
    return local, local.answer(AddTrees(pack(model), 0, 0), {})[1]
