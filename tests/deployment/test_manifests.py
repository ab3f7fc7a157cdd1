"""The Compose file and the Kubernetes manifests of `robfed provision`."""

import base64
import json
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from cryptography.hazmat.primitives import serialization

from deployment.federation import CLEANING, PATIENCE, command, free_port, sites, until
from robfed.deployment.authority import Authority
from robfed.deployment.containers import kubernetes
from robfed_common.errors import InputError, RunError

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
        assert unpacked == {file: file.read_bytes() for file in kit.rglob("*") if file.is_file()}


def test_rows_too_large_for_a_secret_are_awaited_on_the_claim(provision, monkeypatch):
    monkeypatch.setattr(kubernetes, "MAX_ROW_BYTES", 1000)
    path = provision(CLEANING).kits / "kubernetes/client-01.yaml"
    assert set(objects(path)["Secret"]["data"]) == {"ca.pem", "cert.pem", "key.pem", "client.toml"}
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
    assert services["coordinator"]["ports"] == [f"{prefix}{federation.port}:{federation.port}"]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Talks to a real API server and Job controller on loopback. No node runs the pods."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    authority = Authority.create()
    authority.issue_coordinator(["127.0.0.1"]).save(folder)
    public = authority.key.public_key()
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    (folder / "accounts.pub").write_bytes(public.public_bytes(serialization.Encoding.PEM, form))
    authority.save(folder)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    store, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    access = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(access))
    servers = [
        f"etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store} "
        f"--listen-peer-urls=http://127.0.0.1:{peer} --unsafe-no-fsync "
        f"--initial-advertise-peer-urls=http://127.0.0.1:{peer} "
        f"--initial-cluster=default=http://127.0.0.1:{peer}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
        "--tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv "
        "--authorization-mode=RBAC --service-cluster-ip-range=198.51.100.0/24 "
        "--service-account-issuer=test --service-account-key-file=accounts.pub "
        "--service-account-signing-key-file=ca-key.pem",
    ]
    controller = (
        "kube-controller-manager --kubeconfig=kubeconfig --controllers=job "
        "--secure-port=0 --leader-elect=false"
    )

    def call(*arguments, document=None):
        local = "--kubeconfig=kubeconfig --cache-dir=cache --warnings-as-errors"
        return subprocess.run(
            ["kubectl", *local.split(), *map(str, arguments)],
            input=json.dumps(document),
            cwd=folder,
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
        )

    with ExitStack() as stack, (folder / "servers.log").open("w") as log:

        def start(server):
            process = subprocess.Popen(server.split(), cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        for server in servers:
            start(server)
        until(lambda: call("get", "--raw", "/readyz").returncode == 0, "the API server is ready")
        start(controller)
        yield call


@pytest.fixture
def accepted(kubectl):
    """Runs kubectl, which must succeed, in a new namespace that admits only restricted pods."""
    name = f"test-{secrets.token_hex(4)}"

    def call(*arguments, **keywords):
        result = kubectl(f"--namespace={name}", *arguments, **keywords)
        assert result.returncode == 0, result.stderr
        return result.stdout

    call("create", "namespace", name)
    call("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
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
