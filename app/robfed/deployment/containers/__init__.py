"""A provisioned federation as a Compose file and as Kubernetes manifests."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from robfed.deployment.containers.compose import compose_file
from robfed.deployment.containers.kubernetes import manifests
from robfed.deployment.containers.workloads import IMAGE_USER, workloads
from robfed.deployment.record import read_record
from robfed_common.files.storage import write_secret
from robfed_server.transport.roster import fingerprint

_NOTICE = "# Written by robfed, and written again whenever the members change.\n"


def write_manifests(federation: Path) -> None:
    """Writes `compose.yaml` and `kubernetes/`, for the members that the roster has now."""
    record = read_record(federation)
    everyone = workloads(federation, record)

    # Two federations must not share volumes because their folders share a name.
    project = f"robfed-{fingerprint((federation / 'authority/ca.pem').read_bytes())[:8]}"
    owner = (federation / "authority").stat()
    user = f"{owner.st_uid}:{owner.st_gid}" if owner.st_uid else f"{IMAGE_USER}:{IMAGE_USER}"
    compose = compose_file(project, everyone, record.image, user)
    (federation / "compose.yaml").write_bytes(_as_yaml([compose]))
    if not owner.st_uid:
        for workload in everyone:
            _hand_over(workload.kit)

    folder = federation / "kubernetes"
    folder.mkdir(mode=0o700, exist_ok=True)
    for stale in folder.glob("*.yaml"):
        if stale.read_bytes().startswith(_NOTICE.encode()):
            stale.unlink()
    for workload in everyone:
        objects = manifests(workload, record.image)
        write_secret(folder / f"{workload.name}.yaml", _as_yaml(objects))


class _Dumper(yaml.CSafeDumper):
    """A YAML dumper that quotes strings which other parsers could misread.

    PyYAML leaves `n`, `008` and `1e3` bare, which Go's parsers read as false, 8 and 1000.
    """

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if tag == self.DEFAULT_SCALAR_TAG and not re.match(r"[A-Za-z/].", value):
            style = '"'
        return super().represent_scalar(tag, value, style)


def _as_yaml(documents: list[dict[str, Any]]) -> bytes:
    return (_NOTICE + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)).encode()


def _hand_over(kit: Path) -> None:
    """Makes the image's user the owner of a kit.

    Only its owner can read a key, and no container runs as root.
    """
    with suppress(OSError, AttributeError):  # where files have no owners to change
        for path in (kit, *kit.rglob("*")):
            os.chown(path, IMAGE_USER, IMAGE_USER, follow_symlinks=False)
