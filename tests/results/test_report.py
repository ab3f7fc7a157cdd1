import json
import shutil

import numpy as np
import pytest

import robfed
from robfed.report import charts
from robfed.report.presentation import Presentation
from robfed.report.record import Run, distinct_names
from robfed.report.writing import write_report
from support.pages import HOSTILE, Page


@pytest.fixture
def edited(clinic, tmp_path):
    def edited(name="copy", **changes):
        folder = shutil.copytree(clinic.folder, tmp_path / name)
        (folder / "summary.json").write_text(json.dumps(clinic.summary | changes))
        return folder

    return edited


def test_a_run_leaves_a_page_with_its_figures(clinic):
    page = Page(clinic.folder / "report.html")
    page.check_inert()
    [liar] = [client for client in clinic.summary["clients"] if client["attack"]]
    assert f"1 client was excluded: {liar['name']}." in page.text
    for text in liar["reason"], f"{clinic.metrics['auc']:.3f}", "Pooled training rows", "task.l2":
        assert text in page.text
    assert "Label columnoutcome" in page.text
    assert "<img src=x onerror=alert(1)>=</td><script>" in page.text
    assert (len(page.all("polyline")), len(page.all("polygon"))) == (4, 5)
    assert "918273645" not in page.text  # the seed of the defence


def test_what_clients_say_stays_text(edited):
    client = {"name": HOSTILE, "status": HOSTILE, "reason": HOSTILE, "attack": HOSTILE}
    folder = edited(
        clients=[client],
        warnings=[HOSTILE],
        status="failed",
        error=HOSTILE,
        metrics={HOSTILE: 1},
        baselines={HOSTILE: {}},
    )
    with (folder / "events.jsonl").open("a") as events:
        print(
            json.dumps(dict.fromkeys(("time", "event", "client", "reason"), HOSTILE)), file=events
        )
    for folders in [folder], [folder, folder]:
        page = Page(write_report(folders, folder / "report.html"))
        page.check_inert()
        assert r"<script>alert(1)</script>{{ 7*7 }}\u202e\x1b[2J" in page.text


def test_runs_overlay(clinic, edited, command, tmp_path):
    other = edited()
    config = (other / "config.toml").read_text()
    (other / "config.toml").write_text(config.replace("l2 = 0.001", "l2 = 0.25"))
    printed, _ = command("report", clinic.folder, other, cwd=tmp_path)
    page = Page(tmp_path / printed.strip())
    page.check_inert()
    assert len(page.all("polyline")) == 8
    differences = page.text.partition("Settings that differ")[2].split()
    assert differences[:3] == ["Key<b>runcopy", "task.l2", "0.0010.25"]


def client(status, attack=None):
    return {"name": "a", "status": status, "attack": attack}


SCORED = {"metrics": {"accuracy": 0.9}}
VERDICTS = {
    "The run failed": ("bad", {"status": "failed"}),
    "The run was stopped": ("bad", {"status": "interrupted"}),
    "Training stopped at the limit": ("note", {"converged": False}),
    "The model was not tested": ("warning", {"metrics": {"accuracy": None}}),
    "A baseline is more": ("warning", SCORED | {"baselines": {"some rows": {"accuracy": 0.92}}}),
    "The model is hardly": (
        "warning",
        SCORED | {"baselines": {"class shares only": {"accuracy": 0.895}}},
    ),
    "There are no baselines": ("note", {"baselines": {}}),
    "The run took every client on trust": ("warning", {"defense": "mean"}),
    "2 clients were excluded": ("bad", {"clients": [client("excluded")] * 2}),
    "Suspected: a": ("warning", {"clients": [client("suspected")]}),
    "Silent at the end: a": ("warning", {"clients": [client("lost")]}),
    "This is an experiment, with 2": ("bad", {"clients": [client("ok", "alie")] * 2}),
    "The scores are the sites' own": ("note", {"tested_by_clients": True}),
}


