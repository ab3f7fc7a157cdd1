"""A task whose model is not a vector, from this file alone: the nearest class mean.

Run as a script, the file is the `robfed` command with that task added.
"""

import csv
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

from robfed.cli import main
from robfed_common.protocol.operation import Operation, Part, operation
from robfed_common.tasks.base import Task
from robfed_common.tasks.predictor import Predictor
from robfed_server.drivers import driver_for
from robfed_server.run.driver import Driver
from robfed_server.stateful import Progress


def extend():
    def table_size(request, _):
        return request.classes * (request.width + 1)

    sums = Part("class-sums", table_size)

    @operation
    class ClassSums(Operation):
        reveals = "each class's rows, and the sum of their features"
        parts = (sums,)

        classes: int
        width: int

        def compute(self, local, state):
            members = local.train.labels == np.arange(self.classes)[:, None]
            ones = np.ones((len(local.train), 1))
            return [(members @ np.hstack([local.train.features, ones])).ravel()], state

    class Nearest(Predictor):
        @property
        def size(self):
            return len(self.schema.classes) * (self.schema.width + 1)

        def predict(self, model, features):
            distances = np.linalg.norm(features[:, None] - model["means"], axis=2)
            return np.eye(len(model["means"]))[distances.argmin(axis=1)]

        def misfit(self, model):
            shape = len(self.schema.classes), self.schema.width
            return None if np.shape(model.get("means")) == shape else "has no table of means"

    class Centroids(Task):
        kind: Literal["centroids"] = "centroids"

        def predictor(self, schema, seed):
            return Nearest(schema)

        def requests(self, rounds):
            return {ClassSums: 1}

    @dataclass(frozen=True, kw_only=True)
    class Totals(Progress):
        table: np.ndarray

    class CentroidDriver(Driver):
        method = "class means"

        def start(self):
            schema = self.context.schema
            return Totals(table=np.ones((len(schema.classes), schema.width + 1)))

        def step(self, state):
            classes, columns = state.table.shape
            request = ClassSums(classes, columns - 1)
            replies = self.run.collector.collect(request, self.context.dimensions)
            return Totals(table=sum(replies.vectors(sums)).reshape(classes, -1), converged=True)

        def model(self, state):
            totals, counts = np.split(state.table, [-1], axis=1)
            return {"means": totals / counts, "rows": counts.ravel().astype(np.int32)}

    driver_for.register(Centroids, lambda task: CentroidDriver)


@pytest.mark.slow
def test_it_runs_over_grpc_and_predicts_from_its_saved_model(tmp_path):
    from support.harness import LOOPBACK, PATIENCE, free_port

    random = np.random.default_rng(0)
    labels = random.integers(3, size=(3, 60))
    features = random.normal(size=(3, 60, 4)) + np.eye(4)[labels]
    for name, rows, classes in zip(("a", "b", "new"), features, labels, strict=True):
        np.savez(tmp_path / f"{name}.npz", X=rows, y=classes)
    (tmp_path / "run.toml").write_text(
        'task = "centroids"\ndata.test = "new.npz"\n'
        'clients.sites = [{ name = "a", file = "a.npz" }, { name = "b", file = "b.npz" }]'
    )
    started = []

    def start(words):
        command = [sys.executable, __file__, *words.split()]
        started.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        return started[-1]

    try:
        provision = f"provision run.toml --host {LOOPBACK} --port {free_port()} --out kits"
        assert start(provision).wait(PATIENCE) == 0
        machines = [start("serve kits/coordinator --out run")]
        machines += [start(f"join kits/clients/{name} --data {name}.npz") for name in "ab"]
        assert [each.wait(PATIENCE) for each in machines] == [0, 0, 0]
        tables = [
            start(f"predict {model} new.npz").communicate(timeout=PATIENCE)[0]
            for model in ("run", "kits/clients/a/model.npz")
        ]
    finally:
        for process in started:
            process.kill()
            process.communicate()

    pooled = NearestCentroid().fit(np.vstack(features[:2]), labels[:2].ravel())
    for table in tables:
        predicted = [int(row["prediction"]) for row in csv.DictReader(table.splitlines())]
        assert predicted == pooled.predict(features[2]).tolist()
    saved = np.load(tmp_path / "kits/clients/a/model.npz")
    np.testing.assert_allclose(saved["means"], pooled.centroids_)
    assert saved["rows"].dtype == np.int32
    assert saved["rows"].tolist() == np.bincount(labels[:2].ravel()).tolist()
    assert (tmp_path / "run/report.html").exists()


if __name__ == "__main__":
    extend()
    main()
