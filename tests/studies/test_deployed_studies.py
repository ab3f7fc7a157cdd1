"""The two papers of examples/studies/, deployed with default kits, against the pooled rows."""

import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from robfed_client.site.joining import join, open_kit
from robfed_common.wire.identity import Identity
from support.awkward_studies import Study
from support.pooled_answers import Pooled
from support.pooled_models import compare_scores

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples/studies"


def deployed(provision, name, file, column, **changes):
    """Runs `serve` as a process and each `join` as a thread, on files that nobody has edited."""
    config = tomllib.loads((EXAMPLES / f"{name}.toml").read_text("utf-8"))
    config["task"] |= changes
    federation = provision(config)
    folder = federation.folder
    subprocess.run([sys.executable, EXAMPLES / "split.py", file, column, folder / name], check=True)
    server, sites = federation.serve(), config["clients"]["sites"]
    with ThreadPoolExecutor(len(sites)) as threads:
        for site in sites:
            home = federation.kit(site["name"])
            threads.submit(
                join, open_kit(home, data=folder / site["file"]), Identity.load(home), home
            )
    assert server.wait(240) == 0
    return federation.summary(), config


def renamed(found, label):
    """Gives the label the name that the pooled rows have for it."""
    for cell in (*found["tables"]["cohort"], *found["tables"].get("complete_cases", ())):
        cell["variable"] = "y" if cell["variable"] == label else cell["variable"]
    return found


def test_a_prognostic_model_of_lung_cancer(provision, data_folder):
    file = data_folder / "tabular/lung/lung.csv"
    summary, config = deployed(provision, "lung", file, "inst", by="sex")
    lung = pd.read_csv(file).dropna(subset="inst")
    rows = lung.assign(
        site=lung.inst.map("inst-{:.0f}".format),
        y=lung.status.astype(int) - 1,
        female=lung.sex - 1,
        sex=lung.sex.map("{:.0f}".format).astype(object),
    )
    pooled, found = Pooled(Study(rows, "cox", config["task"])), renamed(summary["study"], "died")
    pooled.compare(found)
    assert sum(row["rows"] for row in found["tables"]["log_rank"]) == 227
    assert round(found["tables"]["log_rank"][0]["p_value"], 4) == 0.0035

    scores = pd.DataFrame(summary["validation"]).dropna(subset="rows")
    assert len(scores) == 8
    for row in scores.itertuples():
        others, is_own = pooled.variant(), pooled.complete.site == row.site
        others.complete = fitted = pooled.complete[~is_own]
        risks = np.exp(pooled.design() @ others.fit(pd.Series()).params)
        deaths = fitted.time[(fitted.y == 1) & (fitted.time <= 365)]
        baseline = sum(1 / risks[~is_own][fitted.time >= time].sum() for time in deaths)
        compare_scores(row, pooled.complete[is_own], baseline * risks[is_own], 365)


def test_the_stroke_trial_by_country(provision, data_folder):
    file = data_folder / "tabular/stroke-trial/ist.csv"
    summary, config = deployed(provision, "stroke", file, "COUNTRY")
    trial = pd.read_csv(file, low_memory=False).query("OCCODE in [1, 2, 3, 4]")
    delays = np.array(["0 to 11 h", "12 to 23 h", "24 to 48 h"])
    rows = trial.assign(
        site=trial.COUNTRY.str.strip().str.lower(),
        y=1 * (trial.OCCODE <= 2),
        aspirin=1 * (trial.RXASP == "Y"),
        heparin=1 * (trial.RXHEP != "N"),
        systolic=trial.RSBP,
        consciousness=np.where(trial.RCONSC == "F", "alert", "impaired"),
        age_group=np.where(trial.AGE < 75, "under 75", "75 or over"),
        delay=delays[np.digitize(trial.RDELAY, [12, 24])],
    )
    found = renamed(summary["study"], "dead_or_dependent")
    Pooled(Study(rows, "binomial", config["task"]), unlabelled=150).compare(found)
    (spread,) = (row for row in found["tables"]["heterogeneity"] if row["term"] == "aspirin")
    assert (found["sites"], spread["sites"]) == (36, 31)
