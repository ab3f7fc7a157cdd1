from types import SimpleNamespace

import numpy as np
import pytest

from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.points import Points, VectorStack

RULES = ["mean", "median", "geometric_median", "trimmed_mean", "krum", "multi_krum"]
RULES += ["centered_clipping", "nnm>trimmed_mean", "arc>nnm>median"]


def cases(vectors, operation):
    file = vectors["aggregators"]
    found = [case for case in file["cases"] if case["op"] == operation]
    assert found
    return [(np.array(file["inputs"][c["input"]]["x"]), c["params"], c) for c in found]


def assert_matches(result, case):
    tolerance = case.get("tol", 1e-9)
    np.testing.assert_allclose(result, case["output"], tolerance, tolerance, err_msg=case["input"])


@pytest.mark.parametrize("operation", RULES)
@pytest.mark.parametrize("layout", [np.asarray, list])
def test_rule(vectors, operation, layout):
    *before, kind = operation.replace("_", "-").split(">")
    names = {"m": "keep", "tau": "radius", "iters": "iterations"}
    for rows, given, case in cases(vectors, operation):
        rule = {"kind": kind} | {names[key]: given[key] for key in names.keys() & given}
        start = np.array(given["start"]) if isinstance(given.get("start"), list) else None
        pipeline = Pipeline(before=before, rule=rule)
        result = pipeline.combine(layout(rows), given.get("f", 0), None, state=start)
        assert_matches(result.vector, case)


@pytest.mark.parametrize("kind", ["nnm", "arc", "bucketing"])
def test_step(vectors, kind):
    for rows, given, case in cases(vectors, kind):
        settings = {"kind": kind} | ({"size": given["s"]} if "s" in given else {})
        (step,) = Pipeline(before=[settings], rule="mean").before
        shuffle = SimpleNamespace(permutation=lambda _, given=given: given["permutation"])
        points = Points(VectorStack(rows), np.full(len(rows), 1 / len(rows)))
        assert_matches(step.apply(points, given.get("f", 0), shuffle).mixing @ rows, case)
