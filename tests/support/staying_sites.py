"""A small study with two outcomes, and ways to serve plans to it."""

import json

import numpy as np
import tomli_w

from support.federation import command, sites

COLUMNS = ["dose", "age", "ward", "fever", "outcome"]


def cohort(path, seed, rows=80):
    """One patient is on the ward "isolation"."""
    dose, age, luck = np.random.default_rng(seed).normal(size=(3, rows))
    wards = ["isolation", *(("east", "west")[at % 2] for at in range(rows - 1))]
    lines = [
        f"{d:.3f},{a:.3f},{ward},{'yes' if d + e > 0 else 'no'},{'well' if d > a else 'ill'}"
        for d, a, e, ward in zip(dose, age, luck, wards, strict=True)
    ]
    path.write_text("\n".join([",".join(COLUMNS), *lines]) + "\n")
    return path


def study(*names, **changes):
    return sites(*names) | {"rounds": 3, "network": {"join_wait": 120}} | changes


def toml(path, table):
    path.write_text(tomli_w.dumps(table) + "\n")
    return path


def stay(federation, name, *options):
    file = cohort(federation.folder / f"{name}.csv", ord(name[0]))
    return federation.join(name, "--stay", "--data", file, *options)


def serve(federation, name, plan=None, *options):
    """In this process. Returns the run's folder."""
    out = federation.folder / name
    chosen = ["--plan", toml(out.with_suffix(".toml"), plan)] if plan else []
    command("serve", federation.home, "--out", out, *chosen, *options)
    return out


def site_folder(federation, name, run):
    run_id = json.loads((run / "run.json").read_text())["run"]
    (folder,) = federation.kit(name).glob(f"runs/*-{run_id}")
    return folder


def reasons(run):
    clients = json.loads((run / "summary.json").read_text())["clients"]
    return {client["name"]: client["reason"] for client in clients if client["reason"]}
