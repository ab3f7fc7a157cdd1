import pytest

from faults.harness import Commands


@pytest.fixture
def robfed(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    commands.end()
