"""Writes `2bde1d8.zip`. It runs only on commit 2bde1d8, the second release:

    old=$(mktemp -d) && git archive 2bde1d8 | tar -x -C $old
    PYTHONPATH=$old/app:$old/client:$old/common:$old/server:$PWD/tests \
        python tests/stored/write_2bde1d8.py

Run it to add a case. A fixture that no longer opens is a bug in robfed, not a reason to run it.

The archive holds:

    sites/                      made-up rows, and the code of a PyTorch module
    NAME/experiment.toml        a configuration
    NAME/interrupted/           its run, stopped as `Case` says
    NAME/uninterrupted/         the same run, left alone, with its sites' files under clients/
    NAME/kits/, NAME/at/SITE/   if deployed: the kits, and each site's folder when the run stopped
    NAME/plan.toml              if the sites stay: the plan that was served
    NAME/predictions.csv        of a study or a module: `robfed predict` on sites/test.csv
    sweep/experiment.toml, sweep/finished/

A run stores the absolute paths of its files. In the archive, those begin with `@FIXTURES@`.
Keys and sites' secrets are left out; see `machines.py`.
"""

import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import tomli_w

import robfed
from stored import machines
from stored.machines import federate, members, robfed_command, write_site_secret

RELEASED_SOURCE = "a2ac38ca11d9f3ff"
SITES = ("north", "south", "east", "west")
COLUMNS = ["dose", "age", "ward", "days", "fever", "outcome"]
LEFT_OUT = ("key.pem", "ca-key.pem", "site.secret", "compose.yaml", "report.html")

NETWORK = """from torch import nn

from robfed.torch import TorchProblem


class Network(TorchProblem):
    def build(self, setup):
        hidden = nn.Linear(setup.features, 6), nn.BatchNorm1d(6), nn.Tanh()
        return nn.Sequential(*hidden, nn.Linear(6, setup.classes))

    def lower_loss(self, outer, features, labels):
        return nn.functional.cross_entropy(self.module(features), labels)
"""

# The `robfed` command, interrupted in a chosen round. A signal from outside could not choose it.
INTERRUPTED = """
import itertools, runpy
from robfed_server.run import training

play, numbers = training.next_state, itertools.count(1)

def next_state(*arguments):
    if next(numbers) <= {rounds}:
        return play(*arguments)
    if {is_answered}:
        play(*arguments)
    raise KeyboardInterrupt

training.next_state = next_state
runpy.run_module("robfed", run_name="__main__")
"""


class Case(NamedTuple):
    """A run that stops after `rounds`. If `is_answered`, the sites have answered one round more."""

    config: dict
    rounds: int
    is_answered: bool = True
    policy: dict | None = None
    plan: dict | None = None

    def interrupter(self):
        return sys.executable, "-c", INTERRUPTED.format(**self._asdict())


def experiment(site_count=4, *, data=None, hostile=(), clients=None, **tables):
    sites = [{"name": name, "file": f"../sites/{name}.csv"} for name in SITES[:site_count]]
    table = {"label": "outcome", "ignore": ["days", "fever"], "test": "../sites/test.csv"}
    return {
        "rounds": 8,
        "data": table | (data or {}),
        "defense": {"max_byzantine": 0},
        "clients": {"sites": sites, "byzantine": list(hostile), "per_process": 4} | (clients or {}),
        "output": {"report": False, "baselines": False},
    } | tables


def study(task, **output):
    task = task | {"covariates": ["dose", "age", "ward"]}
    config = experiment(3, task=task) | {"data": {"label": "outcome"}, "rounds": 50}
    return config | {"output": config["output"] | output}


def private(algorithm, **privacy):
    """In the first round these sums are exact, so every processor gives the answer that was paid
    for: the model is zero, the rows are multiples of 1/8, and no gradient reaches `clip`."""
    data = {"classes": ["ill", "well"], "scales": {"dose": [0, 1], "age": [0, 1]}}
    algorithm = algorithm | {"clip": 8}
    return experiment(2, data=data, algorithm=algorithm, privacy={"epsilon": 20} | privacy)


MEDIAN = {"rule": "median", "max_byzantine": 1, "seed": 7}
PRIVATE_GD = {"kind": "private-gd", "step_size": 4}
PRIVATE_SGD = {"kind": "private-sgd", "batch_size": 30}
MODULE = {"kind": "custom", "factory": "stored_network:Network", "dtype": "float64"}
MINIBATCHES = {"kind": "sgd", "batch_size": 16, "momentum": 0.5}

