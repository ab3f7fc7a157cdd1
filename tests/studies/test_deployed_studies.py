"""Public data, deployed with default kits, against the pooled rows."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from robfed_client.site.joining import join, open_kit
from robfed_common.wire.identity import Identity
from support.awkward_studies import Study
from support.pooled_answers import Pooled

pytestmark = pytest.mark.slow


def deployed(provision, rows, kind, task):
    """Runs `serve` as a process and each `join` as a thread, and checks every figure."""
    names = sorted(rows.site.unique())
    sites = [{"name": name, "file": f"{name}.csv"} for name in names]
    federation = provision({"data": {"label": "y"}, "task": task, "clients": {"sites": sites}})
    server = federation.serve()
    with ThreadPoolExecutor(len(names)) as threads:
        for name, own in rows.groupby("site"):
            own.drop(columns="site").to_csv(file := federation.folder / f"{name}.csv", index=False)
            home = federation.kit(name)
            threads.submit(join, open_kit(home, data=file), Identity.load(home), home)
    assert server.wait(120) == 0
    found = federation.summary()["study"]
    Pooled(Study(rows, kind, task)).compare(found)
    return found["tables"]


def test_lung_cancer_by_institution(provision, data_folder):
    lung = pd.read_csv(data_folder / "tabular/lung/lung.csv").dropna(subset="inst")
    rows = lung[["time", "age"]].assign(
        site=lung.inst.map("inst-{:.0f}".format),
        y=lung.status.astype(int) - 1,
        sex=lung.sex.map({1: "male", 2: "female"}),
        ecog=lung["ph.ecog"],
    )
    task = {"kind": "cox", "time": "time", "by": "sex", "covariates": ["age", "sex", "ecog"]}
    groups = deployed(provision, rows, "cox", task)["log_rank"]
    assert sum(row["rows"] for row in groups) == 227
    assert round(groups[0]["p_value"], 4) == 0.0035


def test_the_stroke_trial_by_country(provision, data_folder):
    covariates = ["RXASP", "AGE", "SEX", "RCONSC", "STYPE"]
    file = data_folder / "tabular/stroke-trial/ist.csv"
    trial = pd.read_csv(file, usecols=["COUNTRY", "ID14", *covariates])
    rows = trial[covariates].assign(site=trial.COUNTRY.str.strip().str.lower(), y=trial.ID14)
    assert rows.site.nunique() == 36
    tables = deployed(provision, rows, "binomial", {"kind": "glm", "covariates": covariates})
    (cell,) = (c for c in tables["cohort"] if (c["group"], c["level"]) == ("1", "POCS"))
    assert cell["count"] == len(rows.query("y == 1 and STYPE == 'POCS'"))
