"""The Kubernetes manifests and the documented kubectl commands, on a real node."""

import json
import os
import secrets
import subprocess
import time
from pathlib import Path

import pytest

from robfed.deployment.containers import kubernetes
from support import node
from support.federation import CLEANING, PATIENCE, command, sites, until, weights, write_table

pytestmark = pytest.mark.kubelet

ROOT = Path(__file__).parents[2]
IMAGE, PAUSE = (f"robfed-test:{secrets.token_hex(4)}" for _ in range(2))
WAIT = f"--timeout={PATIENCE}s"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    base = ["--build-arg=BASE_IMAGE"] if os.environ.get("BASE_IMAGE") else []
    build = ["docker", "build", "--quiet", "--tag"]
    subprocess.run([*build, IMAGE, *base, "--file=deploy/Dockerfile", "."], cwd=ROOT, check=True)
    idle = f'FROM {IMAGE}\nENTRYPOINT ["sleep", "infinity"]'  # holds each pod's namespaces
    subprocess.run([*build, PAUSE, "-"], input=idle, text=True, check=True)
    subprocess.run(["docker", "save", "--output", folder / "images.tar", IMAGE, PAUSE], check=True)
    subprocess.run(["docker", "rmi", "--no-prune", PAUSE, IMAGE], check=True)
    with node.cluster(folder, folder / "images.tar", PAUSE) as plane:
        (folder / "images.tar").unlink()
        yield plane


class Deployed:
    def __init__(self, cluster, federation):
        self.kubectl, self.manifests = cluster.namespace(), federation.kits / "kubernetes"
        self.kubectl("wait", "serviceaccount/default", "--for=create", WAIT)
        space = self.kubectl("get", "serviceaccount/default", "-o=jsonpath={.metadata.namespace}")
        names = ["coordinator", *federation.names]
        self.claims = {name: node.add_volume(cluster, space, name) for name in names}
        federation.out = self.claims["coordinator"] / "results/run"
        self.kubectl("apply", "--server-side", "-f", self.manifests)

    def pod(self, name, state="PodReadyToStartContainers"):
        def find():
            time.sleep(1)
            return self.kubectl("get", "pods", f"--selector=job-name={name}", "-o=name").split()

        (pod,) = until(find, f"{name} has a pod")
        self.kubectl("wait", pod, f"--for=condition={state}", WAIT)
        return pod.removeprefix("pod/")

    def receiving(self, name):
        pod, started = self.pod(name), "jsonpath={.status.initContainerStatuses[0].started}=true"
        self.kubectl("wait", f"pod/{pod}", f"--for={started}", WAIT)
        return pod

    def deliver(self, name, source, target):
        pod = self.receiving(name)
        self.kubectl("cp", "-c", "receive", source, f"{pod}:{target}")
        self.kubectl("exec", "-c", "receive", pod, "--", "touch", "/data/ready")

    def await_jobs(self, state, *names):
        self.kubectl("wait", *(f"job/{name}" for name in names), f"--for=condition={state}", WAIT)


def test_sites_get_their_files_and_a_revocation_reaches_the_coordinator(
    provision, cluster, tmp_path
):
    federation = provision(sites("north", "south", "west") | {"rounds": 5}, "--image", IMAGE)
    deployed = Deployed(cluster, federation)
    for seed, name in enumerate(("north", "south")):
        deployed.deliver(name, write_table(tmp_path / f"{name}.csv", seed), "/data/data.csv")

    pod, began = deployed.receiving("west"), time.monotonic()
    deployed.kubectl("delete", "pod", pod)
    assert time.monotonic() - began < 25, "a waiting pod sat out its grace period of 30 s"
    (tmp_path / "west.csv").write_text("dose,age\n1,2\n3,4\n")
    deployed.deliver("west", tmp_path / "west.csv", "/data/data.csv")
    deployed.await_jobs("Failed", "west")
    assert "outcome" in deployed.kubectl("logs", "job/west")

    deployed.pod("coordinator", "Ready")
    deployed.pod("north", "Ready")
    command("member", "revoke", federation.kits, "west")
    deployed.kubectl("apply", "--server-side", "-f", deployed.manifests / "coordinator.yaml")
    deployed.await_jobs("Complete", "coordinator", "north", "south")
    assert federation.summary()["status"] == "finished"
    assert weights(deployed.claims["north"] / "results") == weights(federation.out)


def test_deleted_pods_resume_from_their_claims(provision, cluster, monkeypatch):
    monkeypatch.setattr(kubernetes, "MAX_ROW_BYTES", 1000)
    config = CLEANING | {"rounds": 60, "network": {"deadline": PATIENCE}}
    config["algorithm"] = {"kind": "rob-fedbob", "inner_steps": 2}
    config["clients"] = {"count": 3, "jitter": 0.2}
    federation = provision(config, "--image", IMAGE)
    deployed = Deployed(cluster, federation)
    deployed.deliver("coordinator", f"{federation.home}/rows/.", "/data")
    for name in federation.names:
        deployed.deliver(name, f"{federation.kit(name)}/rows/.", "/data")

    for name in ("client-01", "coordinator"):
        goal = len(federation.lines("metrics")) + 3
        until(lambda goal=goal: len(federation.lines("metrics")) >= goal, "the run goes on")
        deployed.kubectl("delete", "pod", f"--selector=app.kubernetes.io/component={name}")
    deployed.await_jobs("Complete", "coordinator", *federation.names)

    jobs = json.loads(deployed.kubectl("get", "jobs", "-o=json"))["items"]
    failures = {job["metadata"]["name"]: job["status"].get("failed", 0) for job in jobs}
    assert failures == {"coordinator": 1, "client-01": 1, "client-02": 0, "client-03": 0}
    assert "resumed" in [event["event"] for event in federation.lines("events")]
    assert weights(federation.out) == weights(federation.simulated())
