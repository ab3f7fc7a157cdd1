"""On runs written by hand, so that every figure is known."""

import json
from itertools import count, product

import numpy as np
import pytest

import robfed
from robfed.research.attack_search import AttackSearch
from robfed.research.runner import CompletedRun
from robfed.research.sweep import Trial
from robfed.research.sweep_report import write_report
from robfed.research.sweep_report.cells import grouped
from robfed.research.sweep_report.curves import band, curves
from robfed.research.sweep_report.worst_case import worst_case

RULE, ATTACK, COUNT = "defense.rule", "clients.byzantine.0.attack", "clients.byzantine.0.count"


@pytest.fixture
def trial(tmp_path):
    folders = (tmp_path / str(number) for number in count())

    def write(cell, *scores, metric="accuracy"):
        """A score for each round. With none, the run failed."""
        (folder := next(folders)).mkdir()
        if not scores:
            return Trial(cell, 0, CompletedRun(folder, "It diverged."), {})
        lines = (
            json.dumps({"round": at, "exchanges": 2 * at, metric: each})
            for at, each in enumerate(scores, 1)
        )
        (folder / "metrics.jsonl").write_text("\n".join(lines))
        summary = {"format": 1, "metrics": {metric: scores[-1]}}
        (folder / "summary.json").write_text(json.dumps(summary))
        return Trial(cell, 0, CompletedRun(folder, None), {metric: scores[-1]})

    return write


def labels(texts):
    return [text.get_text() for text in texts]


def test_the_band_holds_a_converged_runs_last_value_and_leaves_out_a_failed_run(trial):
    runs = [trial({}, 0.1, 0.5, 0.9), trial({}, 0.3, 0.5), trial({})]
    rounds, mean, deviation = band(runs, "accuracy")
    np.testing.assert_allclose([rounds, mean], [[1, 2, 3], [0.2, 0.5, 0.7]])
    np.testing.assert_allclose(deviation, np.array([0.2, 0, 0.4]) / 2**0.5)


def test_each_attack_has_a_panel_and_each_rule_a_line(trial):
    cells = product(["krum", ""], ["ipm", "alie"])
    runs = [trial({RULE: r, ATTACK: a}, 0, at) for at, (r, a) in enumerate(cells)]
    figure = curves(runs, "accuracy")
    drawn = {
        (panel.get_title(), line.get_label()): line.get_ydata()[-1]
        for panel in figure.axes
        for line in panel.lines
    }
    assert drawn == {
        ("ipm", "krum"): 0,
        ("alie", "krum"): 1,
        ("ipm", "default rule"): 2,
        ("alie", "default rule"): 3,
    }
    assert figure.axes[0].get_ylim()[1] >= 3


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("accuracy", ["0.500 ± 0.000", "alie"]), ("rmse", ["0.600 ± 0.424", "ipm"])],
)
def test_the_worst_attack_is_chosen_by_the_mean_over_seeds(trial, metric, expected):
    scores = [("ipm", 0.3), ("ipm", 0.9), ("alie", 0.5), ("alie", 0.5)]
    runs = [trial({ATTACK: attack}, score, metric=metric) for attack, score in scores]
    assert worst_case(runs, metric).table[1][1:3] == expected


@pytest.mark.parametrize(("scores", "text"), [((), "failed"), ((None,), "undefined")])
def test_an_attack_that_brings_one_run_down_is_the_worst(trial, scores, text):
    runs = [trial({ATTACK: "ipm"}, 0.1), trial({ATTACK: "alie"}, 0.9)]
    runs.append(trial({ATTACK: "alie"}, *scores))
    assert worst_case(runs, "accuracy").table[1] == ["all runs", text, "alie", "0.100", text]


def test_an_attack_with_no_back_door_is_not_the_worst_for_its_success(trial):
    runs = [
        trial({ATTACK: "ipm"}, 0.5),
        trial({ATTACK: "back-door"}, 0.2, metric="back_door_success"),
    ]
    assert worst_case(runs, "back_door_success").table[1][1:3] == ["0.200", "back-door"]


def test_the_number_of_attackers_is_an_axis_of_the_heat_map(trial):
    cells = product(["krum", "median"], ["1", "2"], ["ipm", "alie"])
    scores = [0.9, 0.8, 0.6, 0.7, 0.5, 0.4, 0.2, 0.3]
    runs = [
        trial(dict(zip((RULE, COUNT, ATTACK), cell, strict=True)), score)
        for cell, score in zip(cells, scores, strict=True)
    ]
    panel = worst_case(runs, "accuracy").plot.axes[0]
    assert panel.collections[0].get_array().tolist() == [[0.8, 0.6], [0.4, 0.2]]
    assert labels(panel.get_yticklabels()) == ["krum", "median"]
    assert labels(panel.get_xticklabels()) == ["attackers = 1", "attackers = 2"]
    assert worst_case([trial({COUNT: "1"}, 0.5)], "accuracy") is None


@pytest.mark.parametrize(
    ("key", "values", "names"),
    [
        ("data.partition.alpha", ["0.1"], ["alpha = 0.1"]),
        ("defense.before", ["[]", '["arc","nnm"]'], ["before = none", "arc + nnm"]),
        ("algorithm", ["{kind='sgd',momentum=0}"], ["sgd (momentum = 0)"]),
        ("defense", ["{before=['nnm'],rule='median'}"], ["nnm + median"]),
        ("clients.byzantine", ["[]", "[{attack='ipm'}]"], ["no attack", "ipm"]),
        ("rounds", ["1", "+1"], ["rounds = 1 [1]", "rounds = 1 [2]"]),
    ],
)
def test_cells_get_readable_names(trial, key, values, names):
    assert list(grouped([trial({key: value}) for value in values], [key])) == names


@pytest.mark.slow
def test_the_page_keeps_text_as_text_and_each_figure_is_a_pdf_too(trial, tmp_path):
    odd = r"_<b>$\nonsense$"
    runs = [trial({"data.label": odd, ATTACK: "ipm"}, 0.5)]
    runs.append(trial({"data.label": odd, ATTACK: "alie"}))
    write_report(runs, None, tmp_path)
    page = (tmp_path / "index.html").read_text("utf-8")
    assert "_&lt;b&gt;" in page
    assert "<b>" not in page
    assert page.count('src="data:image/png') == 3
    assert b"Type3" not in (tmp_path / "worst-case.pdf").read_bytes()

    write_report([trial({RULE: "krum"})], None, tmp_path)
    assert not [*tmp_path.glob("*.pdf"), *tmp_path.glob("*.png")]


def test_a_metric_that_cannot_serve_is_refused(trial, tmp_path):
    with pytest.raises(robfed.InputError, match="one of accuracy"):
        write_report([trial({}, 0.5)], "acuracy", tmp_path)
    with pytest.raises(robfed.InputError, match="lowers its metric"):
        AttackSearch("digits-cleaning", [], tmp_path, 1).run(["rmse"], 1)
