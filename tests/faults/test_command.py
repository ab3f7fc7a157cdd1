"""However the command ends, it says so in its own words."""

import resource
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

from robfed.simulation.running import simulate
from robfed_common.wire import allocator
from support.harness import FEDSGD, PATIENCE, ROBFED, hostile, saved, summary, tiny

# Sends itself a signal when a module is first imported, or from a finaliser at that moment.
INTERRUPTED_IMPORT = """
import os, sys, weakref
module, number, where = sys.argv.pop(1), int(sys.argv.pop(1)), sys.argv.pop(1)
def interrupt(*_):
    os.kill(os.getpid(), number)
def hook(event, details):
    if event == "import" and details[0] == module:
        weakref.finalize(set(), interrupt) if where == "finaliser" else interrupt()
sys.addaudithook(hook)
from robfed.cli import main
main()
"""


def run(*words, **options):
    return subprocess.run(
        [*map(str, words)], capture_output=True, text=True, timeout=PATIENCE, **options
    )


def test_the_version():
    assert run(ROBFED, "--version").stdout == f"robfed {version('robfed')}\n"


@pytest.mark.parametrize(
    "moment",
    [
        ("typer", signal.SIGINT.value, "import"),
        ("typer", signal.SIGTERM.value, "finaliser"),
        ("numpy._core._exceptions", signal.SIGINT.value, "import"),
    ],
    ids=str,
)
def test_an_interrupt_during_start_up(tmp_path, moment):
    ended = run(sys.executable, "-c", INTERRUPTED_IMPORT, *moment, "run", cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (130, "")


@pytest.mark.parametrize("transport", ["memory", "grpc"])
@pytest.mark.slow
def test_running_out_of_memory(tmp_path, transport):
    (tmp_path / "greedy.py").write_text("def forge(honest, count):\n    return bytes(2**60)\n")
    config = tiny(tmp_path, *FEDSGD, hostile(f"custom, function = '{tmp_path}/greedy.py:forge'"))
    out = tmp_path / "run"
    ended = run(ROBFED, "run", saved(config, tmp_path), "--out", out, "--transport", transport)
    assert ended.returncode == 1
    assert "Out of memory" in ended.stderr.splitlines()[-1]
    assert "Out of memory" in summary(out)["error"]
    assert "Traceback" not in ended.stderr


def test_a_failed_write_names_its_file(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    words = ("run", saved(tiny(tmp_path), tmp_path), "--out", "run", "--transport", "memory")
    ended = run(ROBFED, *words, cwd=tmp_path, preexec_fn=limit_files)
    assert ended.returncode == 1
    assert ended.stderr.endswith("checkpoint.npz.partial: File too large.\n")


def test_a_run_from_python_leaves_the_allocator_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(allocator, "ctypes", None)
    simulate(tiny(tmp_path, *FEDSGD, "rounds=1"), tmp_path / "run")
