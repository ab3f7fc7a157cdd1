"""Every honest site gets its results, or is told that it has not."""

import shutil

import pytest

from robfed import load_model
from robfed.deployment import serving
from robfed_client import connection
from robfed_client.runtime import ClientRuntime
from robfed_common.errors import RunError
from robfed_common.tasks.operations import Finish
from robfed_server.transport.grpc_transport import GrpcTransport
from support.harness import (
    FEDBOB,
    FEDSGD,
    PATIENCE,
    AtRound,
    Federation,
    events,
    finish,
    in_memory,
    outcome,
    statuses,
    tiny,
)

NORTH, SOUTH = "client-01", "client-02"


@pytest.fixture
def missed(tmp_path, monkeypatch):
    """A finished run, in whose last exchange one site died."""
    waits = ("network.deadline=1", "network.quorum=1", "defense.seed=1")
    federation = Federation(
        tiny(tmp_path, *FEDBOB, *waits, "clients.count=2", "rounds=2"), tmp_path
    )
    reply = ClientRuntime.reply

    def die_at_the_end(runtime, call, *rest):
        if isinstance(call.request, Finish) and runtime._folder.name == SOUTH:
            raise SystemError
        return reply(runtime, call, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(ClientRuntime, "reply", die_at_the_end)
        dying = federation.join(SOUTH)
        finish(federation.serve(), federation.join(NORTH))
    assert isinstance(dying.exception(PATIENCE), SystemError)
    return federation


def test_a_site_that_died_at_the_end_fetches_its_results(tmp_path, missed):
    kit, out = missed.kit(SOUTH), missed.out
    assert statuses(out) == {NORTH: "ok", SOUTH: "lost"}
    assert "--resume" in events(out, "warning")[0]["reason"]
    assert not (kit / "labels.csv").exists()
    shutil.rmtree(missed.kit(NORTH) / "state")
    stateless = missed.join(NORTH)

    finish(missed.join(SOUTH), missed.serve(resume=True))

    whole = in_memory(missed.config, tmp_path / "whole")
    assert (load_model(kit / "model.npz").parameters == whole.model.parameters).all()
    assert [event["client"] for event in events(out, "fetched")] == [SOUTH]
    assert "no private state" in str(stateless.exception(PATIENCE))
    for name, labels in outcome(whole.folder)["labels"].items():
        assert (missed.kit(name) / "labels.csv").read_text() == labels


def test_a_site_that_ends_without_the_model_fails_and_an_excluded_one_cannot_fetch_it(tmp_path):
    federation = Federation(tiny(tmp_path, *FEDSGD, "clients.count=2", "rounds=2"), tmp_path)
    finish(federation.serve(), federation.join(NORTH), federation.join(SOUTH, attack="nan"))
    coordinator = federation.serve(resume=True)
    with pytest.raises(RunError, match="has finished without client-02"):
        finish(federation.join(SOUTH))
    finish(federation.join(NORTH), coordinator)
    assert not (federation.kit(SOUTH) / "model.npz").exists()


def test_a_site_with_the_model_does_not_wait_for_a_farewell_that_was_lost(tmp_path, monkeypatch):
    stop = GrpcTransport._stop
    monkeypatch.setattr(GrpcTransport, "_stop", lambda transport, _: stop(transport, None))
    monkeypatch.setattr(serving, "hand_over", lambda *_, **__: None)
    monkeypatch.setattr(connection, "FAREWELL_SECONDS", 0.1)
    config = tiny(tmp_path, *FEDSGD, "clients.count=1", "rounds=1", "network.reconnect_wait=3600")
    federation = Federation(config, tmp_path)
    finish(federation.serve(), federation.join(NORTH))
    assert (federation.kit(NORTH) / "model.npz").exists()


def test_a_site_that_is_cut_off_in_the_last_round_soon_stops_dialling(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    config = tiny(tmp_path, *FEDSGD, "clients.count=1", "rounds=2", "network.reconnect_wait=3600")
    federation = Federation(config, tmp_path)
    settings = federation.kit(NORTH) / "client.toml"
    settings.write_text(settings.read_text().replace("deadline = 120.0", "deadline = 0.1"))
    coordinator = federation.serve(observers=[AtRound({2: interrupt})])
    with pytest.raises(RunError, match=r"gone since the last round.*--resume"):
        finish(federation.join(NORTH))
    assert isinstance(coordinator.exception(PATIENCE), KeyboardInterrupt)
