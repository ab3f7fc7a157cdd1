"""A coordinator refuses a client whose task has another fingerprint, so e77f4ef's must stay."""

import json
from pathlib import Path

import pytest

import robfed

CASES = json.loads(Path(__file__).with_name("fingerprints.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_task_keeps_its_released_fingerprint(name):
    case = CASES[name]
    config = robfed.Config(task=case["task"], data={"source": "digits"}, clients={"count": 4})
    assert config.task.fingerprint() == case["fingerprint"]
