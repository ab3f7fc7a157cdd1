"""Writes `e77f4ef.zip`. It runs only on commit e77f4ef, the first release:

    old=$(mktemp -d) && git archive e77f4ef | tar -x -C $old
    PYTHONPATH=$old/app:$old/client:$old/common:$old/server \
        python tests/stored/write_e77f4ef.py

Run it to add a case. A fixture that no longer opens is a bug in robfed, not a reason to run it.

The archive holds:

    sites/*.csv                 synthetic rows
    NAME/experiment.toml        a configuration
    NAME/interrupted/           its run, stopped in the middle of a round
    NAME/uninterrupted/         the results of the same run, left alone
    sweep/experiment.toml, sweep/finished/

A run stores the absolute paths of its files. In the archive, those begin with `@FIXTURES@`.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import tomli_w

import robfed

HERE = Path(__file__).parent
PLACEHOLDER = b"@FIXTURES@"
RELEASED_SOURCE = "6ffccc0272677281"

SITES = ("north", "south", "east", "west")
RESULTS = ("model.npz", "metrics.jsonl", "summary.json", "labels.csv")
QUIET = {"report": False, "baselines": False}
MEDIAN = {"rule": "median", "max_byzantine": 1}
CLIPPING = {"rule": "centered-clipping", "max_byzantine": 1}


def experiment(algorithm, defense, *, task=None, hostile=(), data=None, output=None, rounds=8):
    sites = [{"name": name, "file": f"../sites/{name}.csv"} for name in SITES]
    data = {"label": "outcome", "test": "../sites/test.csv"} | (data or {})
    if task is not None:
        sites = [site | {"validation": f"../sites/{site['name']}-clean.csv"} for site in sites]
        data["label_noise"] = 0.2
    return {
        "rounds": rounds,
        "data": data,
        "task": task or "classify",
        "algorithm": algorithm,
        "defense": defense,
        "clients": {"sites": sites, "byzantine": list(hostile), "per_process": len(SITES)},
        "output": QUIET | (output or {}),
    }


# Each run's configuration, and the last round that it completes.
RUNS = {
    # Centered clipping's previous result, and a client excluded for a malformed reply.
    "fedsgd": (
        experiment("fedsgd", CLIPPING | {"max_byzantine": 2}, hostile=[{"attack": "nan"}]),
        4,
    ),
    # Fuzzy weights read each client's stored row count and class balance.
    "fednd": (
        experiment({"kind": "fednd", "step_size": 0.3}, MEDIAN | {"weighting": "fuzzy"}),
        4,
    ),
    # L-BFGS pairs, which only the plain mean keeps.
    "newton": (experiment("newton", {"max_byzantine": 0}, rounds=5), 3),
    # The shortened steps that a robust rule brings instead.
    "newton-median": (experiment("newton", MEDIAN, hostile=[{"attack": "gaussian"}]), 4),
    # Momentum and measured step sizes. The minimiser behind `violation` is solved so loosely that
    # its value depends on the stored starting point.
    "accelerated": (
        experiment(
            "accelerated",
            MEDIAN,
            output={"measure_every": 2, "measure_tolerance": 0.01},
            rounds=14,
        ),
        6,
    ),
    # The audit's memory: the first reply after the checkpoint contradicts the last one before it.
    "fedsgd-audit": (
        experiment("fedsgd", {"max_byzantine": 0}, hostile=[{"attack": "bit-flip", "after": 5}]),
        5,
    ),
    # Private row weights.
    "rob-fedbob": (
        experiment({"kind": "rob-fedbob", "inner_steps": 2}, MEDIAN, task="clean-labels"),
        4,
    ),
    # A shared x with a place for each training row.
    "rob-fedbob-shared": (
        experiment(
            {"kind": "rob-fedbob", "inner_steps": 2},
            {"rule": "mean", "max_byzantine": 0},
            task={"kind": "clean-labels", "outer": "shared"},
        ),
        4,
    ),
    # A shared x with a place for each feature.
    "implicit": (
        experiment(
            {"kind": "implicit", "inner_steps": 2, "solver_steps": 2},
            MEDIAN,
            task={"kind": "learn-regularization", "l2": 0.05},
        ),
        4,
    ),
    # Adam's moments on the clients. The run goes on into the refitting phase.
    "single-loop": (
        experiment(
            {"kind": "single-loop", "refit_after": 9}, CLIPPING, task="clean-labels", rounds=12
        ),
        5,
    ),
    # Adam's moments on the coordinator. The stored milestone stops the run early, at round 20.
    "single-loop-shared": (
        experiment(
            {"kind": "single-loop", "outer_decay": 0.85, "tolerance": 0.5},
            MEDIAN,
            task={"kind": "learn-regularization", "l2": 0.05},
            rounds=25,
        ),
        13,
    ),
    # A client that the audit has excluded, with its evidence.
    "default-audit": (
        experiment("auto", {"max_byzantine": 2}, hostile=[{"attack": "bit-flip"}], rounds=10),
        4,
    ),
    # Trust from reference rows.
    "default-reference": (
        experiment(
            "auto",
            {"max_byzantine": 2},
            hostile=[{"attack": "label-flip"}, {"attack": "nan"}],
            data={"reference": "../sites/reference.csv"},
            rounds=14,
        ),
        7,
    ),
}

# A sweep's folder names depend on the paths of its files, so this one uses a built-in source.
SWEEP = {
    "rounds": 2,
    "data": {"source": "digits", "train": 90},
    "algorithm": "fedsgd",
    "defense": {"max_byzantine": 1},
    "clients": {"count": 3},
    "output": QUIET,
}


def source_digest():
    root, digest = Path(robfed.__file__).parents[2], hashlib.sha256()
    for layer in ("app", "client", "common", "server"):
        for path in sorted((root / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def write_table(path, rows, random):
    """Two numeric columns, one of them with gaps, and a categorical one."""
    dose, age, noise = np.round(8 * random.normal(size=(3, rows))) / 8
    ward = random.choice(["a", "b"], rows)
    outcome = np.where(dose - age + (ward == "a") - 0.5 + noise / 2 > 0, "well", "ill")
    age = np.where(np.arange(rows) % 17 == 3, "", age.astype(str))
    lines = (",".join(map(str, row)) for row in zip(dose, age, ward, outcome, strict=True))
    path.write_text("\n".join(["dose,age,ward,outcome", *lines]) + "\n")


def write_sites(folder):
    folder.mkdir()
    random = np.random.default_rng(0)
    for place, name in enumerate(SITES):
        write_table(folder / f"{name}.csv", 30 + 6 * place, random)
        write_table(folder / f"{name}-clean.csv", 16, random)
    write_table(folder / "reference.csv", 30, random)
    write_table(folder / "test.csv", 100, random)


def write_config(folder, config):
    folder.mkdir()
    (folder / "experiment.toml").write_text(tomli_w.dumps(config))
    return folder / "experiment.toml"


def write_run(folder, config, last_round):
    # These are e77f4ef's internals. A signal from outside could not choose the round.
    from robfed.config.loading import load_config
    from robfed.simulation.running import simulate
    from robfed_server.run.observer import Observer

    class Interrupter(Observer):
        def measure(self, round_number, state):
            if round_number > last_round:
                raise KeyboardInterrupt

    file = write_config(folder, config)
    whole = robfed.run(file, out=folder / "uninterrupted", transport="memory").folder
    for path in list(whole.rglob("*")):
        if path.is_file() and path.name not in RESULTS:
            path.unlink()
    # Over gRPC, clients have stored a state beyond the checkpoint, which a resume must undo.
    transport = "grpc" if config["task"] == "clean-labels" else "memory"
    out = folder / "interrupted"
    with suppress(KeyboardInterrupt):
        simulate(load_config(file), out, transport=transport, observers=[Interrupter()])
    assert robfed.Result(out).summary["status"] == "interrupted", folder.name


def write_sweep(folder):
    file, grid = write_config(folder, SWEEP), ["--vary", "defense.rule=mean,median", "--jobs", "1"]
    command = [sys.executable, "-m", "robfed", "sweep", file, *grid, "--out", folder / "finished"]
    subprocess.run(command, check=True)


def pack(root, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(root.rglob("*")):
            if not file.is_file() or file.name.endswith(".lock"):
                continue
            content = file.read_bytes()
            if file.name in ("run.json", "config.toml"):
                content = content.replace(os.fsencode(root), PLACEHOLDER)
            for encoding in ("utf-8", "utf-32-le"):  # NumPy stores text as the latter
                assert root.name.encode(encoding) not in content, f"{file} holds a local path"
            entry = zipfile.ZipInfo(file.relative_to(root).as_posix())
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=9)


def main():
    if source_digest() != RELEASED_SOURCE:
        sys.exit(f"{robfed.__file__} is not e77f4ef's. Set PYTHONPATH as this file's top shows.")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        write_sites(root / "sites")
        for name, (config, last_round) in RUNS.items():
            write_run(root / name, config, last_round)
        write_sweep(root / "sweep")
        pack(root, HERE / "e77f4ef.zip")


if __name__ == "__main__":
    main()
