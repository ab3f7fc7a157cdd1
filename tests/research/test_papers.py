import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import robfed
from robfed.config.loading import load_config
from robfed.research.papers import fednd, rob_fedbob, rob_fedbob_runs
from robfed.research.runner import CompletedRun
from robfed.results import open_model
from robfed.simulation.dataset import build_dataset
from robfed.simulation.ground_truth import matching_rows
from robfed.simulation.roles import Roles


def cells(section, label):
    (row,) = (row for row in section.table if row[0] == label)
    return dict(zip(section.table[0], row, strict=True))


def test_the_running_mean_fills_gaps_exactly_for_a_power_law():
    rounds = np.array([1, 20, 40])
    expected = np.cumsum(3 / np.arange(1, 41)) / np.arange(1, 41)
    assert rob_fedbob.running_mean(rounds, 3 / rounds) == pytest.approx(expected)


def test_only_runs_that_break_the_bucketing_condition_opt_in():
    for config in rob_fedbob_runs.runs(rob_fedbob_runs.FULL).values():
        sound = config.defense.model_copy(update={"allow_breakdown": False})
        infeasibility = config.model_copy(update={"defense": sound}).infeasibility(
            16, has_reference=False
        )
        assert config.defense.allow_breakdown == (infeasibility is not None)


def test_the_page_shows_each_run_in_its_place_and_marks_a_failed_one(tmp_path):
    tiny = ["data.source=digits", "data.train=60", "data.validation=60", "rounds=2"]
    plan = rob_fedbob_runs.runs(rob_fedbob_runs.QUICK)
    results = {
        name: robfed.run(load_config(plan[name], tiny), out=tmp_path / name, transport="memory")
        for name in ("cleaning no attack", "cleaning alie 6")
    }
    outcomes = dict.fromkeys(plan, CompletedRun(tmp_path, "It diverged."))
    outcomes |= {name: CompletedRun(result.folder, None) for name, result in results.items()}
    page = rob_fedbob.present(outcomes, rob_fedbob_runs.QUICK)

    first, last = (line["violation"] for line in results["cleaning alie 6"].history)
    row = cells(page.sections[0], "alie, 6 attackers †")
    assert (row["violation, mean"], row["violation, last"]) == (
        f"{(first + last) / 2:.3g}",
        f"{last:.3g}",
    )
    assert cells(page.sections[0], "alie, 3 attackers")["violation, last"] == "failed"


def test_heterogeneity_is_the_spread_of_the_honest_gradients(tmp_path):
    tiny = ["data.source=digits", "data.train=130", "data.validation=130", "rounds=1"]
    plan = rob_fedbob_runs.runs(rob_fedbob_runs.QUICK)
    config = load_config(plan["heterogeneity α = 0.1 bit-flip 3"], tiny)
    result = robfed.run(config, out=tmp_path, transport="memory")
    schema, gradients = open_model(tmp_path, None, {})[0].agreed, []
    for shard in build_dataset(config, Roles.of(config.clients, 0)).shards.values():
        rows = schema.encode(shard.validation, np.dtype(float))
        errors = 0.1 - np.eye(10)[rows.labels]  # the model starts at zero
        gradients.append(np.c_[rows.features, np.ones(len(rows))].T @ errors / len(rows))
    expected = np.sum((gradients - np.mean(gradients, axis=0)) ** 2) / 13
    assert rob_fedbob.heterogeneity(result)[0] == pytest.approx(expected, rel=1e-4)


def test_fednd_scores_clients_as_a_run_does_and_labels_by_balanced_accuracy(data_folder, tmp_path):
    config = fednd.runs(fednd.QUICK)["fednd fuzzy 0"]
    result = robfed.run(config, out=tmp_path, transport="memory")
    dataset = build_dataset(config, Roles.of(config.clients, 0))
    scores = fednd.client_scores(result, dataset, 0)
    for client, found in zip(result.summary["clients"], scores, strict=True):
        assert client["metrics"].items() <= found.items()

    schema = open_model(tmp_path, None, {})[0].agreed
    test = schema.encode(dataset.test, np.dtype(float))
    rows = matching_rows(test.labels, schema.outcome.encode(dataset.shards["client-05"].train), 0)
    assert test.labels[rows].mean() == pytest.approx(1020 / 1200, abs=0.001)
    predicted = test.features @ result.model.parameters[:-1] + result.model.parameters[-1] > 0
    expected = balanced_accuracy_score(test.labels[rows], predicted[rows])
    assert scores[4]["label_auc"] == pytest.approx(expected)


@pytest.mark.slow
def test_fedsgd_is_tuned_by_training_loss(data_folder, tmp_path):
    plan, outcomes = fednd.runs(fednd.QUICK), {}
    for name in ("fedsgd 8 size 0", "fedsgd 2 size 0", "newton long 0"):
        robfed.run(plan[name], out=tmp_path / name, transport="memory")
        outcomes[name] = CompletedRun(tmp_path / name, None)
    rest = {
        name: outcomes["newton long 0" if "long" in name else "fedsgd 8 size 0"] for name in plan
    }
    page = fednd.present(rest | outcomes, fednd.QUICK)
    clients = outcomes["fedsgd 2 size 0"].result.summary["clients"]
    mean = np.mean([client["metrics"]["accuracy"] for client in clients])
    assert cells(page.sections[0], "FedSGD tuned, size")["accuracy"] == f"{mean:.3f}"
    assert cells(page.sections[0], "FedSGD, size")["accuracy"] != f"{mean:.3f}"
    assert page.write(tmp_path).read_text("utf-8").count('src="data:image/png') == 2


@pytest.mark.figures
@pytest.mark.parametrize("paper", ["fednd", "rob-fedbob"])
def test_reproduce_writes_one_self_contained_page(paper, data_folder, tmp_path):
    command = [sys.executable, "-m", "robfed", "reproduce", paper, "--quick", "--jobs", "1"]
    done = subprocess.run([*command, "--out", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    sources = re.findall(r'(?:src|href)="(.{10})', (tmp_path / "index.html").read_text("utf-8"))
    assert sources == ["data:image"] * {"fednd": 2, "rob-fedbob": 7}[paper]
    assert len(list(tmp_path.glob("*.png"))) == len(list(tmp_path.glob("*.pdf"))) == len(sources)
    if paper == "fednd":
        assert re.search(r"\| FedND, size +\| 0\.7\d\d +\| 0\.7\d\d +\| 0\.83\d", done.stdout)
