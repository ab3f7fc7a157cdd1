"""What keeps a large federation linear in its clients. Limits are lowered to keep this quick."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import hypergeom

from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.points import Points
from robfed_common.errors import InputError
from robfed_server.defense import anomalies
from robfed_server.federation import blocks
from robfed_server.federation.replies import Replies
from support.small import attackers, run, statuses


@pytest.mark.parametrize(("hostile", "count"), [(1250, 39), (2499, 39), (4000, 9), (4999, 1)])
def test_blocks_part_the_clients_and_each_has_an_honest_majority(hostile, count):
    replies = Replies(None, 1, {f"{at:05}": {} for at in range(10_000)}, max_byzantine=hostile)
    found = blocks.blocks(replies, np.random.default_rng(0))
    assert len(found) == count
    assert sorted(name for block in found for name in block.names) == replies.names
    assert all(2 * block.max_byzantine < len(block.names) for block in found)
    risks = (hypergeom(10_000, hostile, len(b.names)).sf(b.max_byzantine) for b in found)
    assert sum(risks) <= 1e-6


def test_the_defence_holds_in_blocks_and_forms_no_matrix_of_all_clients(tmp_path, monkeypatch):
    sizes, original = set(), Points.gram.func
    monkeypatch.setattr(blocks, "BLOCK", 40)
    monkeypatch.setattr(Points, "gram", property(lambda p: sizes.add(len(p)) or original(p)))
    settings = "clients.count=120", "data.train=1100", "defense.max_byzantine=12", "rounds=15"
    liars = attackers(12, "ipm", "scale=30")
    result = run(tmp_path, *settings, liars, "algorithm=sgd", "algorithm.step_size=1.0")
    assert sizes == {40}
    assert result.metrics["accuracy"] > 0.8
    assert "excluded" not in statuses(result, hostile=False)


@pytest.mark.parametrize("rule", ["geometric-median", "trimmed-mean", "centered-clipping"])
def test_buckets_formed_as_vectors_give_the_same_result(monkeypatch, rule):
    random = np.random.default_rng(0)
    vectors, weights = random.normal(size=(41, 7)), random.uniform(1, 3, 41)
    pipeline = Pipeline(before=[{"kind": "bucketing", "size": 3}], rule=rule)
    expected = pipeline.combine(vectors, 4, np.random.default_rng(1), weights)
    monkeypatch.setattr("robfed_common.aggregation.pipeline.MANY", 20)
    found = pipeline.combine(vectors, 4, np.random.default_rng(1), weights)
    assert found.vector == pytest.approx(expected.vector)
    assert found.shares == pytest.approx(expected.shares)


def test_a_rule_that_cannot_fit_in_memory_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=3000))
    with pytest.raises(InputError, match=r"krum compares every pair of the 8 clients"):
        run(tmp_path / "a", "defense.rule=krum")
    assert run(tmp_path / "b", "defense.rule=median", "rounds=1").summary["rounds"] == 1


def test_the_audit_convicts_by_the_loss_bound_when_it_has_dropped_a_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr("robfed_server.defense.audit.KEPT_GRADIENTS", 0)
    settings = "clients.count=30", "clients.sample=6", "defense.max_byzantine=1", "rounds=60"
    result = run(tmp_path, *settings, "algorithm=fedsgd", attackers(1, "bit-flip"))
    assert statuses(result, hostile=True) == {"excluded"}
    assert "excluded" not in statuses(result, hostile=False)


def test_a_copy_is_told_from_a_reply_that_agrees_only_on_the_sampled_entries():
    first = np.random.default_rng(0).normal(size=5000)
    near = first.copy()
    near[np.setdiff1d(np.arange(5000), anomalies._sampled(5000))[0]] += 1
    assert anomalies._outliers([first, near, -first, first.copy()])[1] == [True, False, False, True]
