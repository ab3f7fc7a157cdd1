"""A finished run that is given more rounds, against one that had them from the start."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import robfed
from robfed.config.loading import load_config
from support.federation import PATIENCE, hostile_sites, weights
from support.small import BASE, attackers
from support.trainers import configuration

SGD = "algorithm={kind='sgd', schedule='constant'}"
SETTINGS = {
    "trust and momentum": [
        "data.reference=50",
        attackers(5, "bit-flip"),
        "defense.max_byzantine=5",
    ],
    "the sites' momentum": [SGD, attackers(1, "alie")],
    "private row weights": ["task=clean-labels", "data.validation=80", "data.label_noise=0.3"],
    "a rule's memory": ["algorithm=fedsgd", "defense.rule=centered-clipping"],
    "secure sums": [SGD, "privacy.secure_sums=4"],
}


def run(base, out, *overrides):
    return robfed.run(load_config(base, overrides), out=out, transport="memory", resume=True)


def assert_alike(longer, whole):
    assert longer.summary["rounds"] == len(longer.history) == whole.summary["rounds"]
    assert (longer.metrics, longer.summary["warnings"]) == (
        whole.metrics,
        whole.summary["warnings"],
    )
    for name, array in whole.model.arrays.items():
        np.testing.assert_array_equal(longer.model.arrays[name], array)


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_it_goes_on_as_if_it_had_been_that_long(tmp_path, settings):
    run(BASE, tmp_path / "longer", *settings, "rounds=3")
    longer, whole = (run(BASE, tmp_path / n, *settings, "rounds=6") for n in ("longer", "whole"))
    assert_alike(longer, whole)


def test_a_trainer_goes_on_with_its_optimiser_and_its_kept_tensors(tmp_path):
    config = configuration(tmp_path, [[1], [5, 5]], "Seeded", algorithm="fedadam")
    run(config, tmp_path / "longer")
    assert not list(tmp_path.rglob("replies"))
    longer, whole = (run(config, tmp_path / name, "rounds=5") for name in ("longer", "whole"))
    assert_alike(longer, whole)
    assert load_file(longer.folder / "clients/s1/personal.safetensors")["head.bias"] == 25
    with pytest.raises(robfed.InputError, match="rounds was 5 and is now 4"):
        run(config, longer.folder, "rounds=4")


def test_a_run_that_has_converged_stays_as_it_is(tmp_path):
    config = hostile_sites(tmp_path) | {"algorithm": "newton"}
    summary = run(config, tmp_path / "run", "rounds=50").summary
    assert summary["converged"]
    assert run(config, tmp_path / "run", "rounds=60").summary == summary
    assert run(config, tmp_path / "run", "rounds=50").summary == summary


def test_a_run_whose_sites_kept_no_state_takes_no_more(tmp_path):
    summary, record = run(BASE, tmp_path, "rounds=2").summary, tmp_path / "run.json"
    record.write_text(record.read_text().replace('"keeps_state": true, ', ""))
    with pytest.raises(robfed.InputError, match="kept no state"):
        run(BASE, tmp_path, "rounds=3")
    assert robfed.Result(tmp_path).summary == summary


def test_a_private_run_takes_no_more(tmp_path):
    pytest.importorskip("dp_accounting")
    run(BASE, tmp_path, "privacy.epsilon=8", "clients.count=1", "rounds=1")
    with pytest.raises(robfed.InputError, match=r"privacy\.epsilon is shared out among 1"):
        run(BASE, tmp_path, "privacy.epsilon=8", "clients.count=1", "rounds=2")


@pytest.mark.slow
def test_a_served_run_takes_more_rounds(tmp_path, provision):
    config = hostile_sites(tmp_path) | {"algorithm": {"kind": "sgd", "schedule": "constant"}}
    federation = provision(config)
    for options in [], ["--resume", "--rounds", 16]:
        processes = [federation.serve(*options)] + [
            federation.join(name, "--data", tmp_path / f"{name}.csv") for name in federation.names
        ]
        assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    whole = run(config, tmp_path / "whole", "rounds=16")
    assert weights(federation.out) == weights(federation.kit("east")) == weights(whole.folder)
