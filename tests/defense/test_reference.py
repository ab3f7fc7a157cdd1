import numpy as np
import pytest

import robfed
from robfed_common.defense.chain import defend
from robfed_common.defense.panel import Anchor, Panel
from robfed_common.defense.trust import has_lost_trust
from robfed_server.run.checkpoint import read_checkpoint, write_checkpoint
from support.small import attackers, run, statuses

MAJORITY = ("data.reference=60", "defense.max_byzantine=5", "data.partition=dirichlet-mix")


@pytest.mark.parametrize("attack", ["label-flip", "impostor", "gaussian", "sleeper"])
def test_reference_rows_outlast_a_hostile_majority(tmp_path, attack):
    result = run(tmp_path, *MAJORITY, attackers(5, attack))
    assert result.metrics["accuracy"] > 0.88
    assert statuses(result, hostile=False) == {"ok"}


@pytest.mark.parametrize("task", ["clean-labels", "learn-regularization"])
def test_they_serve_bilevel_tasks_too(tmp_path, task):
    settings = f"task.kind={task}", "data.validation=150", "rounds=50"
    result = run(tmp_path, *MAJORITY, *settings, attackers(5, "label-flip"))
    assert result.metrics["accuracy"] > 0.88
    hostile = [client for client in result.summary["clients"] if client["attack"]]
    assert all("reference rows" in client["reason"] for client in hostile)


def test_a_majority_is_refused_without_them_and_a_named_rule_ignores_them(tmp_path):
    for settings in (MAJORITY[1:], (*MAJORITY, "defense.rule=median")):
        with pytest.raises(robfed.InputError, match=r"at least 11 clients.*data\.reference"):
            run(tmp_path, *settings)


def test_a_resumed_run_remembers_whom_it_distrusts(tmp_path):
    names, own, state = ["good", "bad"], np.array([1.0, 0.0]), {}
    panel = Panel(names, [own, -own], np.full(2, 0.5), 1, anchor=Anchor(own, own))
    for _ in range(4):
        _, state = defend(panel, state)
    write_checkpoint(tmp_path / "checkpoint.npz", state)
    resumed = read_checkpoint(tmp_path / "checkpoint.npz")
    assert [has_lost_trust(resumed, name) for name in names] == [False, True]
    assert np.array_equal(defend(panel, resumed)[0].result(), defend(panel, state)[0].result())


@pytest.mark.parametrize("own", [[0.0, 0.0], [3.0, 4.0]])
def test_no_reply_counts_for_more_than_twice_the_reference_rows(own):
    own, replies = np.array(own, np.float32), np.array([[3e38, 3e38], [0, 0]], np.float32)
    panel = Panel(["huge", "zero"], list(replies), np.full(2, 0.5), 1, anchor=Anchor(own, own))
    result = defend(panel, {})[0].result()
    assert np.linalg.norm(result) <= 2 * np.linalg.norm(own)
