import zipfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("stored.machines", "stored.runs")

from stored.machines import restore_secrets  # noqa: E402


@pytest.fixture
def unpack(tmp_path):
    """Extracts one case that a release wrote. `write_RELEASE.py` describes its archive."""

    def unpack(release, name):
        with zipfile.ZipFile(Path(__file__).with_name(f"{release}.zip")) as archive:
            members = [m for m in archive.namelist() if m.split("/")[0] in (name, "sites")]
            archive.extractall(tmp_path, members)
        for file in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.toml")]:
            file.write_text(file.read_text().replace("@FIXTURES@", tmp_path.as_posix()))
        restore_secrets(tmp_path / name)
        return tmp_path / name

    return unpack
