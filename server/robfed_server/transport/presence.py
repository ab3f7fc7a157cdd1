"""What the staying sites say of themselves while they have no stream."""

import time

from robfed_common.wire.v1 import federation_pb2 as pb

CONNECTED, OFFLINE = "connected", "offline"
AWAITING_APPROVAL = "awaiting approval"

_WORDS = {
    pb.SITE_STATE_READY: CONNECTED,
    pb.SITE_STATE_AWAITING_APPROVAL: AWAITING_APPROVAL,
    pb.SITE_STATE_PAUSED: "paused",
}


class Presence:
    """The state that each site gave when it last asked for a plan."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, float]] = {}

    def note(self, name: str, state: pb.SiteState, seconds: float) -> None:
        """Records a site's state. The site is offline unless it asks again within `seconds`."""
        self._latest[name] = _WORDS.get(state, CONNECTED), time.monotonic() + seconds

    def of(self, name: str) -> str:
        state, until = self._latest.get(name, (OFFLINE, 0))
        return state if time.monotonic() < until else OFFLINE
