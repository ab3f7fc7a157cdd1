import json
import logging
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from support.federation import Federation
from support.harness import Commands

settings.register_profile("quick", max_examples=15, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("ROBFED_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop("ROBFED_DATA does not name a folder of data sets")


@pytest.fixture(scope="session")
def vectors(data_folder):
    """Inputs and outputs computed with other libraries, by file name."""
    folder = data_folder.parent / "vectors"
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


@pytest.fixture
def robfed(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    commands.end()


@pytest.fixture
def provision(tmp_path):
    """Makes federations, and ends their processes afterwards."""
    made, log = [], logging.getLogger("robfed")
    handlers = list(log.handlers)

    def make(config, *options, **keywords):
        made.append(Federation(tmp_path / f"federation-{len(made)}", config, *options, **keywords))
        return made[-1]

    yield make
    log.handlers = handlers
    for federation in made:
        federation.close()
