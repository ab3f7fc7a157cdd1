"""Gives a finished run's model to members that were not there for its last exchange."""

from robfed_common.errors import InputError
from robfed_common.protocol.messages import Call
from robfed_common.protocol.named_arrays import pack
from robfed_common.saved_model.model_file import MODEL_FILE, read_model
from robfed_common.tasks.operations import Finish
from robfed_common.wire.settings import NetworkSettings
from robfed_server.run.checkpoint import saved_briefing
from robfed_server.run.folder import RunFolder, read_summary
from robfed_server.transport.grpc_transport import GrpcTransport

LAST_CALL_SECONDS = 15.0


def final_statuses(folder: RunFolder) -> dict[str, str]:
    """Returns each client's status at the end of a run."""
    return {client.name: client.status for client in read_summary(folder.path).clients}


def final_call(folder: RunFolder, transport: GrpcTransport) -> Call:
    """Gives the transport a finished run's briefing, and returns the call with its model."""
    if (checkpoint := folder.load()) is None:
        raise InputError(
            f"{folder.path} has lost its checkpoint.npz, so no member can fetch from it."
        )
    model = pack(read_model(folder.path / MODEL_FILE).arrays)
    transport.brief(saved_briefing(checkpoint))
    return Call(checkpoint["exchanges"] + 1, checkpoint["exchanges"], Finish(model))


def hand_over(
    folder: RunFolder, transport: GrpcTransport, network: NetworkSettings, *, to_all: bool
) -> None:
    """Waits a little for the members that were lost at the end or, with `to_all`, for every one."""
    statuses = final_statuses(folder)
    names = {name for name in transport.members() if statuses.get(name) != "excluded"}
    lost = {name for name in names if statuses.get(name) == "lost"}
    final = final_call(folder, transport)
    seconds = LAST_CALL_SECONDS if to_all else min(LAST_CALL_SECONDS, network.deadline)
    absent = transport.hand_over(final, names, names if to_all else lost, seconds)
    for name in sorted(lost - absent):
        folder.event("fetched", name, "the final model")
    for name in sorted(lost & absent):
        remedy = f"join, and serve again with --out {folder.path} --resume"
        folder.event("warning", name, f"it missed the final model. To send it, have it {remedy}")
