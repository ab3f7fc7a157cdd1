import zipfile
from pathlib import Path

import pytest


@pytest.fixture
def unpack(tmp_path):
    """Extracts one case that e77f4ef wrote. `write_e77f4ef.py` describes the archive."""

    def unpack(name):
        with zipfile.ZipFile(Path(__file__).with_name("e77f4ef.zip")) as archive:
            members = [m for m in archive.namelist() if m.split("/")[0] in (name, "sites")]
            archive.extractall(tmp_path, members)
        for file in [*tmp_path.rglob("run.json"), *tmp_path.rglob("config.toml")]:
            file.write_text(file.read_text().replace("@FIXTURES@", tmp_path.as_posix()))
        return tmp_path / name

    return unpack
