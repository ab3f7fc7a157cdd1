"""A live run, as its operator sees it."""

from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.run.coordinator import Coordinator


class AdminApi:
    """The operator's interface to a live run.

    It is called from the gRPC thread, so it only reads, or queues work for the run loop.
    """

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self.plan = coordinator, coordinator.resources.plan

    def status(self, member: str | None = None) -> pb.Status:
        """Returns the run's progress and the clients' statuses.

        With `member`, it lists that client alone, at a cost that does not grow with the others.
        """
        status = self.progress()
        status.clients.extend(self._clients(member))
        if member is not None:  # a liar could tune its attack by the scores, and by who is caught
            status.metrics.clear()
            status.max_byzantine = self._coordinator.resources.registry.max_byzantine
        return status

    def progress(self) -> pb.Status:
        """Returns the status without the clients."""
        run, rounds = self._coordinator.resources, self._coordinator.rounds
        scores = rounds.recorder.metrics.items() if rounds else ()
        return pb.Status(
            phase="running" if rounds else "waiting",
            round=rounds.round if rounds else 0,
            rounds=run.plan.rounds,
            exchanges=run.collector.exchanges.count,
            max_byzantine=run.registry.remaining_byzantine,
            metrics={name: value for name, value in scores if value is not None},
        )

    def readmit(self, name: str) -> bool:
        """Queues an excluded client's readmission for the next round.

        Returns False if no such client is excluded.
        """
        registry = self._coordinator.resources.registry
        record = registry.records.get(name := registry.record_name(name))
        if record is None or record.exclusion is None:
            return False
        self._coordinator.readmissions.append(name)
        return True

    def _clients(self, member: str | None) -> list[pb.MemberStatus]:
        registry = self._coordinator.resources.registry
        if member is None:
            return [
                pb.MemberStatus(name=row["name"], status=row["status"], reason=row["reason"])
                for row in registry.rows()
            ]
        if (record := registry.records.get(registry.record_name(member))) is None:
            return []
        status, reason = record.status()
        return [pb.MemberStatus(name=member, status=status, reason=reason)]
