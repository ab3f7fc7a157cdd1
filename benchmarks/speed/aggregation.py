"""Every rule beside ByzFL's and Flower's. They share one process, in the peers' environment."""

import subprocess

from benchmarks.speed.bench import Bench
from benchmarks.speed.race import ENVIRONMENT, program


def measure(bench: Bench) -> None:
    shapes = ["16x200"] if bench.quick else ["16x7850", "16x1000000", "100x100000"]
    subprocess.run(program("rules", *shapes, python=bench.peers), env=ENVIRONMENT, check=True)
