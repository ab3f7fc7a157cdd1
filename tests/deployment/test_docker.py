"""The demo's Compose file and a provisioned one, on a real Docker engine."""

import io
import json
import os
import secrets
import shutil
import subprocess
import tarfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import docker
import pytest
import tomli_w

from support.browsing import address_of, get
from support.federation import CLEANING, PATIENCE, hostile_sites, sites, until, weights, write_table
from support.harness import ROBFED

pytestmark = pytest.mark.docker

ROOT = Path(__file__).parents[2]
BUILD_SECONDS = 1800


@pytest.fixture(scope="module")
def engine():
    client = docker.from_env(timeout=PATIENCE)
    yield client
    client.close()


@contextmanager
def built(engine, folder, **arguments):
    tag = f"robfed-test:{secrets.token_hex(4)}"
    if base := os.environ.get("BASE_IMAGE"):
        arguments["BASE_IMAGE"] = base
    engine.images.build(
        path=str(folder),
        dockerfile="deploy/Dockerfile",
        tag=tag,
        buildargs=arguments,
        forcerm=True,
        rm=True,
        timeout=BUILD_SECONDS,
    )
    yield tag
    engine.images.remove(tag, noprune=True)


@pytest.fixture(scope="module")
def image(engine):
    with built(engine, ROOT) as tag:
        yield tag


@pytest.fixture
def clone(tmp_path):
    clone = tmp_path / "clone"
    for folder in ("app", "client", "common", "server", "deploy"):
        shutil.copytree(ROOT / folder, clone / folder)
    for file in ("docker-compose.yml", ".dockerignore", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, clone)
    return clone


class VectorStack:
    def __init__(self, engine, folder):
        self.engine, self.folder, self.name = engine, folder, f"test-{secrets.token_hex(4)}"

    def compose(self, *arguments):
        line = ["docker", "compose", "--project-name", self.name, *arguments]
        subprocess.run(line, cwd=self.folder, check=True, timeout=BUILD_SECONDS)

    def containers(self):
        label = f"com.docker.compose.project={self.name}"
        found = self.engine.containers.list(all=True, filters={"label": label})
        return {container.labels["com.docker.compose.service"]: container for container in found}

    def unplug(self, container):
        """Returns a function that plugs it in again."""
        network = self.engine.networks.get(f"{self.name}_default")
        network.disconnect(container)
        return lambda: network.connect(container)


@pytest.fixture
def stack(engine):
    made = []

    def make(folder):
        made.append(VectorStack(engine, folder))
        return made[-1]

    yield make
    for each in made:
        each.compose("logs", "--tail", "40")  # shown if the test failed
        each.compose("down", "--volumes", "--timeout", "0")


def fetch(container, path, into):
    chunks, _ = container.get_archive(path)
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        archive.extractall(into, filter="data")
    return into / Path(path).name


def simulated_as_in_a_container(config, out):
    """A container lacks the host's choice of OpenBLAS's kernels, which sets the last bits."""
    env = {key: each for key, each in os.environ.items() if not key.startswith("OPENBLAS_")}
    command = [ROBFED, "run", config, "--transport", "memory", "--out", out]
    subprocess.run(command, env=env, check=True, timeout=3 * PATIENCE)
    return out


def exit_status(container):
    return container.wait(timeout=3 * PATIENCE)["StatusCode"]


def is_healthy(container):
    container.reload()
    return container.attrs["State"]["Health"]["Status"] == "healthy"


def test_the_image_has_the_extras_that_were_asked_for(engine, clone):
    """Small packages stand in for PyTorch."""
    settings = tomllib.loads((clone / "pyproject.toml").read_text())
    extras = {"one": ["filelock"], "two": ["threadpoolctl"], "three": ["pyyaml"]}
    settings["project"] |= {"dependencies": ["tomli-w"], "optional-dependencies": extras}
    (clone / "pyproject.toml").write_text(tomli_w.dumps(settings))
    with built(engine, clone, EXTRAS="one,two") as tag:
        frozen = engine.containers.run(tag, "freeze", entrypoint="pip", remove=True).lower()
    assert [name in frozen for name in (b"filelock", b"threadpoolctl", b"tomli")] == 3 * [True]
    assert b"pyyaml" not in frozen

    with pytest.raises(docker.errors.BuildError) as failure, built(engine, clone, EXTRAS="tow"):
        pass
    assert "no extra 'tow'" in "".join(line.get("stream", "") for line in failure.value.build_log)


def test_the_demo_runs_to_its_end_and_again_with_another_attack(stack, clone, tmp_path):
    demo = stack(clone)
    demo.compose("up", "--detach", "coordinator")
    until(lambda: is_healthy(demo.containers()["coordinator"]), "the coordinator is healthy")
    coordinator = demo.containers()["coordinator"]
    address = address_of(lambda: coordinator.logs().decode())
    assert coordinator.ports["7480/tcp"] == [{"HostIp": "127.0.0.1", "HostPort": "7480"}]
    assert get(address.partition("?")[0])[0] == 403
    demo.compose("up", "--detach")
    until(lambda: "provably lied" in get(address)[1], "the page shows an attacker caught")
    demo.compose("up")
    settings = clone / "deploy/demo.toml"
    quick = settings.read_text().replace("jitter = 0.4", "jitter = 0")
    settings.write_text(quick.replace('attack = "bit-flip"', 'attack = "nan"'))
    demo.compose("up")

    containers = demo.containers()
    assert {exit_status(container) for container in containers.values()} == {0}
    assert {container.attrs["Config"]["User"] for container in containers.values()} == {
        "10001:10001"
    }
    del containers["provision"]
    for name, container in containers.items():
        volumes = {mount["Name"] for mount in container.attrs["Mounts"]}
        own = {name, "results"} if name == "coordinator" else {name}
        assert volumes == {f"{demo.name}_{volume}" for volume in own}
        assert container.attrs["Config"]["Healthcheck"]["Test"]

    results = fetch(containers.pop("coordinator"), "/results", tmp_path)
    kits = {name: fetch(each, "/kit", tmp_path / name) for name, each in containers.items()}
    hostile = {name for name, kit in kits.items() if not (kit / "labels.csv").exists()}
    assert (len(kits), len(hostile)) == (8, 2)
    first, second = (json.loads(p.read_text()) for p in sorted(results.glob("*/summary.json")))
    for summary in (first, second):
        assert summary["status"] == "finished"
        assert summary["metrics"]["accuracy"] > 0.85
    assert {c["name"] for c in second["clients"] if c["status"] == "excluded"} == hostile
    assert first["clients"] != second["clients"]


