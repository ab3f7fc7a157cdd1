"""`provision`, `serve` and 16 times `join`, with every client behind a slow link of its own."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.speed.bench import Bench, ms, table
from benchmarks.speed.race import ENVIRONMENT, ROBFED, follow_metrics, free_port, program, running

ROUND_TRIP = 0.05
MEGABITS = 100
METHODS = {"Rob-FedBOB as published": [], "the default": ["algorithm=", "defense="]}


def measure(bench: Bench) -> None:
    goal = 0.1 if bench.quick else 0.87
    fewer = ["clients={count=3}", "defense.max_byzantine=0"] if bench.quick else []
    rows = []
    for name, overrides in METHODS.items():
        with closing(_rounds(bench, "mnist-cleaning", *overrides, *fewer)) as rounds:
            line = next((line for line in rounds if line["accuracy"] >= goal), None)
        reached = line and [ms(line["seconds"]), line["round"], line["exchanges"]]
        rows.append([name, *(reached or ["never", "", ""])])
    table(
        f"mnist-cleaning to an accuracy of {goal}, with round trips of {ms(ROUND_TRIP)}",
        ["method", "time", "rounds", "exchanges"],
        rows,
    )


def _rounds(bench: Bench, config: str | Path, *overrides: str) -> Iterator[dict[str, float]]:
    folder, port, relay = Path(tempfile.mkdtemp(dir=bench.scratch)), free_port(), free_port()
    kits, out = folder / "kits", folder / "run"
    provision = ["provision", str(config), "--host=127.0.0.1", f"--port={port}", f"--out={kits}"]
    provision += [f"--set={override}" for override in overrides]
    subprocess.run([*ROBFED, *provision], env=ENVIRONMENT, check=True, stderr=subprocess.DEVNULL)
    with ExitStack() as stack:
        stack.enter_context(running(program("relay", relay, port, ROUND_TRIP, MEGABITS)))
        for kit in (kits / "clients").iterdir():
            join = ["join", str(kit), f"--coordinator=127.0.0.1:{relay}"]
            stack.enter_context(running([*ROBFED, *join]))
        serve = ["serve", str(kits / "coordinator"), "--bind=127.0.0.1", f"--out={out}"]
        yield from follow_metrics(out, stack.enter_context(running([*ROBFED, *serve])))
