import subprocess
import sys

import pytest

from support.harness import Federation, finish, tiny

HONEST_SITE = """
import sys
from robfed.cli.commands import app
app(["join", sys.argv[1]], standalone_mode=False)
print(*sys.modules)
"""


@pytest.mark.slow
def test_an_honest_site_imports_no_attack_code(tmp_path):
    federation = Federation(tiny(tmp_path, "clients.count=1", "rounds=2"), tmp_path)
    serving = federation.serve()
    command = [sys.executable, "-c", HONEST_SITE, federation.kit("client-01")]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    finish(serving)
    assert "robfed_client.connection" in modules
    assert [name for name in modules.split() if "attacks." in name] == [
        "robfed_client.attacks.settings"
    ]
