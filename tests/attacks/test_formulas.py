"""Against the outputs of ByzFL and FLPoison."""

import numpy as np
import pytest

from robfed_client.attacks import formulas
from robfed_client.attacks.search import most_damaging
from robfed_common.aggregation import Pipeline

DIRECTIONS = {
    "unit_vec": lambda honest: honest.mean(axis=0),
    "sign": lambda honest: np.sign(honest.mean(axis=0)),
    "std": formulas.deviation,
}
FORMULAS = {
    "ipm": lambda honest, p: formulas.inner_product_manipulation(honest, p["epsilon"]),
    "alie": lambda honest, p: formulas.a_little_is_enough(honest, -p["z"]),  # theirs adds
    "min_max": lambda honest, p: formulas.min_max(honest, DIRECTIONS[p["direction"]](honest)),
    "min_sum": lambda honest, p: formulas.min_sum(honest, DIRECTIONS[p["direction"]](honest)),
}


def cases(vectors, operation):
    file = vectors["attacks"]
    found = [(file["inputs"][c["input"]], c) for c in file["cases"] if c["op"] == operation]
    assert found
    return [(np.array(given["honest"]), given, case) for given, case in found]


@pytest.mark.parametrize("operation", FORMULAS)
def test_formula(vectors, operation):
    for honest, _, case in cases(vectors, operation):
        tolerance, result = case.get("tol", 1e-9), FORMULAS[operation](honest, case["params"])
        np.testing.assert_allclose(result, case["output"], tolerance, tolerance)


def test_the_default_z_is_the_papers_where_that_is_of_any_use(vectors):
    for _, given, case in cases(vectors, "alie"):
        if case["params"]["z_source"].startswith("+ppf"):
            z = case["params"]["z"]
            assert formulas.default_z(given["n"], given["f"]) == pytest.approx(z if z > 0 else 1.5)
    assert formulas.default_z(16, 10) == 1.5


@pytest.mark.parametrize("operation", ["optimised_ipm", "optimised_alie"])
def test_the_search_does_at_least_as_much_damage(vectors, operation):
    for honest, given, case in cases(vectors, operation):
        *before, rule = case["params"]["against"].replace("_", "-").split(">")
        pipeline, hostile = Pipeline(before=before, rule=rule), given["f"]
        forged = np.tile(most_damaging(honest, hostile, pipeline, hostile), (hostile, 1))
        result = pipeline.combine(np.vstack([honest, forged]), hostile, None).vector
        damage = np.linalg.norm(result - honest.mean(axis=0))
        assert damage >= case["damage"] * (1 - 1e-9), case["input"]


def test_the_deviation_of_huge_replies_is_finite():
    honest = np.array([[1e28], [3e28], [5e28]], np.float32)
    assert formulas.deviation(honest) == pytest.approx([2e28])


@pytest.mark.parametrize("rule", ["spectral-trim", "geometric-median", "multi-krum", "caf"])
def test_the_search_finds_the_same_vector_from_the_gram_matrix_alone(monkeypatch, rule):
    honest, pipeline = np.random.default_rng(0).normal(1, size=(9, 40)), Pipeline(rule=rule)
    expected = most_damaging(honest, 3, pipeline, 3)
    monkeypatch.setattr("robfed_client.attacks.search.LONG", 1)
    assert most_damaging(honest, 3, pipeline, 3) == pytest.approx(expected)