def test_faults_that_pass_within_the_deadline_change_nothing(provision, stack, image, tmp_path):
    config = CLEANING | {"rounds": 120, "network": {"deadline": 3 * PATIENCE, "keepalive": 2}}
    config["algorithm"] = {"kind": "rob-fedbob", "inner_steps": 2}
    config["clients"] = {"count": 3, "jitter": 0.2}
    federation = provision(config, "--image", image)
    running = stack(federation.kits)
    running.compose("up", "--detach")
    containers = running.containers()

    def progress():
        start = until(federation.status, "the coordinator answers")["round"]
        until(lambda: (federation.status() or {}).get("round", 0) > start + 2, "the run goes on")

    def missed(name):
        until(lambda: federation.client(name).get("connected") is False, f"{name} is missed")

    progress()
    containers["client-01"].kill()
    missed("client-01")
    until(lambda: is_healthy(containers["coordinator"]), "the coordinator is healthy")
    until(lambda: is_healthy(containers["client-02"]), "a client is healthy")
    containers["client-01"].start()
    progress()
    containers["client-02"].pause()
    missed("client-02")
    containers["client-02"].unpause()
    progress()
    plug_in = running.unplug(containers["client-03"])
    missed("client-03")
    plug_in()
    progress()
    containers["coordinator"].kill()
    containers["coordinator"].start()
    progress()
    containers["coordinator"].restart(timeout=PATIENCE)

    assert {exit_status(container) for container in containers.values()} == {0}
    federation.out = fetch(containers["coordinator"], "/results/run", tmp_path)
    assert [event["event"] for event in federation.lines("events")].count("resumed") == 2
    assert federation.summary()["short_exchanges"] == 0
    simulated = simulated_as_in_a_container(federation.config, tmp_path / "simulated")
    assert weights(federation.out) == weights(simulated)
    for name in federation.names:
        labels = fetch(containers[name], "/results/labels.csv", tmp_path / name)
        assert labels.read_text() == (simulated / "clients" / name / "labels.csv").read_text()


def test_a_run_finishes_without_clients_that_never_return(provision, stack, image, tmp_path):
    names = ["killed", "paused", "unplugged", "North", "n", "008"]
    config = sites(*names) | {
        "rounds": 150,
        "defense": {"rule": "median", "max_byzantine": 1},
        "network": {"deadline": 10, "quorum": 3},
    }
    for seed, site in enumerate(config["clients"]["sites"]):
        site["file"] = str(write_table(tmp_path / f"${seed}.csv", seed))
    config["clients"]["jitter"] = 0.2
    federation = provision(config, "--image", image)
    running = stack(federation.kits)
    running.compose("up", "--detach")
    containers = running.containers()

    until(lambda: (federation.status() or {}).get("round"), "the run has begun")
    containers["coordinator"].reload()
    published = containers["coordinator"].ports[f"{federation.port}/tcp"]
    assert [binding["HostIp"] for binding in published] == ["127.0.0.1"]
    containers["killed"].kill()
    containers["paused"].pause()
    running.unplug(containers["unplugged"])
    assert exit_status(containers["coordinator"]) == 0
    containers["paused"].unpause()

    federation.out = fetch(containers["coordinator"], "/results/run", tmp_path)
    summary = federation.summary()
    assert (summary["status"], summary["rounds"]) == ("finished", 150)
    assert {c["name"] for c in summary["clients"] if c["status"] == "lost"} == set(names[:3])
    assert summary["metrics"]["accuracy"] > 0.8


def test_attackers_beside_real_sites(provision, stack, image, tmp_path):
    named = {"site": "east", "attack": "nan"}
    added = "--set=clients.byzantine.1.attack=wrong-shape", "--set=clients.byzantine.1.after=4"
    config = hostile_sites(tmp_path, named) | {"defense": {"rule": "mean"}}
    config["defense"] |= {"max_byzantine": 2}
    config["clients"]["min_count"] = 1  # rounding would blur the score of so few test rows
    federation = provision(config, "--image", image, *added)
    running = stack(federation.kits)
    running.compose("up", "--detach")
    containers = running.containers()

    assert [exit_status(containers[name]) for name in ("coordinator", "north", "south")] == [0] * 3
    federation.out = fetch(containers["coordinator"], "/results/run", tmp_path)
    summary = federation.summary()
    reasons = {c["name"]: c["reason"] for c in summary["clients"] if c["status"] == "excluded"}
    assert reasons.keys() == {"east", "client-01"}
    assert "not finite" in reasons["east"]
    assert "(exchange 5)" in reasons["client-01"]
    assert summary["metrics"]["accuracy"] > 0.8
