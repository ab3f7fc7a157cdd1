"""The figure for DP-SGD in docs/measurements.md."""

from pathlib import Path

import pytest

import robfed

pytestmark = [pytest.mark.figures, pytest.mark.usefixtures("data_folder")]


def test_a_head_on_fixed_features_learns_mnist_at_epsilon_3(tmp_path):
    example = Path(__file__).parents[2] / "examples/private-mnist.toml"
    result = robfed.run(example, out=tmp_path, transport="memory")
    assert result.summary["privacy"]["epsilon"] == 3
    assert result.metrics["accuracy"] > 0.96
