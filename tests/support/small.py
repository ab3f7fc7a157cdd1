"""Small runs in memory."""

import numpy as np

import robfed
from robfed.config.loading import load_config

BASE = {
    "data": {"source": "digits", "train": 400},
    "clients": {"count": 8},
    "output": {"baselines": False, "report": False, "evaluate_every": 1000},
}


def run(out, *overrides, base=BASE):
    return robfed.run(load_config(base, overrides), out=out, transport="memory")


def attackers(count, attack, *settings):
    fields = ", ".join([f"count={count}", f'attack="{attack}"', *settings])
    return f"clients.byzantine=[{{{fields}}}]"


def statuses(result, *, hostile):
    clients = result.summary["clients"]
    return {client["status"] for client in clients if bool(client["attack"]) == hostile}


def sites(folder, *tables):
    """Writes each (features, labels) as a site's file, and returns `clients.sites`."""
    for place, (features, labels) in enumerate(tables):
        header = ",".join([*(f"x{column}" for column in range(features.shape[1])), "label"])
        rows = np.column_stack([features, labels])
        np.savetxt(folder / f"{place}.csv", rows, "%.17g", ",", header=header, comments="")
    return [{"name": f"s{n}", "file": str(folder / f"{n}.csv")} for n in range(len(tables))]