SIMULATED = {
    "newton": Case(experiment(algorithm="newton"), 2),
    "regress": Case(
        experiment(data={"label": "days", "ignore": ["outcome"]}, task="regress", defense=MEDIAN), 2
    ),
    # Momentum at the sites, of which each round draws some.
    "sgd": Case(experiment(algorithm=MINIBATCHES, clients={"sample": 3}, defense=MEDIAN), 4),
    "secure-sums": Case(experiment(algorithm="fedsgd", privacy={"secure_sums": 2}), 4),
    "default-defense": Case(
        experiment(hostile=[{"attack": "bit-flip"}], defense={"max_byzantine": 1}, rounds=12), 4
    ),
    "glm": Case(study({"kind": "glm"}, validation="leave-one-site-out"), 2),
    "cox": Case(study({"kind": "cox", "time": "days", "by": "ward", "times": [10, 20, 40]}), 2),
    "torch": Case(experiment(3, task=MODULE, algorithm=MINIBATCHES), 4),
    "private-gd": Case(private(PRIVATE_GD), 4, is_answered=False),
    "private-gd-unrecorded": Case(private(PRIVATE_GD), 0),
    "private-sgd": Case(private(PRIVATE_SGD), 4, is_answered=False),
    "private-sgd-unrecorded": Case(private(PRIVATE_SGD), 0),
}

# Its ε is that of one run, so it has no room for paying anything twice.
POLICY = {"columns": COLUMNS, "tasks": ["classify"], "min_rows": 20, "min_count": 3, "epsilon": 20}
SHARDS = {"source": "../sites/pooled.csv", "label": "outcome", "ignore": ["days", "fever"]}
FEVER = {"data": {"label": "fever"}, "task": {"kind": "glm", "covariates": ["dose", "ward"]}}

DEPLOYED = {
    # Kits that hold rows, and sites whose row weights are a round ahead of the coordinator.
    "deployed-shards": Case(
        experiment(task="clean-labels", algorithm="single-loop", defense=MEDIAN)
        | {"data": SHARDS | {"label_noise": 0.2, "validation": 30}, "clients": {"count": 3}},
        4,
    ),
    "deployed-secure-sums": Case(
        experiment(2, algorithm="fedsgd", privacy={"secure_sums": True}), 4
    ),
    "deployed-private": Case(private(PRIVATE_GD), 4, is_answered=False, policy=POLICY),
    "deployed-private-unrecorded": Case(
        private(PRIVATE_GD, secure_sums=True), 0, policy=POLICY | {"secure_group": 2}
    ),
    # The policy approves the plan by its code alone.
    "deployed-plan": Case(
        experiment(2), 2, policy={}, plan=FEVER | {"defense": {"max_byzantine": 0}}
    ),
}

# A sweep's folder names depend on the paths of its files, so this one uses a built-in source.
SWEEP = experiment(algorithm="fedsgd", defense={"max_byzantine": 1}, rounds=2) | {
    "data": {"source": "digits", "train": 90},
    "clients": {"count": 3},
}


