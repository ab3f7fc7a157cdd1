import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import robfed

COMMAND = Path(sysconfig.get_path("scripts"), "robfed")


@pytest.fixture(scope="session")
def command():
    def command(*arguments, status=0, **options):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)], capture_output=True, timeout=300, **options
        )
        assert done.returncode == status, done.stderr
        assert b"Traceback" not in done.stderr
        return done.stdout.decode(), done.stderr.decode()

    return command


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A run on a German export, whose column, category and classes try to act as code."""
    folder, random = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0)
    lines = ["record;dose;<img src=x onerror=alert(1)>;outcome"]
    for number in range(300):
        dose, is_busy = random.normal(), random.random() < 0.5
        cell = "-999" if number % 20 == 0 else f"{dose:.2f}".replace(".", ",")
        is_ill = 2 * dose + 2 * is_busy - 1 + random.logistic() > 0
        ward = "</td><script>" if is_busy else "calm"
        lines.append(f"r{number};{cell};{ward};{'=1+1' if is_ill else 'gesünder'}")
    (folder / "site.csv").write_text("\n".join(lines), encoding="utf-8")
    data = {"source": folder / "site.csv", "ignore": ["record"], "missing": [-999], "decimal": ","}
    config = {
        "data": data,
        "defense": {"seed": 918273645},
        "clients": {"count": 5, "byzantine": [{"attack": "bit-flip", "scale": 10}]},
    }
    return robfed.run(config, out=folder / "<b>run", transport="memory")
