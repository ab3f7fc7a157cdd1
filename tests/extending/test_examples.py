import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

import robfed
from support.federation import PATIENCE, Federation


def accuracy(result, rows):
    return result.summary["baselines"][rows]["accuracy"]


def test_the_manual_shows_the_examples_as_they_are(examples):
    manual = "".join(page.read_text("utf-8") for page in examples.parent.glob("docs/*.md"))
    shown = re.findall(r"`examples/([\w./-]+)`:\n\n```\w+\n(.*?)```", manual, re.DOTALL)
    assert len(shown) >= 6
    for name, text in shown:
        assert text == (examples / name).read_text()


def test_a_single_level_problem_finds_what_scikit_learn_finds(run_example, tmp_path):
    pixels, digits = (each[:300] for each in load_digits(return_X_y=True))
    np.savez(tmp_path / "digits.npz", X=pixels / 16, y=digits)
    data = f"data.source={tmp_path / 'digits.npz'}", "data.test_fraction=0"
    result = run_example("hinge", *data, "task.options.l2=0.05")
    pooled = LinearSVC(C=1 / (2 * 300 * 0.05), fit_intercept=False, tol=1e-8).fit(
        pixels / 16, digits
    )
    np.testing.assert_allclose(result.model.parameters.reshape(64, 10).T, pooled.coef_, atol=2e-3)
    clients = result.summary["clients"]
    assert [c["status"] == "excluded" for c in clients] == [bool(c["attack"]) for c in clients]


def test_a_shared_x_is_learned_under_attack(run_example):
    result = run_example("ridge", "rounds=60")
    assert result.metrics["accuracy"] > accuracy(result, "pooled training rows") + 0.03
    assert result.metrics["accuracy"] > accuracy(result, "validation rows only")
    assert result.model.outer[0] == 0  # the corner pixel is always blank
    assert np.median(result.model.outer) < -2


def test_a_private_x_stays_at_its_site(run_example):
    result = run_example("row_weights", "rounds=60", "output.baselines=false")
    assert result.model.outer.size == 0
    saved = np.load(result.folder / "clients/client-01/outer.npz")
    clean = run_example("row_weights", "rounds=60", "output.baselines=false", "data.label_noise=0")
    fine = np.load(clean.folder / "clients/client-01/outer.npz")
    assert (saved["format"], saved["outer"].shape) == (1, (250,))
    assert saved["rows"].tolist() == fine["rows"].tolist()
    noisy = np.repeat([False, True], 250)
    assert roc_auc_score(noisy, -np.concatenate([fine["outer"], saved["outer"]])) > 0.6


def test_the_rule_withstands_the_attack_that_stops_the_mean(run_example):
    short = "rounds=30", "output.baselines=false", "algorithm=fedsgd", "defense.weighting=uniform"
    assert run_example("duel", *short).metrics["accuracy"] > 0.85
    assert np.abs(run_example("duel", *short, "defense.rule=mean").model.parameters).max() < 1e-5


@pytest.mark.slow
def test_one_model_in_memory_over_grpc_and_deployed(examples, table, tmp_path):
    code = shutil.copytree(examples, tmp_path / "code")
    config = {
        "rounds": 5,
        "data": {"source": str(table), "train": 60, "validation": 30},
        "task": {"kind": "custom", "factory": f"{code}/row_weights.py:RowWeights"},
        "defense": {"rule": {"kind": "custom", "function": f"{code}/duel.py:near_the_median"}},
        "clients": {"count": 2, "per_process": 2},
    }
    local = [robfed.run(config, out=tmp_path / t, transport=t) for t in ("memory", "grpc")]
    federation = Federation(tmp_path / "deployed", config)
    shutil.rmtree(code)  # the kits hold their own copies
    try:
        processes = [federation.serve()]
        for name in federation.names:
            factory = f"{federation.kit(name)}/row_weights.py:RowWeights"
            processes.append(federation.join(name, "--factory", factory))
        assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
    finally:
        federation.close()

    deployed = robfed.load_model(federation.out, factory=factory)
    outer = np.load(federation.kit("client-02") / "outer.npz")["outer"]
    assert outer.any()
    for result in local:
        np.testing.assert_array_equal(
            result.model.predict_proba(table), deployed.predict_proba(table)
        )
        np.testing.assert_array_equal(
            np.load(result.folder / "clients/client-02/outer.npz")["outer"], outer
        )
    assert "There are no baselines" in (federation.out / "report.html").read_text()


def test_torch_is_imported_only_when_asked_for():
    script = (
        "import sys, robfed; [getattr(robfed, name) for name in robfed.__all__];"
        "import robfed.cli, robfed.report.writing;"
        "sys.exit(bool({'torch', 'matplotlib'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task.factory=absent.py:make", "no such file"),
        ("task.factory=absent.package:make", "No module named 'absent'"),
        ("task.factory=../hinge:make", "write FILE.py:function"),
        ("task.factory=hinge.py:np", "has no function or class np"),
        ("task.factory=robfed:Problem", "must define initial_model and lower"),
        ("task.options.l3=1", "unexpected keyword argument 'l3'"),
        ("algorithm=rob-fedbob", "which lacks `upper`"),
    ],
)
def test_slips_in_naming_a_problem(run_example, table, setting, message):
    with pytest.raises(robfed.InputError, match=message):
        run_example("hinge", f"data.source={table}", setting)