def source_digest():
    root, digest = Path(robfed.__file__).parents[2], hashlib.sha256()
    for layer in ("app", "client", "common", "server"):
        for path in sorted((root / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def write_table(path, rows, random):
    dose, age, noise, luck = np.round(8 * random.normal(size=(4, rows))) / 8
    ward = random.choice(["a", "b"], rows)
    days = np.ceil(random.exponential(20 * np.exp(dose / 2))).astype(int)
    fever = np.where(dose + 2 * luck > 0, "yes", "no")
    outcome = np.where(dose - age + (ward == "a") - 0.5 + noise / 2 > 0, "well", "ill")
    if path.stem != "test":  # a study predicts only complete rows
        age = np.where(np.arange(rows) % 17 == 3, "", age.astype(str))
    cells = zip(dose, age, ward, days, fever, outcome, strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [COLUMNS, *cells]))


def write_sites(folder):
    folder.mkdir()
    random = np.random.default_rng(0)
    for place, name in enumerate([*SITES, "pooled", "test"]):
        write_table(folder / f"{name}.csv", 100 + 10 * place, random)
    (folder / "stored_network.py").write_text(NETWORK)
    os.environ["PYTHONPATH"] += f"{os.pathsep}{folder}"


def write_toml(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomli_w.dumps(table))
    return path


def write_simulated(folder, case):
    file = write_toml(folder / "experiment.toml", case.config)
    robfed_command("run", file, "--out", folder / "uninterrupted", "--transport", "memory")
    if folder.name in ("glm", "torch"):
        code = ["--factory", MODULE["factory"]] if folder.name == "torch" else []
        rows = folder.parent / "sites/test.csv"
        printed = robfed_command("predict", folder / "uninterrupted", rows, *code)
        (folder / "predictions.csv").write_text(printed)
    # Only sites in processes of their own store a state beyond the checkpoint.
    command = ["run", file, "--out", folder / "interrupted", "--transport", "grpc"]
    if "privacy" in case.config:
        begin_with_secrets(folder, file)
        command.append("--resume")
    robfed_command(*command, program=case.interrupter(), status=130)


def begin_with_secrets(folder, file):
    """Claims the run's folder, since a new run refuses one that already holds sites' secrets."""
    from robfed.config.loading import load_config
    from robfed.simulation.dataset import build_dataset
    from robfed.simulation.roles import Roles
    from robfed_server.run.folder import claim

    config, out = load_config(file), folder / "interrupted"
    roles = Roles.of(config.clients, config.seed, config.defense.trusted)
    rows = build_dataset(config, roles).digests()
    with (
        mock.patch("robfed_server.run.folder._withdraw"),
        claim(out, config, resume=False, rows=rows),
    ):
        for name in roles.names:
            write_site_secret(out / "clients" / name)


def write_kits(folder, case):
    """Provisions with made-up keys, and with certificates that outlast any test."""
    from robfed.cli.commands import app
    from robfed_common.data.records import Records

    def save_without_path(records, path, save=Records.save):
        save(replace(records, origin=Path(records.origin).name), path)

    keys, file = map(machines.made_up_key, range(machines.KEY_COUNT)), folder / "experiment.toml"
    changes = {"VALIDITY": timedelta(days=36500), "CLOCK_SLACK": timedelta(days=3650)}
    command = ["provision", write_toml(file, case.config), "--host", "127.0.0.1"]
    with (
        mock.patch.multiple("robfed.deployment.authority", _new_key=keys.__next__, **changes),
        mock.patch.object(Records, "save", save_without_path),
    ):
        app([*map(str, command), "--out", str(folder / "kits")], standalone_mode=False)
    shutil.rmtree(folder / "kits/kubernetes")  # the manifests hold the keys


def write_policies(folder, case):
    from robfed.deployment.plans import load_analysis
    from robfed_client.site.proposal import plan_code

    policy = case.policy
    if case.plan:
        plan = write_toml(folder / "plan.toml", case.plan | {"output": case.config["output"]})
        code = plan_code(load_analysis(folder / "kits/coordinator", plan).proposal)
        policy = policy | {"plans": [code]}
    for home in (folder / "at" / name for name in members(folder)):
        write_site_secret(home)
        if policy:
            write_toml(home / "policy.toml", policy)


def write_deployed(folder, case):
    write_kits(folder, case)
    write_policies(folder, case)
    federate(folder, folder / "uninterrupted")
    (folder / "at").rename(folder / "uninterrupted/clients")
    write_policies(folder, case)
    federate(folder, folder / "interrupted", program=case.interrupter(), status=130)


def write_sweep(folder):
    file = write_toml(folder / "experiment.toml", SWEEP)
    grid = ["--vary", "defense.rule=mean,median", "--jobs", "1"]
    robfed_command("sweep", file, *grid, "--out", folder / "finished")


def pack(root, path):
    unwanted = [b"PRIVATE KEY"]
    for text in (root.name, str(Path(robfed.__file__).parents[2]), sys.prefix):
        unwanted += [text.encode(), text.encode("utf-32-le")]  # NumPy stores text as the latter
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(filter(Path.is_file, root.rglob("*"))):
            if file.name in LEFT_OUT or file.name.endswith((".lock", ".pyc")):
                continue
            content = file.read_bytes()
            if file.suffix in (".json", ".toml"):
                content = content.replace(os.fsencode(root), b"@FIXTURES@")
            assert not any(each in content for each in unwanted), f"{file} holds a path or a key"
            entry = zipfile.ZipInfo(file.relative_to(root).as_posix())
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=9)


def main():
    if source_digest() != RELEASED_SOURCE:
        sys.exit(f"{robfed.__file__} is not 2bde1d8's. Set PYTHONPATH as this file's top shows.")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        write_sites(root / "sites")
        for name, case in SIMULATED.items():
            write_simulated(root / name, case)
        for name, case in DEPLOYED.items():
            write_deployed(root / name, case)
        write_sweep(root / "sweep")
        pack(root, Path(__file__).with_name("2bde1d8.zip"))


if __name__ == "__main__":
    main()
