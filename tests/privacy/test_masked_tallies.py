"""Test scores are those of the pooled rows, and no site's small count reaches the coordinator."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score, root_mean_squared_error

import robfed
from robfed.config.loading import load_config
from robfed.report.presentation import Presentation
from robfed.report.record import Run
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_common.protocol.messages import Answer, Refusal
from robfed_common.protocol.named_arrays import pack
from robfed_common.tasks.operations import Evaluate, MaskedEvaluate
from robfed_server.transport.memory import MemoryTransport
from support import prying
from support.harness import AtRound, in_memory


def sites(folder, sizes=(60, 40, 10), classes=2, **settings):
    """With no classes, the label is a number."""
    random, listed = np.random.default_rng(1), []
    for at, size in enumerate(sizes):
        labels = np.arange(size) % classes if classes else random.normal(size=size).round(3)
        doses = labels + random.normal(size=size)
        wards = np.where(np.arange(size) % 7 == 1, "east", "west")  # rare at the small sites
        rows = pd.DataFrame({"dose": doses.round(3), "ward": wards, "y": labels})
        rows.to_csv(file := folder / f"s{at:02}.csv", index=False)
        listed.append({"name": file.stem, "file": file})
    task = {"kind": "classify" if classes else "regress"}
    fixed = {"rounds": 3, "task": task, "algorithm": {"kind": "fedsgd"}}
    output = {"report": False, "baselines": False}
    return load_config(fixed | {"clients": {"sites": listed}, "output": output} | settings)


def pooled_scores(config, result):
    shards = build_dataset(config, Roles.of(config.clients, config.seed)).shards.values()
    test = pd.concat(pd.read_csv(s.train.origin).iloc[s.held_out.numbers - 2] for s in shards)
    model = robfed.load_model(result.folder)
    if config.task.kind == "regress":
        return {"rmse": root_mean_squared_error(test.y, model.predict(test))}
    chances, named = model.predict_proba(test), model.predict(test)
    bins = np.floor(np.log(chances / (1 - chances)) * 1024 / 20)  # as documented
    ranked = [1] if chances.shape[1] == 2 else range(chances.shape[1])
    return {
        "accuracy": accuracy_score(test.y, named),
        "f1": f1_score(test.y, named, average="weighted"),
        "auc": np.mean([roc_auc_score(test.y == each, bins[:, each]) for each in ranked]),
    }


@pytest.fixture
def received(monkeypatch):
    """Records every tally that arrives. Its `tamper` may change the replies on their way."""

    class Record(list):
        def tamper(self, call, replies):
            return replies

    def exchange(transport, call, *others):
        replies = record.tamper(call, original(transport, call, *others))
        if isinstance(call.request, Evaluate):
            record.extend(r.vectors[0] for r in replies.values() if isinstance(r, Answer))
        return replies

    record, original = Record(), MemoryTransport.exchange
    monkeypatch.setattr(MemoryTransport, "exchange", exchange)
    return record


def said(result):
    return " ".join(map(" ".join, Presentation().findings(Run.load(result.folder, ""))))


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"classes": 3},
        {"classes": 0},
        {"privacy": {"secure_sums": True}},
        # More sites than mask with each other.
        pytest.param({"sizes": [10] * 19, "defense": {"max_byzantine": 0}}, marks=pytest.mark.slow),
    ],
)
def test_the_scores_are_those_of_the_pooled_test_rows(tmp_path, received, case):
    config = sites(tmp_path, **case)
    result = in_memory(config, tmp_path / "run")
    for name, expected in pooled_scores(config, result).items():
        assert result.metrics[name] == pytest.approx(expected, abs=1e-9)
    assert (result.summary["rounding"], "approximate" in said(result)) == (None, False)
    assert np.min(received) > 2**32  # every number is masked


def without_a_reply(call, replies):
    return {n: r for n, r in replies.items() if n != "s02" or call.round < 2}


def with_another_mask(call, replies):
    if isinstance(call.request, MaskedEvaluate):
        return replies | {"s01": Answer((replies["s01"].vectors[0] + np.uint64(12345),))}
    return replies


@pytest.mark.parametrize(
    ("case", "tamper", "reason"),
    [
        ({"sizes": [40] * 5}, None, "max_byzantine is above 0"),
        ({"sizes": [60]}, None, "no second site"),
        ({"sizes": [20, 20]}, None, "so few rows"),
        ({"sizes": [60, 9], "classes": 10}, None, "one site alone holds some class"),
        ({}, without_a_reply, "the run lost s02"),
        ({}, with_another_mask, "masks did not cancel"),
    ],
)
def test_with_no_total_of_all_they_are_rounded_and_say_so(tmp_path, received, case, tamper, reason):
    received.tamper = tamper or received.tamper
    result = in_memory(sites(tmp_path, **case), tmp_path / "run")
    assert reason in result.summary["rounding"]
    assert reason in said(result)
    assert result.metrics["accuracy"] is not None
    assert not np.isin(received, (1, 2)).any()


def test_a_large_site_that_joins_late_leads_to_the_same_model(tmp_path, received):
    data = {"scales": {"dose": [0, 1]}}  # which the first sites alone would otherwise set
    config = sites(tmp_path, (40, 40, 400), rounds=40, algorithm={"kind": "auto"}, data=data)
    whole = in_memory(config, tmp_path / "whole")
    received.tamper = lambda call, replies: {
        name: reply for name, reply in replies.items() if name != "s02" or not 0 < call.exchange < 5
    }
    late = in_memory(config, tmp_path / "late")
    assert late.model.parameters == pytest.approx(whole.model.parameters, abs=1e-5)
    assert late.summary["rounding"] == "s02 joined late"


@pytest.mark.slow
@pytest.mark.parametrize("case", [{}, {"sizes": [60, 9], "classes": 10}])
def test_a_resumed_run_scores_as_an_unbroken_one(tmp_path, case):
    def interrupt():
        raise KeyboardInterrupt

    config = sites(tmp_path, **case)
    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "run", observers=[AtRound({2: interrupt})])
    runs = in_memory(config, tmp_path / "run", resume=True), in_memory(config, tmp_path / "whole")
    resumed, whole = (run.summary | {"seconds": 0} for run in runs)
    assert resumed == whole


def test_a_site_with_no_genuine_partner_keeps_its_exact_tally(provision, tmp_path):
    federation = provision(prying.study("a", "b", data={"test_fraction": 0.2}))
    file = prying.patients(tmp_path / "a.csv")
    a, b = (prying.gate(federation, name, file, as_planned=True) for name in "ab")
    own, other = a.keyring.offer(), b.keyring.offer()
    model = pack({"parameters": prying.ZERO, "outer": np.zeros(0)})
    for offers in (), (own,), (replace(other, public_key=own.public_key),), (other,):
        a.brief(replace(prying.BRIEFING, offers=offers))
        assert isinstance(prying.ask(a, MaskedEvaluate(model)), Refusal) == (offers != (other,))
        assert isinstance(prying.ask(a, Evaluate(model)), Answer)


def test_a_site_keeps_to_its_first_partners_across_restarts(provision, tmp_path):
    federation = provision(prying.study("a", "b", "c", data={"test_fraction": 0.2}))
    file = prying.patients(tmp_path / "a.csv")
    b, c = (prying.gate(federation, name, file, as_planned=True) for name in "bc")
    model = pack({"parameters": prying.ZERO, "outer": np.zeros(0)})
    for partner, kind in (b, Answer), (c, Refusal), (b, Answer):
        a = prying.gate(federation, "a", file, as_planned=True)
        a.brief(replace(prying.BRIEFING, offers=(partner.keyring.offer(),)))
        assert isinstance(prying.ask(a, MaskedEvaluate(model)), kind)
