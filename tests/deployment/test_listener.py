"""A listener outlives its runs."""

import pytest

from robfed.hosting import host
from robfed_common.errors import RunError
from robfed_common.wire.identity import Identity
from robfed_server.kit import CoordinatorKit
from robfed_server.run.folder import claim
from robfed_server.transport.grpc_transport import GrpcTransport
from robfed_server.transport.listener import Listener
from support.harness import (
    FEDSGD,
    LOOPBACK,
    AtRound,
    Federation,
    contents,
    events,
    finish,
    in_memory,
    learned,
    tiny,
)


def fail():
    raise RunError("planned")


def test_one_listener_hosts_a_run_after_a_failed_one_and_after_a_finished_one(tmp_path):
    config = tiny(tmp_path, *FEDSGD, "clients.count=2", "rounds=3")
    federation = Federation(config, tmp_path)
    kit = CoordinatorKit.load(federation.home)
    plan = kit.settings.plan

    def run(name, *observers):
        with (
            claim(tmp_path / name, plan, resume=False) as folder,
            GrpcTransport(listener, plan, folder) as transport,
        ):
            sites[:] = map(federation.join, federation.names)
            host(kit, transport, folder, observers)

    sites = []
    with Listener(
        federation.home, plan.network, Identity.load(federation.home), LOOPBACK
    ) as listener:
        with pytest.raises(RunError, match="planned"):
            run("failed", AtRound({2: fail}))
        assert all("planned" in str(site.exception(60)) for site in sites)
        run("first")
        finish(*sites)
        first = contents(tmp_path / "first")
        run("second")
        finish(*sites)

    in_memory(config, tmp_path / "alone")
    assert learned(tmp_path / "first")["model"] == learned(tmp_path / "alone")["model"]
    assert learned(tmp_path / "second") == learned(tmp_path / "first")
    assert contents(tmp_path / "first") == first
    assert (
        len(events(tmp_path / "second", "joined")) == len(events(tmp_path / "second", "left")) == 2
    )
