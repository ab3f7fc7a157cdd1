"""Runs the machines of a stored federation on loopback, through the `robfed` command.

The archives hold no key and no secret. Those that the fixtures were written with are made up from
small numbers and from names, so they protect nothing, and `restore_secrets` can write them again.
"""

import hashlib
import re
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

ROBFED = (sys.executable, "-m", "robfed")
PATIENCE = 120  # seconds, however busy the machine
KEY_COUNT = 8  # enough for an authority, a coordinator and the sites


def made_up_key(number):
    return ec.derive_private_key(number + 1, ec.SECP256R1())


def write_site_secret(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "site.secret").write_bytes(hashlib.sha256(folder.name.encode()).digest())


def restore_secrets(case):
    """Writes the key of each certificate, and the secret beside each account or log of masks."""
    for file in [*case.glob("kits/**/cert.pem"), *case.glob("kits/authority/ca.pem")]:
        public = x509.load_pem_x509_certificate(file.read_bytes()).public_key()
        (key,) = (key for key in map(made_up_key, range(KEY_COUNT)) if key.public_key() == public)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        path = file.with_name("key.pem" if file.name == "cert.pem" else "ca-key.pem")
        path.touch(0o600)
        path.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
    for file in [*case.rglob("*account.jsonl"), *case.rglob("masks.jsonl")]:
        write_site_secret(file.parent)


def robfed_command(*arguments, program=ROBFED, status=0):
    """Runs one command to its end, and returns its standard output."""
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status, done.stderr
    return done.stdout


def members(case):
    return list(tomllib.loads((case / "kits/coordinator/members.toml").read_text())["members"])


def _join_arguments(case, name):
    """Lists what the site's operator types. Its policy and results are in `at/NAME/`."""
    home, table = case / "at" / name, case.parent / "sites" / f"{name}.csv"
    arguments = ["join", case / "kits/clients" / name, "--out", home]
    arguments += ["--data", table] if table.exists() else []
    arguments += ["--policy", home / "policy.toml"] if (home / "policy.toml").exists() else []
    return arguments


def federate(case, out, *, program=ROBFED, status=0):
    """Serves or resumes the run in `out` with all its sites, which stay if the case has a plan.

    `program` starts the coordinator, and `status` is what it must exit with.
    """
    plan, address = case / "plan.toml", f"127.0.0.1:{_move_to_free_port(case)}"
    with ExitStack() as stack:
        sites = {}
        for name in members(case):
            options = ["--coordinator", address, *(["--stay"] if plan.exists() else [])]
            sites[name] = subprocess.Popen([*ROBFED, *_join_arguments(case, name), *options])
            stack.callback(sites[name].wait)
            stack.callback(sites[name].kill)
        options = ["--out", out, "--resume", *(["--plan", plan] if plan.exists() else [])]
        robfed_command("serve", case / "kits/coordinator", *options, program=program, status=status)
        if status != 0:
            return
        for name, site in sites.items():
            if plan.exists():
                _wait_for(case / "at" / name, "runs/*/model.npz")
            else:
                assert site.wait(PATIENCE) == 0, name


def _move_to_free_port(case):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    file = case / "kits/coordinator/coordinator.toml"
    file.write_text(re.sub(r"(?m)^port = \d+$", f"port = {port}", file.read_text()))
    return port


def _wait_for(folder, pattern):
    deadline = time.monotonic() + PATIENCE
    while not any(folder.glob(pattern)):
        assert time.monotonic() < deadline, f"{folder} has no {pattern}"
        time.sleep(0.05)
