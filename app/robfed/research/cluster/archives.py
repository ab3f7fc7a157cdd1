"""Files as one string of bytes."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path


def contents(folder: Path) -> list[Path]:
    """Returns every file and folder under `folder`.

    Data sets are often made of links, so those are followed.
    """
    walk = os.walk(folder, followlinks=True)
    return [Path(parent, name) for parent, folders, files in walk for name in folders + files]


def pack(files: Mapping[str, Path]) -> bytes:
    """Returns a zip archive of the files, under the given names."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Extracts an archive into `folder`.

    No name can lead out of `folder`. A file that only its owner could read stays so.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            if not member.is_dir() and not (member.external_attr >> 16) & 0o077:
                path.chmod(0o600)
