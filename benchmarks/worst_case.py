"""The tables of docs/measurements.md: `robfed worst-case` in each of their settings.

    python benchmarks/worst_case.py [NAME...] [--out DIR] [--jobs N] [--cluster ADDRESS]

A NAME picks the settings whose names start with it. It continues where it was stopped.
Adult and Bank Marketing are read from $ROBFED_DATA/tabular.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

TABLES = Path(os.environ.get("ROBFED_DATA", ""), "tabular").absolute()
_SHARES = [400 + round(500 * site / 12) for site in range(13)]


def siege(alpha: float, hostile: int, *more: str) -> list[str]:
    sizes = f"data.partition.alpha={alpha}", f"defense.max_byzantine={hostile}"
    return ["mnist-siege", "data.reference=", "clients.byzantine=[]", *sizes, *more]


def digits(task: str, hostile: int, *more: str) -> list[str]:
    sizes = "data.train=1000", f"defense.max_byzantine={hostile}"
    return ["digits-cleaning", f"task.kind={task}", *sizes, *more]


SOURCES = {
    "mnist": [],
    "fashion": ["data.source=fashion-mnist"],
    "adult": [f"data.source={TABLES / 'adult/adult.data'}"],
    "bank": [f"data.source={TABLES / 'bank-marketing/bank.csv'}", "data.label=y"],
    "magic": ["data.source=magic"],
}
CASES = {"0.1-6": (0.1, 6), "0.1-3": (0.1, 3), "1-6": (1, 6), "1-3": (1, 3)}
RIVALS = {
    "spectral-trim": ["defense.rule=spectral-trim", "defense.audit=true"],
    "nnm": ["defense.rule=geometric-median", "defense.before=['arc', 'nnm']", "defense.audit=true"],
}

SETTINGS = {
    **{
        f"{source}-{case}": siege(*sizes, *keys)
        for source, keys in SOURCES.items()
        for case, sizes in (CASES | {"reference": (0.1, 6, "data.reference=100")}).items()
    },
    **{
        f"{rival}-{case}": siege(*sizes, *keys)
        for rival, keys in RIVALS.items()
        for case, sizes in CASES.items()
    },
    "few": siege(100, 1, *SOURCES["adult"], "clients.count=5"),
    "majority": siege(1, 10, "data.reference=100"),
    "trusted": siege(1, 6, "defense.trusted=['client-01']"),
    "newton": [
        "magic-fednd",
        *("algorithm=", "rounds=", "clients.count=16", "defense.max_byzantine=3"),
        f"data.partition.counts=[{', '.join(f'{{g={g}, h={1000 - g}}}' for g in _SHARES)}]",
    ],
    "cleaning-3": digits("clean-labels", 3),
    "cleaning-majority": digits("clean-labels", 10, "data.reference=100"),
    "regularization": digits("learn-regularization", 3, "data.label_noise=0"),
    "digits-majority": digits("classify", 10, "data.reference=100", "data.label_noise=0"),
}


def search_options(name: str) -> list[str]:
    """Returns the options of `robfed worst-case` for a setting. Back doors are tried on digits."""
    source = name.partition("-")[0]
    if source not in SOURCES:
        return []
    metrics = ["accuracy"] if source in ("mnist", "fashion") else ["accuracy", "auc"]
    return ["--trial-rounds=12", "--no-back-doors", *(f"--metric={each}" for each in metrics)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--out", type=Path, default=Path("runs/worst-case"))
    parser.add_argument("--jobs")
    parser.add_argument("--cluster")
    given = parser.parse_args()
    where = [f"--{key}={value}" for key in ("jobs", "cluster") if (value := getattr(given, key))]
    for name, (example, *settings) in SETTINGS.items():
        if name.startswith(tuple(given.names)):
            print(f"\n## {name}\n", flush=True)
            command = [sys.executable, "-m", "robfed", "worst-case", example, *where]
            command += search_options(name)
            command += [word for setting in settings for word in ("--set", setting)]
            subprocess.run([*command, "--out", given.out / name], check=True)


if __name__ == "__main__":
    main()
