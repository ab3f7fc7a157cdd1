"""The figures of docs/trees.md.

    python benchmarks/trees.py accuracy NAME... [--set KEY=VALUE]
    python benchmarks/trees.py search NAME... [--set KEY=VALUE] [--out DIR] [OPTION...]
    python benchmarks/trees.py speed [--rows N] [--rounds N]

`accuracy` runs 16 honest sites. `search` is `robfed worst-case` on one seed, with 3 of them
hostile, and takes that command's other options, such as --trial-rounds=30.
It continues where it was stopped. Tables are read from $ROBFED_DATA.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import robfed
from robfed.config.loading import load_config
from robfed_common.trees.settings import TreeSettings
from robfed_common.wire import codec
from robfed_server.transport.memory import MemoryTransport

TABULAR = Path(os.environ.get("ROBFED_DATA", ""), "tabular").absolute()
METRICS = {"wine": "r2", "digits": "accuracy"}
SITES = """
task = {{ kind = "{kind}", model = "trees" }}
data = {{ source = '{source}', partition = "{partition}" }}
clients = {{ count = 16 }}
output = {{ report = false, evaluate_every = 1000 }}
"""
SPEED = """
rounds = {rounds}
task = {{ model = "trees", patience = 0 }}
data = {{ test = "test.npz" }}
clients = {{ sites = [{sites}] }}
output = {{ report = false, baselines = false, evaluate_every = 1000 }}
"""


def configured(name: str, folder: Path) -> str:
    """Writes the settings of 16 sites that share this table, and returns the file."""
    files = {"adult": "adult/adult.data", "bank": "bank-marketing/bank.csv"}
    source = TABULAR / files[name] if name in files else name
    text = SITES.format(kind="classify", source=source, partition="dirichlet")
    if name == "wine":
        red, white = (path.read_text() for path in sorted(TABULAR.glob("wine-quality/*.csv")))
        (folder / "wine.csv").write_text(red + white.partition("\n")[2])
        text = SITES.format(kind="regress", source="wine.csv", partition="sorted")
    (file := folder / f"{name}.toml").write_text(text)
    return str(file)


def accuracy(name: str, overrides: list[str], folder: Path) -> str:
    config = load_config(configured(name, folder), overrides)
    traffic, exchange = Counter(), MemoryTransport.exchange

    def counted(self, call, *rest):
        replies = exchange(self, call, *rest)
        traffic["down"] += len(codec.encode_for_client(call))
        traffic["up"] += len(codec.encode_for_coordinator(next(iter(replies.values()))))
        return replies

    with patch.object(MemoryTransport, "exchange", counted):
        result = robfed.run(config, out=folder / "run", transport="memory")
    summary, metric = result.summary, METRICS.get(name, "auc")
    cells = [f"{metric} {result.metrics[metric]:.4f}", f"{summary['rounds']} rounds"]
    pooled = next(iter(summary["baselines"].values()))
    cells += [f"scikit-learn {pooled[metric]:.4f}", f"{summary['exchanges']} exchanges"]
    cells += [f"{size / 1e6:.1f} MB {way} for each site" for way, size in traffic.items()]
    return f"{name}: {', '.join(cells)}"


def search(name: str, overrides: list[str], folder: Path, options: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "robfed", "worst-case", configured(name, folder), "--seeds=1"]
    command += [f"--metric={METRICS.get(name, 'auc')}", f"--out={folder / name}"]
    command += [f"--set={each}" for each in ("defense.max_byzantine=3", *overrides)]
    print(f"\n## {name}\n", flush=True)
    subprocess.run([*command, *options], check=True)


def speed(rows: int, rounds: int, folder: Path) -> None:
    """Prints processor time, which on one core is the time that either fit takes."""
    random = np.random.default_rng(0)
    features = random.normal(size=(rows + 20_000, 28)).astype(np.float32)
    scores = features[:, 0] * features[:, 1] + np.sin(2 * features[:, 2]) + features[:, 3:9].sum(1)
    labels = (scores + random.normal(size=len(scores)) > 0).astype(int)
    for name, part in [*enumerate(np.array_split(np.arange(rows), 4)), ("test", slice(rows, None))]:
        np.savez(folder / f"{name}.npz", X=features[part], y=labels[part])

    task = TreeSettings(patience=0)
    pooled = HistGradientBoostingClassifier(
        learning_rate=task.learning_rate,
        max_iter=rounds,
        max_leaf_nodes=None,
        max_depth=task.depth,
        min_samples_leaf=task.min_leaf_rows,
        l2_regularization=task.l2,
        max_bins=task.bins,
        early_stopping=False,
    )
    with threadpool_limits(1):
        start = time.process_time()
        pooled.fit(features[:rows], labels[:rows])
        seconds = time.process_time() - start
    auc = roc_auc_score(labels[rows:], pooled.predict_proba(features[rows:])[:, 1])
    print(f"scikit-learn: {seconds:.1f} s, AUC {auc:.4f}", flush=True)

    sites = ", ".join(f"{{name='site-{at}', file='{at}.npz'}}" for at in range(4))
    (folder / "speed.toml").write_text(SPEED.format(rounds=rounds, sites=sites))
    spent, peaks = {}, Counter()
    command = [sys.executable, "-m", "robfed", "run", "speed.toml", "--out", "run"]
    with psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as coordinator:
        while coordinator.poll() is None:
            with suppress(psutil.Error):
                for each in coordinator, *coordinator.children(recursive=True):
                    spent[each.pid] = sum(each.cpu_times()[:2])
                    peaks[each.pid] = max(peaks[each.pid], each.memory_info().rss)
            time.sleep(0.2)
    summary, whole = robfed.Result(folder / "run").summary, sum(spent.values())
    print(
        f"robfed: {whole:.1f} s ({whole / seconds:.1f} times), "
        f"of which the coordinator {spent[coordinator.pid]:.1f}, "
        f"AUC {summary['metrics']['auc']:.4f}, {summary['exchanges']} exchanges, "
        f"{max(peaks[pid] for pid in peaks if pid != coordinator.pid) / 2**20:.0f} MiB at a site"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "search", "speed"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("runs/worst-case-trees"))
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    given, options = parser.parse_known_args()
    if options and given.what != "search":
        parser.error(f"only search takes {options[0]}")
    if given.what == "speed":
        with tempfile.TemporaryDirectory() as folder:
            speed(given.rows, given.rounds, Path(folder))
    for name in given.names:
        if given.what == "search":
            search(name, given.set, given.out, options)
            continue
        with tempfile.TemporaryDirectory() as folder:
            print(accuracy(name, given.set, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
