"""A site answers only what the plan that it accepted calls for, and every plan asks no more."""

import json

import pytest

import robfed
from robfed_client.privacy.policy import RefusedError
from robfed_client.site.admitting import Admission
from robfed_client.site.joining import open_kit
from robfed_client.site.proposal import analysis_of, plan_code, propose
from robfed_client.site.setup import SiteSetup
from robfed_common.protocol.messages import Answer, Call, PlanOffer
from robfed_common.training.operations.curvature import HessianProduct
from support.federation import QUIET, command
from support.prying import ZERO, ask, gate, gradient_at, patients, policy, study

CLEANING = {"task": "clean-labels"}


@pytest.fixture
def site(provision, tmp_path):
    federation = provision(study("a") | {"rounds": 2, "defense": {"rule": "mean"}})
    return gate(federation, "a", patients(tmp_path / "a.csv"), as_planned=True)


@pytest.mark.parametrize(
    "call",
    [
        Call(2, 0, gradient_at(ZERO), batch_size=1),
        Call(2, 0, gradient_at(ZERO), batch_size=300),
        Call(2, 0, HessianProduct(ZERO, ZERO[:0], ZERO)),
    ],
)
def test_a_request_that_the_plan_lacks_is_refused(site, call):
    assert site.reply(call).key == "allowance"


def test_resuming_again_and_again_spends_no_more_than_one_replay(site):
    calls = [Call(number, 0, gradient_at(ZERO + number)) for number in (2, 3)]
    assert all(isinstance(site.reply(call), Answer) for call in 5 * calls)
    assert isinstance(site.reply(Call(4, 0, gradient_at(ZERO))), Answer)
    assert site.reply(Call(5, 0, gradient_at(ZERO))).key == "allowance"


def test_different_requests_count_even_under_one_number_and_repeats_do_not(site):
    replies = [ask(site, gradient_at(ZERO + at)) for at in (0, 1, 2, 3, 0, 1, 2, 3, 4)]
    assert all(isinstance(reply, Answer) for reply in replies[:-1])
    assert replies[-1].reason == "its plan calls for at most 4 LowerGradient requests"


def test_the_preview_states_the_allowance(provision, tmp_path, capsys):
    federation = provision(study("a") | {"rounds": 7, "algorithm": {"kind": "sgd"}})
    command("join", federation.kit("a"), "--data", patients(tmp_path / "a.csv"), "--preview")
    shown = capsys.readouterr().out
    assert "small random batches of the training rows, at most 14 times" in shown
    assert "minibatch of 32 rows." in shown
    assert "curvature" not in shown


def test_a_plan_s_minibatches_need_a_limit_or_the_plan_s_own_code(provision, tmp_path):
    home, file = provision(study("a")).kit("a"), patients(tmp_path / "a.csv")
    plan = json.loads(propose(open_kit(home, data=file).settings))
    plan["allowance"]["batch_sizes"] = [1, 1]
    offer = PlanOffer("0123abcd", json.dumps(plan), "")

    def admit(**limits):
        Admission(SiteSetup(home, home, data=file, policy=policy(tmp_path, **limits))).admit(offer)

    for limits in {"tasks": ["classify"]}, {"plans": [plan_code(analysis_of(offer.plan))]}:
        with pytest.raises(RefusedError, match="`plans`"):
            admit(**limits)
    admit(plans=[plan_code(offer.plan)])


@pytest.mark.parametrize(
    "changes",
    [
        *({"algorithm": kind} for kind in ("auto", "accelerated", "fedsgd", "fednd", "sgd")),
        *(CLEANING | {"algorithm": kind} for kind in ("auto", "rob-fedbob", "implicit")),
        {"defense": {"trusted": ["a"], "max_byzantine": 1}},
        {"task": "learn-representation"},
        {"task": "learn-regularization", "defense": {"trusted": ["a"], "max_byzantine": 1}},
        {"output": QUIET | {"validation": "leave-one-site-out"}, "defense": {"max_byzantine": 0}},
    ],
    ids=str,
)
def test_no_run_asks_more_than_it_declares(changes, tmp_path, monkeypatch):
    monkeypatch.setattr("robfed_common.protocol.allowance.RESUME_FACTOR", 1)
    files = {name: patients(tmp_path / f"{name}.csv", 60, seed=ord(name)) for name in "abcd"}
    checked = str(patients(tmp_path / "checked.csv", 30))
    sites = [{"name": n, "file": str(file), "validation": checked} for n, file in files.items()]
    config = {"rounds": 3, "data": {"label": "outcome"}, "clients": {"sites": sites}}
    run = robfed.run(config | {"output": QUIET} | changes, out=tmp_path / "run", transport="memory")
    assert "refuses" not in (run.folder / "events.jsonl").read_text()
