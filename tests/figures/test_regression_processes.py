"""A regression on real processes and sockets, and in PyTorch."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import robfed
from robfed_common.settings.files import read_toml
from support import small
from support.federation import PATIENCE, QUIET, Federation, weights
from support.numbers import FEATURES, LABELS, NEW, TABLES

pytestmark = pytest.mark.figures

LINE = """
from torch import nn
from robfed.torch import TorchProblem

class Line(TorchProblem):
    def build(self, setup):
        return nn.Linear(setup.features, setup.classes)

    def lower_loss(self, outer, features, labels):
        return nn.functional.mse_loss(self.module(features)[:, 0], labels)
"""


def test_both_transports_give_one_model_beside_a_liar(tmp_path):
    clients = {"sites": small.sites(tmp_path, *TABLES), "byzantine": [{"attack": "label-flip"}]}
    config = {"task": "regress", "clients": clients, "output": QUIET}
    one, other = (robfed.run(config, out=tmp_path / t, transport=t) for t in ("grpc", "memory"))
    assert weights(one.folder) == weights(other.folder)
    assert one.metrics == other.metrics
    assert one.metrics["r2"] > 0.9


@pytest.mark.parametrize("held_out", [0, 0.2])
def test_deployed_sites_under_secure_sums(tmp_path, held_out):
    sites = small.sites(tmp_path, *TABLES)
    config = {
        "data": {"test_fraction": held_out},
        "task": {"kind": "regress", "l2": 0},
        "privacy": {"secure_sums": True},
        "clients": {"sites": sites},
        "output": {"baselines": False},
    }
    federation = Federation(tmp_path / "federation", config)
    try:
        joined = [federation.join(site["name"], "--data", site["file"]) for site in sites]
        assert {process.wait(PATIENCE) for process in (federation.serve(), *joined)} == {0}
    finally:
        federation.close()
    if held_out:
        plain = read_toml(federation.config) | {"privacy": {}, "defense": {"max_byzantine": 0}}
        pooled = robfed.run(plain, out=tmp_path / "plain", transport="memory")
        expected = pooled.summary["untrimmed_metrics"]
        assert federation.summary()["metrics"] == pytest.approx(expected, rel=1e-5)
        assert "RMSE" in (federation.out / "report.html").read_text()
    else:
        expected = LinearRegression().fit(FEATURES, LABELS).predict(NEW)
        for folder in federation.out, federation.kit("s0"):
            np.testing.assert_allclose(robfed.load_model(folder).predict(NEW), expected, rtol=1e-5)


def test_a_torch_module_predicts_in_the_files_units(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "line.py").write_text(LINE)
    config = {
        "data": {"label_type": "number", "test_fraction": 0},
        "task": {"kind": "custom", "factory": f"{tmp_path / 'line.py'}:Line"},
        "defense": {"max_byzantine": 0},
        "clients": {"sites": small.sites(tmp_path, *TABLES)},
        "output": QUIET,
    }
    model = robfed.run(config, out=tmp_path / "run", transport="memory").model
    expected = LinearRegression().fit(FEATURES, LABELS).predict(NEW)
    np.testing.assert_allclose(model.predict(NEW), expected, rtol=1e-3)
