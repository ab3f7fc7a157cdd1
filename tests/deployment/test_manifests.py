"""The Compose file and the Kubernetes manifests of `robfed provision`."""

import base64
import json
import subprocess
from contextlib import ExitStack
from itertools import pairwise

import pytest
import yaml

from robfed.deployment.containers import kubernetes
from robfed_client.kit import read_settings
from robfed_client.site.joining import open_kit
from robfed_common.errors import InputError, RunError
from support.control_plane import COMPONENT, ControlPlane
from support.federation import CLEANING, PATIENCE, command, hostile_sites, sites, until

AWKWARD = ("coordinator", "St_Mary", "st-mary", "9", "x" * 49 + "-")
# Strings to PyYAML, but booleans and numbers to kubectl and Compose.
AMBIGUOUS = ("n", "y", "008", "1e3", "0o7")


def objects(path):
    return {document["kind"]: document for document in yaml.safe_load_all(path.read_text())}


def pod(path):
    return objects(path)["Job"]["spec"]["template"]["spec"]


def test_each_secret_unpacks_to_one_whole_kit(provision):
    federation = provision(CLEANING)
    kits = {"coordinator": federation.home} | {n: federation.kit(n) for n in federation.names}
    for name, kit in kits.items():
        path = federation.kits / "kubernetes" / f"{name}.yaml"
        data, items = objects(path)["Secret"]["data"], pod(path)["volumes"][0]["secret"]["items"]
        unpacked = {kit / item["path"]: base64.b64decode(data[item["key"]]) for item in items}
        assert b"certificates = []" in unpacked.pop(kit / "revoked.toml")
        assert unpacked == {file: file.read_bytes() for file in kit.rglob("*") if file.is_file()}


def test_rows_too_large_for_a_secret_are_awaited_on_the_claim(provision, monkeypatch):
    monkeypatch.setattr(kubernetes, "MAX_ROW_BYTES", 1000)
    path = provision(CLEANING).kits / "kubernetes/client-01.yaml"
    papers = {"ca.pem", "cert.pem", "key.pem", "client.toml", "revoked.toml"}
    assert set(objects(path)["Secret"]["data"]) == papers
    assert [container["name"] for container in pod(path)["initContainers"]] == ["receive"]
    assert "/kit/rows" in [m["mountPath"] for m in pod(path)["containers"][0]["volumeMounts"]]


def test_every_site_gets_a_service_with_its_own_kit_and_file(provision):
    config = sites(*AWKWARD)
    config["clients"]["sites"][0]["file"] = "${HOME}.csv"
    federation = provision(config)
    services = yaml.safe_load((federation.kits / "compose.yaml").read_text())["services"]
    binds = [[v["source"] for v in s["volumes"] if v["type"] == "bind"] for s in services.values()]
    files = dict(zip(AWKWARD, ("$${HOME}", *AWKWARD[1:]), strict=True))
    expected = [[f"./clients/{n}", f"{federation.folder}/{files[n]}.csv"] for n in sorted(AWKWARD)]
    assert binds == [["./coordinator"], *expected]
    assert not any(service["user"].startswith("0:") for service in services.values())


@pytest.mark.parametrize(
    ("host", "prefix"), [("localhost", "127.0.0.1:"), ("::1", "[::1]:"), ("fl.example.org", "")]
)
def test_compose_publishes_beyond_loopback_only_when_it_is_dialled_there(provision, host, prefix):
    federation = provision(sites("north"), host=host)
    services = yaml.safe_load((federation.kits / "compose.yaml").read_text())["services"]
    coordinator, page = services["coordinator"], f"${{WEB_PORT:-{federation.port + 37}}}"
    published = [f"{prefix}{federation.port}:{federation.port}", f"127.0.0.1:{page}:{page}"]
    assert coordinator["ports"] == published
    assert coordinator["command"][-2:] == ["--web", f"0.0.0.0:{page}"]


