import argparse
import compileall
import os
import platform
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.speed import (
    aggregation,
    exchange,
    large_trainer,
    scale,
    slow_links,
    start_up,
    studies,
    to_accuracy,
    whole_run,
)
from benchmarks.speed.bench import Bench
from benchmarks.speed.race import PACKAGES

PARTS = {
    "studies": studies.measure,
    "exchange": exchange.measure,
    "exchanges-to-accuracy": to_accuracy.measure_exchanges,
    "cleaning": to_accuracy.measure_cleaning,
    "linear-to-accuracy": partial(to_accuracy.measure_time, "linear"),
    "cnn-to-accuracy": partial(to_accuracy.measure_time, "cnn"),
    "large-trainer": large_trainer.measure,
    "secure-sums": exchange.measure_secure_sums,
    "aggregation": aggregation.measure,
    "start-up": start_up.measure,
    "whole-run": whole_run.measure,
    "scale": scale.measure,
    "slow-links": slow_links.measure,
    "clients": scale.measure_clients,
}
# This one times nothing, and its result changes only with Flower or with the models.
ON_REQUEST = {"flower-tuning": to_accuracy.tune_flower}

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
parser.add_argument("--peers", required=True, help="a Python that has Flower and ByzFL")
parser.add_argument("--only", nargs="+", choices=PARTS | ON_REQUEST, default=list(PARTS))
parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it all runs")
arguments = parser.parse_args()

# An installed package has its bytecode, as the peers do. A checkout may have none.
for folder in PACKAGES:
    compileall.compile_dir(folder, quiet=1)

print(f"# {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for part in arguments.only:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        (PARTS | ON_REQUEST)[part](Bench(Path(scratch), arguments.peers, arguments.quick))
    print(f"\n({part} took {time.monotonic() - began:.0f} s)", flush=True)
