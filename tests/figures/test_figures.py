"""The figures of docs/measurements.md, through the installed command."""

import csv
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import robfed
from robfed.config.loading import load_config
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_common.data.joining import join_records
from robfed_common.saved_model.model_file import read_model

pytestmark = [pytest.mark.figures, pytest.mark.usefixtures("data_folder")]

DEFAULTS = ("algorithm=", "defense.rule=", "defense.before=")
LAST_ROUND_ONLY = "output.evaluate_every=1000"
ONE_CLASS_SITES = "data.partition.counts=[{g=4500}, {h=1750}, {g=2100}, {h=2200}, {g=1200}]"


@pytest.fixture
def sweep(tmp_path_factory):
    def sweep(example, *settings, seeds=3):
        out = tmp_path_factory.mktemp("sweep")
        command = [Path(sys.executable).with_name("robfed"), "sweep", example, "--out", out]
        for setting in ("output.baselines=false", "output.report=false", *settings):
            command += ["--set", setting]
        subprocess.run([*command, "--seeds", str(seeds)], check=True, capture_output=True)
        with (out / "results.csv").open(encoding="utf-8-sig") as table:
            return [robfed.Result(out / line["folder"]) for line in csv.DictReader(table)]

    return sweep


def shown(name, values):
    values = list(values)
    print(f"\n{name}: {mean(values):.4g}, from {', '.join(f'{v:.4g}' for v in values)}", end="")
    return mean(values)


def figure(runs, metric):
    return shown(metric, (run.metrics[metric] for run in runs))


def exchanges_to(runs, accuracy):
    def first(run):
        return next(line["exchanges"] for line in run.history if line["accuracy"] >= accuracy)

    return shown(f"exchanges to {accuracy}", map(first, runs))


def test_cleaning_mnist_as_published_and_by_default(sweep):
    published, default = sweep("mnist-cleaning"), sweep("mnist-cleaning", *DEFAULTS)
    measured = [figure(published, metric) for metric in ("accuracy", "noise_auc", "noise_f1")]
    assert np.all(np.array(measured) >= [0.87, 0.93, 0])
    measured = [figure(default, metric) for metric in ("accuracy", "noise_auc", "noise_f1")]
    assert np.all(np.array(measured) >= [0.90, 0.93, 0.93])
    shown("exchanges in all", (run.summary["exchanges"] for run in default))
    assert 10 * exchanges_to(default, 0.87) <= exchanges_to(published, 0.87)


def test_a_tenfold_bit_flip_breaks_only_the_mean(sweep):
    attacked = "mnist-cleaning", "clients.byzantine.0.scale=10", LAST_ROUND_ONLY
    assert figure(sweep(*attacked, seeds=1), "accuracy") > 0.75
    plain = "defense.rule=mean", "defense.before="
    assert figure(sweep(*attacked, *plain, seeds=1), "accuracy") < 0.3


def test_cleaning_with_few_clean_rows(sweep):
    few = "data.train=20000", "data.validation=500", LAST_ROUND_ONLY
    runs = sweep("mnist-cleaning", *DEFAULTS, *few)
    figure(runs, "noise_f1")
    assert figure(runs, "accuracy") >= 0.885


def test_fednd_on_magic(sweep):
    assert figure(sweep("magic-fednd", seeds=5), "accuracy") >= 0.778


def excess_loss(run):
    """Over scikit-learn's optimum on the pooled rows."""
    config = load_config(run.folder / "config.toml")
    shards = build_dataset(config, Roles.of(config.clients, config.seed)).shards.values()
    spec, _ = read_model(run.folder / "model.npz")
    rows = spec.agreed.encode(join_records([s.train for s in shards]), np.dtype(float))
    features, l2 = np.column_stack([rows.features, np.ones(len(rows))]), config.task.l2
    oracle = LogisticRegression(C=1 / (l2 * len(rows)), fit_intercept=False, tol=1e-14)
    (best,) = oracle.set_params(solver="newton-cholesky").fit(features, rows.labels).coef_

    def loss(model):
        margins = (2 * rows.labels - 1) * (features @ model)
        return np.logaddexp(0, -margins).mean() + l2 / 2 * model @ model

    return loss(run.model.parameters) - loss(best)


@pytest.mark.parametrize("settings", [["rounds=6"], ["rounds=", ONE_CLASS_SITES]])
def test_newton_reaches_the_pooled_optimum(sweep, settings):
    runs = sweep("magic-fednd", "algorithm=", *settings)
    shown("rounds", (run.summary["rounds"] for run in runs))
    assert shown("excess loss", map(excess_loss, runs)) <= 1e-8


def test_no_honest_client_is_excluded_and_the_defence_costs_little(sweep):
    peace, runs = ("clients.byzantine=[]", LAST_ROUND_ONLY), []
    mnist = "mnist-siege", *peace, "data.reference=", "data.partition.alpha=1.0"
    for dtype in ("float32", "float64"):
        runs += sweep(*mnist, "defense.max_byzantine=", f"task.dtype={dtype}", seeds=5)
    plain = sweep(*mnist, "defense.max_byzantine=0", "defense.rule=mean", seeds=5)
    assert figure(plain, "accuracy") - figure(runs, "accuracy") <= 0.01

    digits = "digits-cleaning", "clients.count=10"
    arenas = [
        ("magic-fednd", "algorithm=", "rounds=", "defense.max_byzantine=1", ONE_CLASS_SITES),
        (*digits, "data.partition=sorted"),
        (*digits, "data.partition=sorted", "task.kind=classify", "data.label_noise=0"),
        (*digits, "data.partition.alpha=0.1", "task.kind=learn-regularization"),
        (*digits, "data.partition.alpha=0.1", "data.train=1000", "data.reference=100"),
    ]
    for arena, dtype in product(arenas, ("float32", "float64")):
        runs += sweep(*arena, *peace, f"task.dtype={dtype}", seeds=9)
    assert len(runs) == 100
    assert not [c for run in runs for c in run.summary["clients"] if c["status"] == "excluded"]
