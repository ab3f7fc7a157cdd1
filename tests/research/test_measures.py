"""The paper's two measures, against its definitions written out afresh.

Here min g comes from Newton's method on a dense Hessian, and ∇h from finite differences of h.
"""

import csv

import numpy as np
import pytest
from scipy.special import expit, logit

import robfed
from robfed.config.loading import load_config
from robfed.results import open_model
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles

L2, PENALTY = 0.05, 3.0


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    path, random = tmp_path_factory.mktemp("rows") / "rows.csv", np.random.default_rng(0)
    features = random.normal(size=(120, 3))
    labels = features @ [2, -1, 0] + random.logistic(size=120) > 0
    lines = (f"{a},{b},{c},{'ny'[int(y)]}" for (a, b, c), y in zip(features, labels, strict=True))
    path.write_text("\n".join(["a,b,c,label", *lines]))
    counts = [{"n": 2, "y": 3}, {"n": 8, "y": 2}, {"n": 4, "y": 12}]
    return {
        "rounds": 3,
        "data": {
            "source": str(path),
            "validation": 15,
            "partition": {"kind": "explicit", "counts": counts},
        },
        "task": {"kind": "clean-labels", "l2": L2},
        "algorithm": {"kind": "rob-fedbob", "penalty": PENALTY},
        "defense": {"rule": "geometric-median", "max_byzantine": 1},
        "clients": {"count": 4, "byzantine": [{"attack": "bit-flip"}]},
        "output": {
            "measure_every": 2,
            "measure_tolerance": 1e-7,
            "baselines": False,
            "report": False,
        },
    }


def losses(model, rows):
    scores = rows[0] @ model
    return np.logaddexp(0, scores) - rows[1] * scores


def by_definition(config, result):
    spec, arrays = open_model(result.folder, None, {})
    model, outer = arrays["parameters"], arrays["outer"]
    shards = build_dataset(config, Roles.of(config.clients, config.seed)).shards

    def pooled(parts):
        """Features with an intercept, labels, and each row's share in the mean over sites."""
        rows = [spec.agreed.encode(part, model.dtype) for part in parts]
        by_size = config.defense.weighting == "size"
        sites = np.array([len(shard.train) if by_size else 1 for shard in shards.values()])
        shares = np.repeat(sites / sites.sum() / list(map(len, rows)), list(map(len, rows)))
        features = np.vstack([each.features for each in rows])
        return np.c_[features, np.ones(len(features))], np.hstack([r.labels for r in rows]), shares

    train = pooled([shard.train for shard in shards.values()])
    validation = pooled([shard.validation for shard in shards.values()])
    kind = config.task.kind
    if kind == "clean-labels" and not len(outer):
        outer = logit([w for name in shards for w in row_weights(result, name, shards[name])])

    def context(x):
        weights = train[2] * (expit(x) if kind == "clean-labels" else 1)
        return weights, np.r_[np.exp(x), L2] if kind == "learn-regularization" else np.full(4, L2)

    def g(x, y):
        weights, ridge = context(x)
        return weights @ losses(y, train) + ridge @ y**2 / 2

    def violation(x, y):
        (weights, ridge), best = context(x), np.zeros(4)
        for _ in range(12):
            p = expit(train[0] @ best)
            hessian = train[0].T * (weights * p * (1 - p)) @ train[0] + np.diag(ridge)
            best -= np.linalg.solve(hessian, weights * (p - train[1]) @ train[0] + ridge * best)
        return g(x, y) - g(x, best)

    def h(point):
        y, x = point[:4], point[4:]
        if kind == "classify":
            return g(x, y)
        penalty = getattr(config.algorithm, "penalty", 31 / 15)
        return validation[2] @ losses(y, validation) + penalty * violation(x, y)

    point = np.r_[model, outer]
    slopes = [(h(point + step) - h(point - step)) / 2e-5 for step in 1e-5 * np.eye(len(point))]
    return {"grad_norm_sq": np.sum(np.square(slopes)), "violation": violation(outer, model)}


def row_weights(result, name, shard):
    with (result.folder / "clients" / name / "labels.csv").open() as file:
        weights = {int(line["row"]): float(line["weight"]) for line in csv.DictReader(file)}
    return [weights[number] for number in shard.train.numbers]


@pytest.mark.parametrize(
    "changes",
    [
        [],
        ["defense.weighting=size"],
        ["task.outer=shared", "algorithm.outer_step_size=30", "clients={ count = 3 }"],
        ["task.kind=learn-regularization", "algorithm.outer_step_size=30"],
        ["task.kind=learn-regularization", "algorithm="],
        ["task.kind=classify", "algorithm={ kind = 'fedsgd' }"],
    ],
    ids=["private", "by size", "shared", "regularization", "default method", "one level"],
)
def test_measures_follow_their_definitions(base, changes, tmp_path):
    config = load_config(base, changes)
    result = robfed.run(config, out=tmp_path, transport="memory")
    for name, expected in by_definition(config, result).items():
        assert result.metrics[name] == pytest.approx(expected, rel=1e-4)


def test_the_first_and_last_rounds_are_measured_and_every_so_many(base, tmp_path):
    result = robfed.run(load_config(base, ["rounds=5"]), out=tmp_path, transport="memory")
    assert [line["round"] for line in result.history if "violation" in line] == [1, 2, 4, 5]


def test_a_tolerance_out_of_reach_gives_no_figure(base, tmp_path):
    config = load_config(base, ["rounds=1", "output.measure_tolerance=1e-30"])
    metrics = robfed.run(config, out=tmp_path, transport="memory").metrics
    assert metrics["violation"] is metrics["grad_norm_sq"] is None
