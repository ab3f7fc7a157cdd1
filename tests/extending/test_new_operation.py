"""A new operation and an algorithm that uses it, from this file alone.

Run as a script, the file is the `robfed` command with both added.
"""

import subprocess
import sys
from typing import Literal

import numpy as np
import pytest

import robfed
from robfed.cli import main
from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Part, operation
from robfed_common.training.local import TrainingOperation
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.catalogue import ALGORITHMS
from robfed_server.training.algorithms.settings import AlgorithmSettings

STEPS, STEP_SIZE = 3, 0.25


def extend():
    @operation
    class LocalModel(TrainingOperation):
        reveals = "the model after a few steps"
        parts = (Part("local-model"),)
        model: Vector
        steps: int
        step_size: float

        def compute_at(self, local, outer, state):
            model = self.model
            for _ in range(self.steps):
                model = model - self.step_size * local.lower(outer, model).model_gradient
            return [model], state

    class LocalGdSettings(AlgorithmSettings):
        kind: Literal["local-gd"] = "local-gd"

        def requests(self, rounds, task):
            return {LocalModel: rounds}

    class LocalGd(Algorithm):
        def step(self, state):
            model = self.federation.aggregate(LocalModel(state.model, STEPS, STEP_SIZE))
            return State(model=model, outer=state.outer)

    ALGORITHMS[LocalGdSettings] = LocalGd


@pytest.mark.slow
def test_it_runs_over_grpc_and_a_client_without_it_refuses_by_name(tmp_path):
    from support.harness import LOOPBACK, PATIENCE, free_port, statuses

    random = np.random.default_rng(0)
    features, labels = random.normal(size=(2, 30, 4)), random.integers(2, size=(2, 30))
    for site in range(2):
        np.savez(tmp_path / f"{site}.npz", X=features[site], y=labels[site])
    (tmp_path / "study.toml").write_text(
        'rounds = 1\nalgorithm = "local-gd"\ntask.l2 = 0\ndata.test_fraction = 0\n'
        'clients.sites = [{ name = "a", file = "0.npz" }, { name = "b", file = "1.npz" }]'
    )
    started = []

    def start(words, program=(__file__,)):
        command = [sys.executable, *program, *words.split()]
        started.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
        return started[-1]

    try:
        provision = f"provision study.toml --host {LOOPBACK} --port {free_port()} --out kits"
        assert start(provision).wait(PATIENCE) == 0
        serving = start("serve kits/coordinator --out run")
        sites = start("join kits/clients/a --data 0.npz"), start("join kits/clients/b --data 1.npz")
        assert [each.wait(PATIENCE) for each in (serving, *sites)] == [0, 0, 0]

        start("serve kits/coordinator --out refused")
        start("join kits/clients/b --data 1.npz")
        plain = start("join kits/clients/a --data 0.npz", program=("-m", "robfed"))
        assert "does not know the request LocalModel" in plain.communicate(timeout=PATIENCE)[1]
        assert plain.returncode == 1
    finally:
        for process in started:
            process.kill()
            process.communicate()

    rows, models = np.dstack([features, np.ones((2, 30))]), np.zeros((2, 5))
    for _ in range(STEPS):
        errors = 1 / (1 + np.exp(-np.einsum("srf,sf->sr", rows, models))) - labels
        models -= STEP_SIZE * np.einsum("srf,sr->sf", rows, errors) / 30
    np.testing.assert_allclose(robfed.load_model(tmp_path / "run").parameters, models.mean(axis=0))
    assert set(statuses(tmp_path / "run").values()) == {"ok"}


if __name__ == "__main__":
    extend()
    main()
