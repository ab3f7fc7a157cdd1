"""A live run, as its operator sees it."""

from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.coordinator import Coordinator


class Desk:
    """Called from the gRPC thread, so it only reads, or queues work for the run loop."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    def status(self) -> pb.Status:
        run = self._coordinator
        return pb.Status(
            phase="running" if run.is_running else "waiting",
            round=run.round,
            rounds=run.plan.rounds,
            exchanges=run.cohort.exchanges,
            max_byzantine=run.ledger.budget,
            metrics={name: value for name, value in run.metrics.items() if value is not None},
            clients=[
                pb.MemberStatus(name=row["name"], status=row["status"], reason=row["reason"])
                for row in run.ledger.rows()
            ],
        )

    def readmit(self, name: str) -> bool:
        """Takes effect from the next round."""
        standing = self._coordinator.ledger.standings.get(name)
        if standing is None or standing.exclusion is None:
            return False
        self._coordinator.readmissions.append(name)
        return True