def test_containers_run_the_attackers_that_were_configured(provision, tmp_path):
    attackers = {"site": "north", "attack": "label-flip", "after": 3}, {"attack": "ipm"}
    federation = provision(hostile_sites(tmp_path, *attackers))
    services = yaml.safe_load((federation.kits / "compose.yaml").read_text())["services"]
    for name, expected in ("north", "label-flip"), ("client-01", "ipm"), ("south", None):
        words = pod(federation.kits / f"kubernetes/{name}.yaml")["containers"][0]["args"]
        assert words == services[name]["command"]
        flag = dict(pairwise(words)).get("--attack")
        kit = open_kit(federation.kit(name), data=tmp_path / "north.csv", attack=flag)
        assert (flag, kit.settings.attack) == (expected, read_settings(federation.kit(name)).attack)


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """A real API server and Job controller on loopback. No node runs the pods."""
    plane = ControlPlane(tmp_path_factory.mktemp("cluster"))
    with ExitStack() as stack, (plane.folder / "servers.log").open("w") as log:

        def start(server):
            process = subprocess.Popen(server.split(), cwd=plane.folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        for server in plane.servers:
            start(server)
        plane.await_ready()
        start(f"kube-controller-manager {COMPONENT} --controllers=job")
        yield plane


@pytest.fixture
def accepted(control_plane):
    call = control_plane.namespace()
    call("create", "serviceaccount", "default")
    return call


@pytest.mark.kubernetes
@pytest.mark.parametrize("case", ["shards", "large-shards", "sites"])
def test_an_api_server_accepts_the_manifests(provision, accepted, tmp_path, case):
    config = sites(*AWKWARD, *AMBIGUOUS) if case == "sites" else CLEANING
    if case == "large-shards":
        rows = (f"{n % 7},{n % 11},{n % 2}" for n in range(100_000))
        (tmp_path / "large.csv").write_text("\n".join(["a,b,y", *rows]))
        config = {"data": {"source": str(tmp_path / "large.csv")}, "clients": {"count": 2}}
    federation = provision(config)
    folder = federation.kits / "kubernetes"
    accepted("apply", "--server-side", "--validate=strict", "-f", folder)
    stored = accepted("get", "jobs,secrets,persistentvolumeclaims,services", "-o", "name")
    assert len(stored.split()) == 3 * (len(federation.names) + 1) + 1
    assert any(pod(path)["initContainers"] for path in folder.iterdir()) == (case != "shards")

    count = len(federation.names) + 1
    until(lambda: len(accepted("get", "pods", "-o", "name").split()) == count, "every pod is made")
    rooted = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "as-root"}}
    rooted["spec"] = pod(folder / "coordinator.yaml")
    rooted["spec"]["securityContext"]["runAsUser"] = 0
    with pytest.raises(AssertionError, match="PodSecurity"):
        accepted("create", "-f", "-", document=rooted)

    command("member", "revoke", federation.kits, federation.names[0])
    accepted("apply", "--server-side", "-f", folder / "coordinator.yaml")
    secret = json.loads(accepted("get", "secret", "coordinator", "-o", "json"))
    roster = base64.b64decode(secret["data"]["members.toml"])
    assert roster == (federation.home / "members.toml").read_bytes()


@pytest.mark.kubernetes
def test_a_job_starts_again_after_a_failed_run_but_not_after_bad_input(provision, accepted):
    accepted("apply", "-f", provision(CLEANING).kits / "kubernetes/coordinator.yaml")

    def next_pod_exits(code):
        """Reports it as the node would."""
        waiting = ("get", "pods", "--field-selector=status.phase=Pending", "-o", "name")
        (name,) = until(lambda: accepted(*waiting).split(), "the Job makes a pod")
        container = {"name": "robfed", "state": {"terminated": {"exitCode": code}}}
        patch = {"status": {"phase": "Failed", "containerStatuses": [container]}}
        accepted("patch", name, "--subresource=status", "--patch", json.dumps(patch))

    next_pod_exits(RunError.exit_status)
    next_pod_exits(InputError.exit_status)
    accepted("wait", "job/coordinator", "--for=condition=Failed", f"--timeout={PATIENCE}s")
    assert len(accepted("get", "pods", "-o", "name").split()) == 2
