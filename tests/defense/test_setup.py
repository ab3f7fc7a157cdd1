import numpy as np
import pytest

import robfed
from robfed_common.protocol.messages import Answer, Rejected
from robfed_common.tasks.operations import TALLY
from robfed_server.federation.screening import screen_answer
from support.small import BASE, attackers, run, sites


def federation(folder, count):
    """The first site has misspelt a column."""
    random = np.random.default_rng(0)
    tables = [(random.normal(size=(40, 2)), np.arange(40) % 2) for _ in range(count)]
    base = BASE | {"data": {"label": "label"}, "clients": {"sites": sites(folder, *tables)}}
    (folder / "0.csv").write_text((folder / "0.csv").read_text().replace("x1", "xl"))
    return run(
        folder / "run", "defense.max_byzantine=1", "rounds=1", "output.baselines=true", base=base
    )


def test_a_site_that_does_not_fit_is_set_aside_without_spending_the_budget(tmp_path):
    summary = federation(tmp_path, 4).summary
    assert (summary["clients"][0]["status"], summary["budget_left"]) == ("excluded", 1)


def test_when_too_few_are_left_the_run_does_not_begin(tmp_path):
    with pytest.raises(robfed.InputError, match=r"data of s0 does not fit.*leaves 2 clients"):
        federation(tmp_path, 3)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["events.jsonl"]


def test_a_tally_must_hold_whole_counts():
    def admit(counts):
        return screen_answer(Answer((np.array(counts),)), {TALLY: 2}, np.dtype(float))

    assert isinstance(admit([3e-315, 0.0]), Rejected)
    assert not isinstance(admit([3.0, 0.0]), Rejected)


def test_one_claim_of_rows_cannot_swell_a_custom_shared_x(tmp_path):
    (tmp_path / "sized.py").write_text(
        "import numpy as np, robfed\n"
        "class Sized(robfed.Problem):\n"
        "    def __init__(self, setup): pass\n"
        "    def initial_model(self): return np.ones(1)\n"
        "    def initial_outer(self, rows): return np.zeros(rows)\n"
        "    def lower(self, x, y, rows): return robfed.Value(y @ y / 2, y)\n"
    )
    task = f'task={{kind="custom", factory="{tmp_path / "sized.py"}:Sized"}}'
    claim = attackers(1, "slow", "claimed_rows=9000000")
    result = run(tmp_path / "run", task, "algorithm=fedsgd", "rounds=1", claim)
    assert len(result.model.outer) == 400
