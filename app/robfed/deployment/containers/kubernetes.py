"""A workload as Kubernetes objects: its kit in a Secret, its results on a claim, and a Job."""

import base64
import re
from pathlib import Path
from typing import Any

from robfed.deployment.containers.workloads import DATA, IMAGE_USER, KIT, RESULTS, Workload
from robfed_client.privacy.partners import REVOKED_FILE, Revoked
from robfed_common.errors import InputError
from robfed_common.settings.files import to_toml

# A Secret holds 1 MiB at most.
MAX_ROW_BYTES = 900_000

_ROWS = "rows"


def manifests(workload: Workload, image: str) -> list[dict[str, Any]]:
    """Returns a workload's Secret, volume claim and Job, and the coordinator's Service."""
    name, kit = workload.name, workload.kit
    rows = sorted(kit.glob(f"{_ROWS}/**/*.npz"))
    rows_fit = sum(path.stat().st_size for path in rows) <= MAX_ROW_BYTES
    # A Job's list of files cannot change, so it has the list of revoked keys from the start.
    named = (path for path in kit.iterdir() if path.suffix in (".pem", ".toml", ".py"))
    papers = sorted({*named, *kit.glob("start.*"), kit / REVOKED_FILE})
    packed = {
        re.sub(r"[^\w.-]", "_", path.relative_to(kit).as_posix(), flags=re.ASCII): path
        for path in papers + (rows if rows_fit else [])
    }
    delivered = DATA if workload.files else None if rows_fit else f"{KIT}/{_ROWS}"

    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
    bad_input = {"containerName": "robfed", "operator": "In", "values": [InputError.exit_status]}
    job = {
        "backoffLimit": 20,
        "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": bad_input}]},
        "template": {
            "metadata": {"labels": _labels(name)},
            "spec": _pod(workload, image, packed, delivered),
        },
    }
    objects = [
        _object("v1", "Secret", name, data={key: _encoded(path) for key, path in packed.items()}),
        _object("v1", "PersistentVolumeClaim", name, spec=claim),
        _object("batch/v1", "Job", name, spec=job),
    ]
    if workload.port:
        service = {
            "selector": _labels(name),
            "ports": [{"name": "grpc", "port": workload.port}],
            # Without this, no client could connect until the second probe, half a minute after each
            # start.
            "publishNotReadyAddresses": True,
        }
        objects.append(_object("v1", "Service", name, spec=service))
    return objects


def _pod(
    workload: Workload, image: str, packed: dict[str, Path], delivered: str | None
) -> dict[str, Any]:
    """Returns the specification of a workload's pod.

    Rows that are not in the Secret are copied onto the claim, and appear at `delivered`.
    """
    items = [
        {"key": key, "path": path.relative_to(workload.kit).as_posix()}
        for key, path in packed.items()
    ]
    mounts = [
        {"name": "kit", "mountPath": KIT, "readOnly": True},
        {"name": "claim", "mountPath": RESULTS, "subPath": "results"},
        {"name": "scratch", "mountPath": "/tmp"},
    ]
    waiting = []
    if delivered:
        mounts.append(
            {"name": "claim", "mountPath": delivered, "subPath": "data", "readOnly": True}
        )
        inbox = [{"name": "claim", "mountPath": DATA, "subPath": "data"}]
        # A container's first process ignores SIGTERM unless it has a handler.
        wait = ["sh", "-c", f"trap 'exit 143' TERM; until [ -e {DATA}/ready ]; do sleep 2; done"]
        waiting.append(_container("receive", image, inbox) | {"command": wait})
    main = _container("robfed", image, mounts) | {
        "args": [argument.replace("$(", "$$(") for argument in workload.arguments],
        "readinessProbe": {
            "exec": {"command": workload.check},
            "periodSeconds": 30,
            "timeoutSeconds": 30,
        },
    }
    secret = {"secretName": workload.name, "items": items, "defaultMode": 0o440}
    return {
        "restartPolicy": "Never",  # the Job restarts it, and so can tell exit statuses apart
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": IMAGE_USER,
            "runAsGroup": IMAGE_USER,
            "fsGroup": IMAGE_USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": waiting,
        "containers": [main],
        "volumes": [
            {"name": "kit", "secret": secret},
            {"name": "claim", "persistentVolumeClaim": {"claimName": workload.name}},
            {"name": "scratch", "emptyDir": {}},
        ],
    }


def _container(name: str, image: str, mounts: list[Any]) -> dict[str, Any]:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }


def _object(version: str, kind: str, name: str, **body: Any) -> dict[str, Any]:
    metadata = {"name": name, "labels": _labels(name)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def _labels(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "robfed", "app.kubernetes.io/component": name}


def _encoded(path: Path) -> str:
    content = path.read_bytes() if path.exists() else to_toml(Revoked()).encode()
    return base64.b64encode(content).decode()
