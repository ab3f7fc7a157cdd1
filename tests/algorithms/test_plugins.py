"""Algorithms from the user's own file."""

from pathlib import Path

import numpy as np
import pytest

import robfed
from robfed.config.loading import load_config
from robfed.research.sweep import sweep
from robfed.research.sweep_report import write_report
from robfed.research.sweep_report.curves import band
from robfed.simulation.running import simulate
from robfed_client.site.joining import open_kit
from robfed_server.run.observer import Observer
from support.federation import PATIENCE, hostile_sites, weights
from support.logistic import federate, pooled_optimum
from support.small import attackers, run

EXAMPLES = Path(__file__).parents[2] / "examples/algorithms"
SCAFFOLD, SIMFBO = f"{EXAMPLES}/scaffold.py:Scaffold", f"{EXAMPLES}/simfbo.py:SimFbo"
PLAIN = Path(__file__).parents[1] / "support/algorithms.py"
BILEVEL = "task=learn-regularization", "task.l2=0.05", "task.dtype=float64", "clients.count=2"


def custom(factory, options=""):
    return f"algorithm={{kind='custom', factory='{factory}', options={{{options}}}}}"


@pytest.mark.slow
def test_scaffold_removes_the_drift_of_local_steps(tmp_path, rows):
    hands, best = [rows[1] == 0, rows[1] == 1], pooled_optimum(*rows)
    local = "algorithm={kind='sgd', batch_size=600, momentum=0, local_steps=5, schedule='constant'}"
    errors = []
    for name, settings in ("a", [custom(SCAFFOLD)]), ("b", [local, "algorithm.step_size=0.2"]):
        (tmp_path / name).mkdir()
        model, _ = federate(tmp_path / name, rows, hands, *settings, "rounds=700")
        errors.append(np.abs(model - best).max())
    assert errors[0] < 1e-4 < 1e-2 < errors[1]


def test_aggregates_alone_give_a_built_in_algorithm(tmp_path):
    own = run(tmp_path / "own", *BILEVEL, custom(f"{PLAIN}:Implicit"))
    built_in = "algorithm={kind='implicit', inner_steps=1, solver_steps=1}", "rounds=4"
    theirs = run(tmp_path / "theirs", *BILEVEL, *built_in)
    assert (own.summary["rounds"], own.summary["converged"]) == (4, True)
    assert np.array_equal(own.model.outer, theirs.model.outer)
    assert np.array_equal(own.model.parameters, theirs.model.parameters)


def test_simfbo_follows_the_hypergradient(tmp_path):
    """Once y and v have settled, its x moves as that of implicit differentiation does."""
    small = *BILEVEL, "data.train=100", "task.l2=0.5"
    exact = "algorithm={kind='implicit', inner_steps=100, solver_steps=100, inner_step_size=0.25}"
    theirs = run(tmp_path / "theirs", *small, exact, "rounds=1").model.outer - np.log(0.5)
    method = custom(SIMFBO, "steps=1, step_size=0.25, outer_step_size=1e-4")
    early, late = (run(tmp_path / n, *small, method, f"rounds={n}").model for n in ("80", "81"))
    np.testing.assert_allclose((late.outer - early.outer) / 1e-4, theirs, atol=1e-5)
    assert np.abs(theirs).max() > 1e-3


@pytest.mark.parametrize(
    "defense",
    ["defense.rule=mean", "seed=0", "data.reference=200", "defense.trusted=['client-01']"],
)
def test_the_defence_covers_a_request_of_ones_own(tmp_path, defense):
    liars = attackers(2, "bit-flip", "scale=5", "only=['update']"), "defense.max_byzantine=2"
    accuracy = run(tmp_path, custom(SCAFFOLD), "rounds=15", *liars, defense).metrics["accuracy"]
    assert (accuracy < 0.3) if "mean" in defense else (accuracy > 0.8)


def test_both_ends_resume_with_their_state(tmp_path):
    class Interrupt(Observer):
        def measure(self, round_number, model, *, is_last):
            if round_number == 4:
                raise KeyboardInterrupt

    config = load_config(hostile_sites(tmp_path), [custom(SCAFFOLD), "algorithm.batch_size=16"])
    simulate(config, tmp_path / "whole", transport="memory")
    with pytest.raises(KeyboardInterrupt):
        simulate(config, tmp_path / "cut", transport="memory", observers=[Interrupt()])
    simulate(config, tmp_path / "cut", transport="memory", resume=True)
    assert weights(tmp_path / "whole") == weights(tmp_path / "cut")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([custom(f"{PLAIN}:Misshapen")], "No site takes a LowerGradient with a model of 649"),
        ([custom(f"{PLAIN}:Implicit"), "algorithm.exchanges=2", *BILEVEL], "Raise algorithm.exch"),
        ([custom(f"{EXAMPLES}/scaffold.py:CorrectedSteps")], "must be a class with step"),
        ([custom(SCAFFOLD, "stps=1")], "does not take these options"),
        ([custom(SCAFFOLD), "privacy.epsilon=1"], 'algorithm.kind = "custom" rules that out'),
    ],
)
def test_slips(tmp_path, settings, message):
    with pytest.raises(robfed.InputError, match=message):
        run(tmp_path, *settings)


def test_a_request_cannot_replace_a_built_in_one():
    with pytest.raises(robfed.InputError, match="request LowerGradient of its own"):
        type("LowerGradient", (robfed.Request,), {"reveals": "all", "replies": {"a": "step"}})


@pytest.mark.slow
def test_one_model_in_memory_over_grpc_and_deployed(tmp_path, provision):
    config = hostile_sites(tmp_path) | {"algorithm": {"kind": "custom", "factory": SCAFFOLD}}
    federation = provision(config)
    with pytest.raises(robfed.InputError, match="name your copy with --algorithm"):
        open_kit(federation.kit("north"), data=tmp_path / "north.csv")
    assert "/kit/scaffold.py:Scaffold" in (federation.kits / "compose.yaml").read_text()
    processes = [federation.serve()] + [
        federation.join(name, "--data", tmp_path / f"{name}.csv", "--algorithm", SCAFFOLD)
        for name in federation.names
    ]
    assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    over_grpc = robfed.run(config, out=tmp_path / "grpc").folder
    assert weights(federation.out) == weights(federation.simulated()) == weights(over_grpc)


@pytest.mark.slow
def test_a_sweep_beside_rob_fedbob_is_drawn_by_exchange(tmp_path):
    methods = [custom(SIMFBO).removeprefix("algorithm="), "{kind='rob-fedbob', inner_steps=2}"]
    quick = "rounds=4", "output.baselines=false", "output.report=false"
    trials = sweep(
        EXAMPLES / "bilevel.toml", {"algorithm": methods}, tmp_path, overrides=quick, jobs=1
    )
    write_report(trials, None, tmp_path)
    across = [band([trial], "accuracy", "exchanges")[0].tolist() for trial in trials]
    assert across == [[2, 3, 4, 5], [4, 7, 10, 13]]
    assert (tmp_path / "curves-by-exchange.pdf").exists()
