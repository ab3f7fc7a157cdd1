"""The figures of docs/measurements.md."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from robfed_client.privacy.disclosure import withhold
from robfed_client.reading import read_table
from robfed_common.data.outcomes.classes import Classes
from robfed_common.data.shard import Shard
from robfed_common.saved_model.model_file import read_model
from robfed_common.site_scores import assessor_for
from support.federation import PATIENCE, QUIET, Federation, until, weights

pytestmark = pytest.mark.figures

EXAMPLE = Path(__file__).parents[2] / "examples" / "heart-disease.toml"


def heart(data_folder):
    config = tomllib.loads(EXAMPLE.read_text())
    for site in config["clients"]["sites"]:
        site["file"] = str(data_folder / "tabular" / "heart-disease" / site["file"])
    config["data"]["test_fraction"] = 0
    return config | {"output": QUIET | {"validation": "leave-one-site-out"}}


def left_out_by_scikit_learn(run, files):
    """On the agreed columns, less what a site withholds. The intercept is penalised too."""
    spec, _ = read_model(run / "model.npz")
    sites = {}
    for name, file in files.items():
        shard, _ = withhold(Shard(read_table(Path(file), spec.tables)), 3, by_name_only=False)
        rows = spec.agreed.encode(shard.train, np.float64)
        sites[name] = np.column_stack([rows.features, np.ones(len(rows))]), rows.labels
    for name, own in sites.items():
        others = (each for each in sites.values() if each is not own)
        features, labels = map(np.concatenate, zip(*others, strict=True))
        inverse = 1 / (spec.task.l2 * len(labels))
        pooled = LogisticRegression(C=inverse, fit_intercept=False, solver="newton-cg", tol=1e-12)
        yield name, own[1], pooled.fit(features, labels).predict_proba(own[0])[:, 1]


def test_four_deployed_hospitals_get_scikit_learns_scores(tmp_path, data_folder):
    config, policy = heart(data_folder), tmp_path / "policy.toml"
    files = {site["name"]: site["file"] for site in config["clients"]["sites"]}
    federation = Federation(tmp_path, config)
    reading = {key: each for key, each in config["data"].items() if key != "test_fraction"}
    policy.write_text(tomli_w.dumps({"min_count": 20, "data": reading}))
    try:
        processes = [federation.serve()]
        for name, file in files.items():
            own = ["--policy", policy] * (name == "cleveland")
            processes.append(federation.join(name, "--data", file, *own))
        assert [process.wait(PATIENCE) for process in processes] == [0] * 5
    finally:
        federation.close()

    table = pd.read_csv(federation.out / "validation.csv", index_col="site")
    for name, labels, chances in left_out_by_scikit_learn(federation.out, files):
        assert table.auc[name] == pytest.approx(roc_auc_score(labels, chances), abs=1e-6)
        assert table.brier[name] == pytest.approx(brier_score_loss(labels, chances), abs=1e-6)
    assert table.auc.round(2).tolist() == [0.88, 0.88, 0.72, 0.65]

    curves = pd.read_csv(federation.out / "calibration.csv")
    smaller = (curves.rows * np.minimum(curves.observed, 1 - curves.observed)).round()
    least = smaller.groupby(curves.site).min()
    assert least["cleveland"] >= 20 > least["hungary"] >= least.min() >= 3


def test_a_coordinator_that_is_killed_while_it_validates_resumes_to_the_same_tables(tmp_path):
    config = {
        "rounds": 60,
        "data": {"source": "digits", "train": 600},
        "algorithm": {"kind": "sgd", "batch_size": 16},
        "clients": {"count": 3},
        "output": QUIET | {"validation": "leave-one-site-out"},
    }
    federation = Federation(tmp_path, config)
    try:
        first, clients = federation.serve(), list(map(federation.join, federation.names))
        until(lambda: "(2 of 3)" in first.log.read_text(), "the second site is left out")
        first.kill()
        assert first.wait() != 0
        processes = [federation.serve("--resume"), *clients]
        assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    finally:
        federation.close()
    assert "at round 60" in [event["reason"] for event in federation.lines("events")]
    simulated = federation.simulated()
    assert weights(federation.out) == weights(simulated)
    for name in ("validation.csv", "calibration.csv"):
        assert (federation.out / name).read_text() == (simulated / name).read_text()


def test_the_intervals_cover_the_truth():
    """Scores are normal in each class, one deviation and a half apart, and calibrated."""
    random, assessor, gap = np.random.default_rng(0), assessor_for(Classes("ab")), 1.5
    brier = stats.norm(gap**2 / 2, gap).expect(lambda logit: special.expit(-logit) ** 2)
    truths = stats.norm.cdf(gap / 2**0.5), stats.norm.cdf(gap / 2), brier, 0, 1
    covered = {score.name: [] for score in assessor.scores}
    for _ in range(2000):
        labels = random.integers(2, size=100)
        chances = special.expit(random.normal((labels - 0.5) * gap**2, gap))
        found = assessor.assess(labels, np.column_stack([1 - chances, chances]))
        for score, estimate, truth in zip(assessor.scores, found.estimates, truths, strict=True):
            if estimate:
                lower, upper = score.interval(estimate, 100)
                covered[score.name].append(lower <= truth <= upper)
    assert all(0.94 <= np.mean(each) <= 0.97 for each in covered.values())
