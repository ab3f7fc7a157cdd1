"""Staying sites through interruptions, under privacy and at a terminal."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest

import robfed
from robfed_common.errors import InputError, RunError
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.service import Service
from support.federation import CLEANING, PATIENCE, until, weights
from support.staying_sites import cohort, reasons, serve, site_folder, stay, study, toml

pytestmark = pytest.mark.figures

FEVER = {"label": "fever", "ignore": ["outcome"]}


@pytest.fixture
def federate(provision):
    return provision


@pytest.fixture
def allowed(tmp_path):
    """A policy for each site, since each keeps its secret beside it."""

    def write(name, **limits):
        (tmp_path / name).mkdir(exist_ok=True)
        tasks = {"tasks": ["classify", "clean-labels"]}
        return "--policy", toml(tmp_path / name / "policy.toml", tasks | limits)

    return write


def test_a_plan_resumes_and_is_fetched_again(federate, allowed, tmp_path):
    """The kits hold their rows, and the plan's task keeps private state."""
    federation = federate(
        CLEANING | {"task": {"kind": "classify"}, "algorithm": {"kind": "fedsgd"}}
    )
    plan = CLEANING | {"rounds": 60, "output": CLEANING["output"] | {"checkpoint_seconds": 0}}
    file, names = toml(tmp_path / "plan.toml", plan), federation.names
    sites = [federation.join(name, "--stay", *allowed(name)) for name in names]
    whole = serve(federation, "whole", plan)

    coordinator = federation.serve("--plan", file)
    until(lambda: len(federation.lines("metrics")) >= 3, "it has begun")
    for process in coordinator, sites[0]:
        process.kill()
        process.wait()
    assert len(federation.lines("metrics")) < 60
    with pytest.raises(InputError, match="Cannot resume"):
        serve(federation, "run", None, "--resume")
    federation.join(names[0], "--stay", *allowed(names[0]))
    resumed = serve(federation, "run", plan, "--resume")
    assert weights(resumed) == weights(whole)

    first, second = (site_folder(federation, names[0], run) for run in (whole, resumed))
    (second / "model.npz").unlink()
    serve(federation, "run", plan, "--resume")
    assert weights(second) == weights(whole)
    assert (first / "labels.csv").read_text() == (second / "labels.csv").read_text()


def test_a_plan_predicts_a_number_on_kits_for_classes(federate, tmp_path):
    federation = federate(study("a", "b"))
    policy = toml(tmp_path / "policy.toml", {"tasks": ["regress"]})
    for name in "ab":
        stay(federation, name, "--policy", policy)
    data = {"label": "dose", "ignore": ["ward", "fever", "outcome"], "test_fraction": 0}
    run = serve(federation, "dose", study("a", "b", data=data, task="regress"))
    alone = robfed.run(run.with_suffix(".toml"), out=tmp_path / "alone", transport="memory")
    assert weights(site_folder(federation, "a", run)) == weights(alone.folder)


def test_all_plans_draw_on_one_budget(federate, allowed):
    private = {"privacy": {"epsilon": 50}, "algorithm": {"kind": "auto"}}
    federation = federate(study("a", "b", **private))
    for name in "ab":
        stay(federation, name, *allowed(name))
    plan = {"data": FEVER, "rounds": 2, "output": {"report": False}}
    first = serve(federation, "first", plan)
    assert json.loads((first / "summary.json").read_text())["privacy"]["epsilon"] > 40
    with pytest.raises(RunError, match="refuses, by `epsilon`"):
        serve(federation, "second", plan | {"seed": 1, "data": {"label": "outcome"}})
    for name in "ab":
        allowed(name, epsilon=100)
    assert not reasons(serve(federation, "third", plan | {"privacy": {"epsilon": 20}}))
    assert not list(federation.kits.glob("clients/*/runs/*/site.secret"))


def test_masks_cancel_only_under_one_plan(federate, allowed, monkeypatch):
    federation = federate(study("a", "b", privacy={"secure_sums": True}))
    for name in "ab":
        stay(federation, name, *allowed(name))
    own = serve(federation, "own")
    same = serve(federation, "same", study("a", "b"))
    assert weights(own) == weights(same)
    sent = map(json.loads, (federation.kit("a") / "sent.jsonl").read_text().splitlines())
    assert {line["masked"] for line in sent if line.get("numbers")} == {True}

    async def plan_for_each(service, _, context):
        """The two differ only in their code, so unbound masks would give the same model again."""
        offer, name = service.session.offer, await service._authenticator.member(context)
        return pb.PlanOffer(**vars(offer) | {"plan": offer.plan + " " * (name == "a")})

    monkeypatch.setattr(Service, "_plan", plan_for_each)
    with suppress(RunError):
        serve(federation, "split", study("a", "b"))
    assert weights(federation.folder / "split") != weights(own)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_an_operator_approves_at_a_terminal(federate, allowed, tmp_path):
    federation = federate(study("a", "b", "c"))
    stay(federation, "b", *allowed("b"))
    stay(federation, "c")
    keyboard, terminal = os.openpty()
    arguments = ["join", federation.kit("a"), "--stay", "--data", cohort(tmp_path / "a.csv", 0)]
    with (log := tmp_path / "a.log").open("w") as output:
        site = subprocess.Popen(
            [sys.executable, "-m", "robfed", *arguments],
            stdin=terminal,
            stdout=output,
            stderr=output,
        )
    site.log = log
    federation.processes.append(site)
    plan = study("a", "b", "c", data=FEVER, defense={"max_byzantine": 0})
    coordinator = federation.serve("--plan", toml(tmp_path / "plan.toml", plan))
    until(lambda: "[y/N]" in log.read_text(), "it asks")
    assert not (federation.kit("a") / "sent.jsonl").exists()
    os.write(keyboard, b"y\n")
    assert coordinator.wait(PATIENCE) == 0
    assert list(reasons(federation.out)) == ["c"]
    assert weights(site_folder(federation, "a", federation.out)) == weights(federation.out)
    site.terminate()
    assert site.wait(PATIENCE) == 130
