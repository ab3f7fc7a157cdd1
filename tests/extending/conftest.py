from pathlib import Path

import numpy as np
import pytest

from robfed.config.loading import load_config
from robfed.simulation.running import simulate


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(examples, tmp_path):
    def run_example(name, *overrides):
        config = load_config(examples / f"{name}.toml", overrides)
        return simulate(
            config, tmp_path / f"run-{len(list(tmp_path.iterdir()))}", transport="memory"
        )

    return run_example


@pytest.fixture
def table(tmp_path):
    rows = np.random.default_rng(0).normal(size=(120, 2))
    lines = [f"{a:.3f},{b:.3f},{'up' if a > b else 'down'}" for a, b in rows]
    (tmp_path / "table.csv").write_text("\n".join(["a,b,way", *lines]))
    return tmp_path / "table.csv"


@pytest.fixture(scope="session")
def torch_problems():
    pytest.importorskip("torch")
    return Path(__file__).parents[1] / "support/torch_problems.py"
