import subprocess
import sys
from dataclasses import dataclass

import pytest

from faults.harness import CLEANING, Federation, finish, in_memory, tiny
from robfed_common.settings.base import added
from robfed_common.training.settings import ClassifySettings
from robfed_server.training.algorithms import operations_needed
from robfed_server.stateful import Stored, stored
from robfed_server.transport.memory import MemoryTransport

HONEST_SITE = """
import sys
from robfed.cli.commands import app
app(["join", sys.argv[1]], standalone_mode=False)
print(*sys.modules)
"""


def test_an_honest_site_imports_no_attack_code(tmp_path):
    federation = Federation(tiny(tmp_path, "clients.count=1", "rounds=2"), tmp_path)
    serving = federation.serve()
    command = [sys.executable, "-c", HONEST_SITE, federation.kit("client-01")]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    finish(serving)
    assert "robfed_client.connection" in modules
    assert "attack" not in modules


@pytest.mark.parametrize(
    "kind", ["fedsgd", "fednd", "newton", "accelerated", "rob-fedbob", "implicit", "single-loop"]
)
def test_an_algorithm_declares_exactly_what_it_asks(tmp_path, monkeypatch, kind):
    asked, exchange = set(), MemoryTransport.exchange

    def listening(self, call, *rest):
        asked.add(type(call.request).__name__)
        return exchange(self, call, *rest)

    monkeypatch.setattr(MemoryTransport, "exchange", listening)
    task = CLEANING if kind in ("rob-fedbob", "implicit", "single-loop") else ()
    early = ["algorithm.refit_after=1"] * (kind == "single-loop")
    config = tiny(tmp_path, *task, f"algorithm.kind={kind}", *early, "rounds=2")
    in_memory(config, tmp_path / "run")
    assert asked | {"Evaluate"} == operations_needed(config.plan())


def test_an_added_key_changes_a_fingerprint_only_when_it_is_used():
    class Later(ClassifySettings):
        dropout: float = added(0.0)

    assert Later().fingerprint() == ClassifySettings().fingerprint()
    assert Later(dropout=0.5).fingerprint() != ClassifySettings().fingerprint()


def test_a_stored_key_outlives_its_fields_name_and_a_missing_one_gets_its_default():
    @dataclass
    class Later(Stored):
        renamed: int = stored("old", 0)
        new: int = stored("new", 7)

    assert Later().restored({"old": 3}) == Later(renamed=3, new=7)
