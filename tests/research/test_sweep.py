import csv
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import robfed
from robfed.config.loading import load_config
from robfed.research.runner import run_all
from robfed.research.sweep import markdown, read_axes, spread, sweep, table
from robfed.research.workers import map_unordered


@pytest.fixture
def config(tmp_path):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 3))
    np.savez(tmp_path / "rows.npz", X=features, y=features[:, 0] + random.normal(size=200) > 0)
    (tmp_path / "small.toml").write_text(
        "rounds = 3\nalgorithm = { kind = 'fedsgd' }\nclients.count = 3\n"
        "data.source = 'rows.npz'\noutput = { report = false, baselines = false }"
    )
    return tmp_path / "small.toml"


def command(*arguments):
    return [sys.executable, "-m", "robfed", "sweep", *map(str, arguments)]


def read_results(out):
    with (out / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_sweep_goes_on_past_a_failed_cell_and_agrees_with_single_runs(config, tmp_path):
    out, sizes = tmp_path / "out", "data.train=9999,90"
    arguments = command(config, "--vary", sizes, "--seeds", 2, "--jobs", 1, "--out", out)
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "2 of 4 runs failed" in done.stderr
    assert "Traceback" not in done.stderr

    alone = [
        robfed.run(
            load_config(config, ["data.train=90", f"seed={seed}"]),
            out=tmp_path / str(seed),
            transport="memory",
        ).metrics["auc"]
        for seed in (0, 1)
    ]
    lines = read_results(out)
    assert [line["status"] for line in lines] == ["failed"] * 2 + ["finished"] * 2
    assert "9,999 training" in lines[0]["error"]
    assert [float(line["auc"]) for line in lines[2:]] == alone
    assert f"{np.mean(alone):.3f} ± {np.std(alone, ddof=1):.3f}" in done.stdout
    assert (out / "curves.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_second_sweep_does_only_what_is_new(config, tmp_path):
    out = tmp_path / "out"
    first = sweep(config, {"rounds": ["3", ""], "seed": ["+4", "5"]}, out, jobs=1)
    assert "| (default) | 2/2 " in table(first)
    kept = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/summary.json")}
    assert len(kept) == 4

    steps = {"algorithm.step_size": ["0.5", "+0.5", "0.1"], "seed": ["4"]}
    second = sweep(config, steps, out, jobs=1)
    assert second[0].completed == second[1].completed == first[0].completed
    assert second[2].figures["auc"] != second[0].figures["auc"]
    assert len(list(out.glob("runs/*"))) == 5
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_text_that_looks_like_a_formula_or_a_path_stays_text(config, tmp_path):
    trials = sweep(config, {"data.label": ["", "=1+1/../.."]}, tmp_path / "out", jobs=1)
    assert read_results(tmp_path / "out")[1]["data.label"] == "'=1+1/../.."
    assert trials[1].completed.folder.resolve().parent == tmp_path / "out" / "runs"
    assert markdown([["a"], ["b|\x1b"]]).splitlines()[2] == r"| b\|\x1b |"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_no_worker_outlives_a_sweep(config, tmp_path, how):
    out = tmp_path / "out"
    arguments = command(config, "--set", "rounds=10000000", "--out", out)
    process = subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        while not any(path.stat().st_size for path in out.glob("runs/*/metrics.jsonl")):
            assert process.poll() is None
            time.sleep(0.05)
        with pytest.raises(robfed.InputError, match="Another robfed process"):
            run_all({}, out)
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
        _, errors = process.communicate(timeout=120)  # ends when every worker has let go of it
    finally:
        process.kill()
    assert "Traceback" not in errors
    assert (f"--out {out}" in errors) == (how == signal.SIGINT)
    assert robfed.Result(next(out.glob("runs/*"))).summary["status"] == "interrupted"


@pytest.mark.slow
def test_a_worker_is_reused_and_one_that_dies_fails_only_its_job(config, tmp_path):
    (tmp_path / "rule.py").write_text(
        "import os\n"
        "def tell(vectors, max_byzantine):\n    raise ValueError(f'process {os.getpid()}')\n"
        "def die(vectors, max_byzantine):\n    os._exit(9)\n"
    )
    rules = (f"{tmp_path / 'rule.py'}:{name}" for name in ("tell", "tell", "die", "tell"))
    settings = (f"defense.rule={{ kind = 'custom', function = '{rule}' }}" for rule in rules)
    jobs = [(tmp_path / str(at), load_config(config, [each])) for at, each in enumerate(settings)]
    errors = [error for _, error in sorted(map_unordered(jobs, 1), key=lambda end: end[0][0])]
    assert "status 9" in errors.pop(2)
    first, second, last = (int(re.search(r"process (\d+)", error)[1]) for error in errors)
    assert first == second != last
    assert not psutil.pid_exists(last)


@pytest.mark.parametrize(
    ("vary", "seeds", "message"),
    [
        (["rounds"], 1, "Write KEY=A,B"),
        (["rounds=1", "rounds=2"], 1, "varied twice"),
        (["rounds=1,-1"], 1, "with rounds=-1"),
        (["ronds=1"], 1, "Did you mean rounds"),
        (["seed=1,2"], 2, "not both"),
        (["rounds=1,2"], 10**12, "the limit is 10,000"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(config, tmp_path, vary, seeds, message):
    with pytest.raises(robfed.InputError, match=message):
        sweep(config, read_axes(vary), tmp_path / "out", seeds=seeds)
    assert not (tmp_path / "out").exists()


def test_data_that_no_run_can_use_is_bad_input(config, tmp_path):
    (tmp_path / "rows.npz").unlink()
    with pytest.raises(robfed.InputError, match=r"No run could begin.*rows\.npz"):
        sweep(config, {}, tmp_path / "out")


def test_a_folder_of_other_files_is_left_alone(config, tmp_path):
    before = set(tmp_path.iterdir())
    with pytest.raises(robfed.InputError, match="holds other files"):
        sweep(config, {}, tmp_path)
    assert set(tmp_path.iterdir()) == before


def test_commas_inside_a_value_do_not_split_it():
    values = ["[]", '["a", "b"]', "{ kind = 'x', n = [1, 2] }", '"a,\\"]"', "", "krum"]
    assert read_axes([f"key={', '.join(values)},krum"]) == {"key": values}


def test_spread_is_the_mean_and_sample_deviation_of_what_exists():
    assert spread([0.2, None, 0.4, 0.9]) == "0.500 ± 0.361"
    assert spread([3e-7]) == "3.0e-07"
    assert spread([None]) == "-"


@pytest.mark.slow
def test_an_edit_to_a_plug_in_or_its_import_is_run_anew(tmp_path):
    (tmp_path / "rule.py").write_text(
        "from sign_of_rule import SIGN\ndef mean(vectors, f): return SIGN * vectors.mean(axis=0)"
    )
    config = {
        "rounds": 5,
        "algorithm": "fedsgd",
        "data": {"source": "digits", "train": 200},
        "clients": {"count": 2},
        "defense": {"rule": {"kind": "custom", "function": f"{tmp_path}/rule.py:mean"}},
        "output": {"report": False, "baselines": False},
    }

    def swept(sign):
        (tmp_path / "sign_of_rule.py").write_text(f"SIGN = {sign}")
        [trial] = sweep(config, {}, tmp_path / "out", jobs=1)
        return trial.figures["accuracy"], trial.completed.folder

    right, wrong, again = map(swept, (1, -1, 1))
    assert right[0] > 0.5 > 0.2 > wrong[0]
    assert again == right
