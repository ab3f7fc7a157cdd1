"""Times contenders in alternating turns, so that a slow moment of the machine hits them all."""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import psutil
from benchmarks.speed.bench import Bench

import robfed
from robfed.config.whole import Config

CONTENDERS = Path(__file__).with_name("contenders")
ROOT = CONTENDERS.parents[2]
PACKAGES = [ROOT / part for part in ("app", "client", "common", "server")]

ENVIRONMENT = os.environ | {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_LOG_LEVEL": "ERROR",
    "OMP_NUM_THREADS": "1",
    "no_proxy": "127.0.0.1",
    "PYTHONPATH": os.pathsep.join(map(str, [ROOT, *PACKAGES])),
}

CPU_HEADINGS = "server's CPU", "clients' CPU"

Command = list[str]

ROBFED: Command = [sys.executable, "-m", "robfed"]


def program(name: str, *arguments: object, python: str = sys.executable) -> Command:
    return [python, "-m", f"benchmarks.speed.contenders.{name}", *map(str, arguments)]


def federation(bench: Bench, config: str | Path, *overrides: str) -> Command:
    return program("federation", tempfile.mkdtemp(dir=bench.scratch), config, *overrides)


def echo(bench: Bench, security: str, clients: int, floats: int) -> Command:
    return program("echo", bench.pems, security, clients, floats)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass(frozen=True)
class Record:
    """Times are in seconds for one round, and `start_up` runs to the end of the first round.

    Sizes are peaks of resident memory: the server's, and the median client process's.
    """

    start_up: float
    times: list[float]
    cpu_times: tuple[float, float]
    server_mib: float
    client_mib: float

    @property
    def time(self) -> float:
        return statistics.median(self.times)

    def over(self, other: "Record") -> float:
        """The median ratio of neighbouring turns."""
        return statistics.median(a / b for a, b in zip(self.times, other.times, strict=True))


class Contender:
    def __init__(self, process: subprocess.Popen[str], rounds: int) -> None:
        """Waits for the first round, then warms up with a quarter of a turn, which is not timed.

        Where a turn is one long round, the first round is warm-up enough.
        """
        began, self._process, self._rounds = time.perf_counter(), process, rounds
        self._await_turn()
        self._start_up, self._times = time.perf_counter() - began, []
        self._server = psutil.Process(process.pid)
        self._clients = self._server.children(recursive=True)
        if rounds > 1:
            self._time(-(-rounds // 4))
        self._warm = self._cpu_times()

    def play(self) -> None:
        self._times.append(self._time(self._rounds))

    def record(self) -> Record:
        rounds = self._rounds * len(self._times)
        spent = [(b - a) / rounds for a, b in zip(self._warm, self._cpu_times(), strict=True)]
        cpu_times = spent[0], sum(spent[1:])
        client_mib = statistics.median([peak_mib(client.pid) for client in self._clients] or [0])
        server_mib = peak_mib(self._server.pid)
        return Record(self._start_up, self._times, cpu_times, server_mib, client_mib)

    def _time(self, rounds: int) -> float:
        print(rounds, file=self._process.stdin, flush=True)
        return self._await_turn() / rounds

    def _await_turn(self) -> float:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self._process.args} stopped.")
        return float(line)

    def _cpu_times(self) -> list[float]:
        return [sum(each.cpu_times()[:2]) for each in (self._server, *self._clients)]


def race(
    commands: Mapping[str, Command], *, turns: int, rounds: int | Mapping[str, int]
) -> dict[str, Record]:
    """Each contender starts while the others are idle. `rounds` is the length of a turn."""
    lengths = dict.fromkeys(commands, rounds) if isinstance(rounds, int) else rounds
    with ExitStack() as stack:
        contenders = {
            name: Contender(stack.enter_context(running(command)), lengths[name])
            for name, command in commands.items()
        }
        for _ in range(turns):
            for contender in contenders.values():
                contender.play()
        return {name: contender.record() for name, contender in contenders.items()}


@contextmanager
def running(command: Command) -> Iterator[subprocess.Popen[str]]:
    """Ends the process and its children afterwards. Shows their log only if something failed."""
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, env=ENVIRONMENT, text=True
        ) as process,
    ):
        try:
            yield process
        except Exception:
            log.seek(0)
            print(log.read()[-3000:], file=sys.stderr)
            raise
        finally:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                for each in (parent, *parent.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def untimed(bench: Bench, configs: Iterable[Config]) -> list[robfed.Result]:
    """Runs side by side in memory, which gives the same exchanges and scores as gRPC does."""
    run = partial(robfed.run, transport="memory")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = [pool.submit(run, each, out=tempfile.mkdtemp(dir=bench.scratch)) for each in configs]
        return [job.result() for job in jobs]


def provision(bench: Bench, config: str | Path, *overrides: str) -> tuple[Path, int]:
    """A new folder with `kits/` in it, and the port that their coordinator listens on."""
    folder, port = Path(tempfile.mkdtemp(dir=bench.scratch)), free_port()
    command = ["provision", str(config), "--host=127.0.0.1", f"--port={port}"]
    command += [f"--out={folder}/kits", *(f"--set={override}" for override in overrides)]
    subprocess.run([*ROBFED, *command], env=ENVIRONMENT, check=True, stderr=subprocess.DEVNULL)
    return folder, port


@contextmanager
def serving(folder: Path) -> Iterator[Iterator[dict[str, float]]]:
    """Runs the coordinator of a provisioned folder, and gives its metrics round by round."""
    command = ["serve", f"{folder}/kits/coordinator", "--bind=127.0.0.1", f"--out={folder}/run"]
    with running([*ROBFED, *command]) as process:
        yield follow_metrics(folder / "run", process)


def follow_metrics(run: Path, process: subprocess.Popen[str]) -> Iterator[dict[str, float]]:
    """The lines of a run's `metrics.jsonl`, as they are written."""
    path, seen, is_live = run / "metrics.jsonl", 0, True
    while is_live:
        time.sleep(0.05)
        is_live = process.poll() is None
        *lines, _ = (path.read_text() if path.exists() else "").split("\n")
        yield from map(json.loads, lines[seen:])
        seen = len(lines)
    if process.returncode:
        raise RuntimeError(f"{process.args} failed.")


def peak_mib(pid: int) -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) / 1024
