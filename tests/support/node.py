"""A Kubernetes cluster of one real node, in namespaces and cgroups of its own, with no way out.

It needs root, cgroup v1, containerd, runc, iptables and iproute2, and on the PATH a conda-forge
environment of kubernetes-server, kubernetes-node, kubernetes-client, etcd, cni-plugins and coredns.
"""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomli_w

from support.control_plane import COMPONENT, ControlPlane
from support.federation import PATIENCE, until

ADDRESS, PODS = "192.0.2.1", "203.0.113.0/24"  # the first is in node.sh too
CONTROLLERS = (
    "job,serviceaccount,endpointslice,nodelifecycle,garbagecollector,persistentvolume-binder"
)


@contextmanager
def cluster(folder, images, pause_image):
    """`images` is an archive from `docker save`. The cluster can pull none."""
    plane = ControlPlane(folder)
    _configure(folder, pause_image)
    with ExitStack() as stack:
        groups = stack.enter_context(_cgroups())
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in groups.values())
        apart = "unshare --cgroup --ipc --mount --net --pid --uts --mount-proc --kill-child"
        script = Path(__file__).with_suffix(".sh")
        first = subprocess.Popen(
            ["sh", "-ec", f'{join}exec {apart} bash "$@"', "sh", script, *groups],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env={"PATH": os.environ["PATH"]},
            text=True,
        )
        stack.enter_context(first)
        assert first.stdout.readline() == "ready\n"
        plane.inside = ("nsenter", f"--net=/proc/{first.pid}/ns/net")

        def start(*commands):
            print(*commands, sep="\n", file=first.stdin, flush=True)

        start(*plane.servers, "containerd --config=containerd.toml")
        until((folder / "containerd.sock").exists, "containerd listens")
        runtime = ["ctr", f"--address={folder}/containerd.sock", "--namespace=k8s.io"]
        subprocess.run([*runtime, "images", "import", images], check=True)
        plane.await_ready()
        start(
            f"kube-controller-manager {COMPONENT} --controllers={CONTROLLERS}",
            f"kube-scheduler {COMPONENT}",
            f"kubelet --kubeconfig=kubeconfig --config=kubelet.json --node-ip={ADDRESS}",
            f"kube-proxy --kubeconfig={folder}/kubeconfig --cluster-cidr={PODS} "
            "--conntrack-max-per-core=0 --oom-score-adj=0",
            "coredns -conf Corefile",
        )
        for state in ("create", "condition=Ready"):
            waited = plane.kubectl("wait", "node/node", f"--for={state}", f"--timeout={PATIENCE}s")
            assert waited.returncode == 0, (folder / "kubelet.log").read_text()[-3000:]
        yield plane
    shutil.rmtree(folder / "containerd")


def add_volume(plane, namespace, claim):
    """An empty folder of root's, as a new disk is, for that claim. Returns the folder."""
    name = f"{claim}-{secrets.token_hex(4)}"
    (path := plane.folder / name).mkdir(mode=0o755)
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "2Gi"},
        "claimRef": {"namespace": namespace, "name": claim},
        "local": {"path": str(path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
    assert plane.kubectl("create", "-f", "-", document=volume | {"spec": spec}).returncode == 0
    return path


@contextmanager
def _cgroups():
    """New ones below this process's own, whose limits so hold for the node too."""
    name, groups = f"robfed-{secrets.token_hex(4)}", {}
    try:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controllers:
                group = Path(f"/sys/fs/cgroup/{controllers.removeprefix('name=')}{own}", name)
                group.mkdir()
                groups[controllers] = group
        assert "cpuset" in groups, "this test's node needs cgroup v1"
        for file in ("cpuset.cpus", "cpuset.mems"):
            (groups["cpuset"] / file).write_text((groups["cpuset"].parent / file).read_text())
        cpu = next(group for names, group in groups.items() if "cpu" in names.split(","))
        (cpu / "cpu.shares").write_text("4096")  # as four processes; as one, a busy host starves it
        yield groups
    finally:
        for group in groups.values():
            for folder, _, _ in os.walk(group, topdown=False):
                Path(folder).rmdir()


def _configure(folder, pause_image):
    network = {"type": "ptp", "ipam": {"type": "host-local", "subnet": PODS}}
    network["ipam"]["routes"] = [{"dst": "0.0.0.0/0"}]
    (folder / "cni").mkdir()
    (folder / "cni/pods.conflist").write_text(
        json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [network]})
    )
    plugins = Path(shutil.which("kubelet")).parents[1] / "lib/cni"
    runtime = {
        "sandbox_image": pause_image,
        "restrict_oom_score_adj": True,  # lowering it takes CAP_SYS_RESOURCE
        "disable_apparmor": True,  # its profile would be loaded for the whole machine
        "cni": {"bin_dir": str(plugins), "conf_dir": str(folder / "cni")},
    }
    containerd = {
        "version": 2,
        "root": str(folder / "containerd"),
        "grpc": {"address": str(folder / "containerd.sock")},
        "disabled_plugins": ["io.containerd.internal.v1.opt"],
        "plugins": {"io.containerd.grpc.v1.cri": runtime},
    }
    (folder / "containerd.toml").write_text(tomli_w.dumps(containerd))
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "authentication": {"x509": {"clientCAFile": "ca.pem"}, "anonymous": {"enabled": True}},
        "authorization": {"mode": "AlwaysAllow"},  # only the test can reach it
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "failCgroupV1": False,
        "failSwapOn": False,
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": "/run/volume-plugins",
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))
    (folder / "Corefile").write_text(
        f". {{\nbind {ADDRESS}\nkubernetes cluster.local {{\nkubeconfig kubeconfig test\n}}\n}}\n"
    )