@pytest.mark.parametrize("start", VERDICTS)
def test_each_doubt_is_raised_only_when_it_applies(clinic, edited, start):
    def tones(folder):
        return [
            f.tone
            for f in Presentation().findings(Run.load(folder, ""))
            if f.headline.startswith(start)
        ]

    tone, changes = VERDICTS[start]
    assert (tones(clinic.folder), tones(edited(**changes))) == ([], [tone])


def test_a_run_that_fails_gets_a_page_too(clinic, tmp_path):
    config = {
        "data": {"source": clinic.folder.parent / "site.csv", "ignore": ["record"]},
        "algorithm": {"kind": "fedsgd", "step_size": 1e30},
        "clients": {"count": 1},
    }
    with pytest.raises(robfed.RunError, match="diverged"):
        robfed.run(config, out=tmp_path, transport="memory")
    assert "The run failed" in Page(tmp_path / "report.html").text


def test_only_a_report_is_overwritten(edited):
    folder = edited()
    model = (folder / "model.npz").read_bytes()
    for out in folder / "model.npz", folder:
        with pytest.raises(robfed.InputError, match="is not a report"):
            write_report([folder], out)
    assert (folder / "model.npz").read_bytes() == model


@pytest.mark.parametrize(
    "file", ["summary.json", "config.toml", "metrics.jsonl", "influence.jsonl", "events.jsonl"]
)
def test_damage_is_named(edited, file):
    folder = edited()
    for content in '{"format": 1}\n', '{"round": 1, "sh':
        (folder / file).write_text(content)
        with pytest.raises(robfed.InputError, match=file):
            write_report([folder])


def heights(line):
    return [float(point.split(",")[1]) for point in line.points.split()]


def test_values_stand_at_the_marks_of_the_axis():
    plain = charts.chart("auc", {0: [(1, 0.5), (2, 0.7), (4, 1.0)]}, {0: 0.9})
    marks = {mark.text: mark.at for mark in plain.up}
    assert heights(plain.lines[0]) == [marks["0.5"], marks["0.7"], marks["1"]] == [170, 102, 0]
    assert plain.levels == {0: marks["0.9"]}

    logarithmic = charts.chart("violation", {0: [(1, 1.0), (2, 1e-2), (3, 1e-4), (4, -1e-9)]}, {})
    assert heights(logarithmic.lines[0]) == [0, 85, 170, 170]
    assert heights(charts.chart("own", {0: [(1, -4), (2, -3), (3, -2)]}, {}).lines[0]) == [
        170,
        85,
        0,
    ]
    for value in 0.0, 1.0:
        for metric in "f1", "violation":
            assert 0 <= charts.chart(metric, {0: [(1, value)]}, {}).lines[0].end[1] <= 170


def test_a_long_curve_is_thinned_and_keeps_its_spike():
    curve = [(number, 0.0 if number == 7777 else 1.0) for number in range(1, 20_000)]
    drawn = heights(charts.chart("f1", {0: curve}, {}).lines[0])
    assert (max(drawn), len(drawn) < 310) == (170, True)


def test_a_strip_steps_down_when_a_client_is_dropped():
    assert charts.strip(np.array([0.25, 0.0]), 0.5) == "0,24 0,12 100,12 100,24 200,24 200,24"


def test_runs_of_one_name_are_told_apart(tmp_path):
    assert distinct_names([tmp_path / "a/run", tmp_path / "b/run"]) == ["a/run", "b/run"]


def test_the_best_baseline_is_one_that_a_user_could_train(edited):
    scores = {"validation rows only": 0.85, "correctly labelled training rows": 0.99}
    baselines = {rows: {"accuracy": score} for rows, score in scores.items()}
    run = Run.load(edited(**SCORED, baselines=baselines), "")
    [detail] = [
        finding.detail
        for finding in Presentation().findings(run)
        if "best of them" in finding.detail
    ]
    assert "scores 0.850" in detail
    assert "correctly labelled training rows, so those do not count" in detail
