"""Attackers beside real sites: in a simulation, in kits, and in the Compose file."""

import numpy as np
import pytest
import yaml

import robfed
from robfed.config.loading import load_config
from robfed_client.site.joining import open_kit
from support.federation import PATIENCE, hostile_sites, weights

FLIPPER = {"site": "north", "attack": "label-flip"}


def test_a_named_site_attacks_with_its_own_rows(tmp_path):
    """It has the effect that a file with flipped labels has."""
    config = hostile_sites(tmp_path, FLIPPER) | {"defense": {"rule": "mean"}}
    config["data"] |= {"scales": {"dose": [0, 1], "age": [0, 1]}, "test_fraction": 0}
    attacked = robfed.run(config, out=tmp_path / "attacked", transport="memory")
    clients = {c["name"]: (c["attack"], c["rows"]) for c in attacked.summary["clients"]}
    assert clients == {"north": ("label-flip", 60), "south": (None, 60), "east": (None, 60)}

    file, config["clients"]["byzantine"] = tmp_path / "north.csv", []
    file.write_text(
        file.read_text().replace("well", "?").replace("ill", "well").replace("?", "ill")
    )
    flipped = robfed.run(config, out=tmp_path / "flipped", transport="memory")
    np.testing.assert_allclose(attacked.model.parameters, flipped.model.parameters)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["clients.byzantine.0.site=nord"], "site = 'nord', and clients.sites lists 'north'"),
        (["clients.byzantine.0.count=2"], "a `site` is one client"),
        (["clients.byzantine.1.site=north", "clients.byzantine.1.attack=ipm"], "'north' twice"),
        (["clients.byzantine.2.attack=ipm"], "no such place"),
    ],
)
def test_slips(tmp_path, overrides, message):
    with pytest.raises(robfed.InputError, match=message):
        load_config(hostile_sites(tmp_path, FLIPPER), overrides)


def test_set_adds_the_first_attacker():
    config = {"data": {"source": "digits"}, "clients": {"count": 5}}
    config = load_config(config, ["clients.byzantine.0.attack=alie", "data.labels.0=zero"])
    assert [(group.attack, group.count) for group in config.clients.byzantine] == [("alie", 1)]
    assert config.data.labels == {"0": "zero"}


def test_compose_mounts_only_files_that_exist(tmp_path, provision):
    config = hostile_sites(tmp_path, FLIPPER | {"site": "east"}, {"attack": "alie"})
    services = yaml.safe_load((provision(config).kits / "compose.yaml").read_text())["services"]
    mounted = {
        name: [v["source"] for v in service["volumes"] if v["target"].startswith("/data")]
        for name, service in services.items()
    }
    files = {name: [str(tmp_path / f"{name}.csv")] for name in ("north", "south", "east")}
    assert mounted == files | {"client-01": files["north"], "coordinator": []}


def test_join_takes_when_to_attack_and_the_attacks_options(tmp_path, provision):
    home, data = provision(hostile_sites(tmp_path)).kit("south"), tmp_path / "south.csv"
    kit = open_kit(home, data=data, attack="back-door", after=7, options={"target": 1})
    assert (kit.settings.attack.after, kit.settings.attack.options) == (7, {"target": 1})
    with pytest.raises(robfed.InputError, match="unknown key targt"):
        open_kit(home, data=data, attack="back-door", options={"targt": 1})
    with pytest.raises(robfed.InputError, match="--after goes with --attack"):
        open_kit(home, data=data, after=0)


@pytest.mark.slow
def test_the_same_attack_in_memory_over_grpc_and_deployed(tmp_path, provision):
    attack = {"site": "north", "attack": "back-door", "after": 5, "options": {"trigger": [0]}}
    config = hostile_sites(tmp_path, attack) | {"defense": {"rule": "mean"}}
    runs = [robfed.run(config, out=tmp_path / t, transport=t) for t in ("memory", "grpc")]
    assert "back_door_success" in runs[0].metrics
    config["clients"]["byzantine"] = [FLIPPER]
    federation = provision(config)
    flags = {"north": ["--attack", "back-door", "--after", 5, "--option", "trigger=[0]"]}
    processes = [federation.serve()] + [
        federation.join(name, "--data", tmp_path / f"{name}.csv", *flags.get(name, ()))
        for name in federation.names
    ]
    assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    assert weights(runs[0].folder) == weights(runs[1].folder) == weights(federation.out)
    assert weights(federation.out) != weights(federation.simulated())
