"""One run, new or resumed: wait for the clients, agree on a briefing, train, and close."""

import dataclasses
import time
from collections import deque
from collections.abc import Sequence

from robfed_common.context import Briefing, RunContext, Slot
from robfed_common.errors import DivergedError, RobfedError
from robfed_server.federation.collector import Collector
from robfed_server.kit import CoordinatorKit
from robfed_server.registry import ClientRegistry
from robfed_server.run.assembly import assemble
from robfed_server.run.checkpoint import Checkpoint
from robfed_server.run.folder import RunFolder
from robfed_server.run.observer import Observer
from robfed_server.run.recorder import Recorder
from robfed_server.run.scoring import Scorer
from robfed_server.run.summary import describe_run, write_results
from robfed_server.run.training import Training
from robfed_server.setup.negotiation import negotiate
from robfed_server.transport.base import QuorumLostError, Transport


class Coordinator:
    """`training` is None until the clients have joined and the briefing is agreed."""

    def __init__(
        self,
        kit: CoordinatorKit,
        transport: Transport,
        folder: RunFolder,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._kit, self._transport, self._folder = kit, transport, folder
        self._observers, self.plan = observers, kit.settings.plan
        members = sorted(transport.members())
        self.registry = ClientRegistry(members, self.plan.max_byzantine(len(members)), folder.event)
        self.collector = Collector(
            transport, self.registry, self.plan, has_reference=kit.uses_reference
        )
        self.recorder = Recorder(folder, observers, self.collector.exchanges.set_durable)
        self.readmissions: deque[str] = deque()
        self.training: Training | None = None

    def run(self) -> None:
        """Once there is a briefing, every way out leaves a checkpoint, a model and a summary."""
        checkpoint = self._folder.load() or {}
        self.registry.restore(checkpoint.get("ledger", {}))
        cohort = self.collector.selection.select()
        self._transport.gather(cohort.names, cohort.quorum)
        self.training = training = self._begin(checkpoint)
        status, failure = "failed", "an unexpected error"
        try:
            while not training.is_done:
                while self.readmissions:
                    self.registry.readmit(self.readmissions.popleft())
                training.play_round()
            training.finish()
            status, failure = "finished", ""
        except KeyboardInterrupt:
            status, failure = "interrupted", "interrupted by the operator"
            raise
        except RobfedError as error:
            failure = _with_remedy(error, training.round + 1)
            raise type(error)(failure) from error
        finally:
            seconds = training.close()
            write_results(training, self._kit, self.registry, status, failure, seconds)
            self._folder.event(status, None, failure or f"after {training.round} rounds")

    def _begin(self, checkpoint: Checkpoint) -> Training:
        kit, folder, collector = self._kit, self._folder, self.collector
        started = time.monotonic() - checkpoint.get("seconds", 0.0)
        briefing, warnings = self._briefing(checkpoint)
        context = RunContext.of(briefing, self.plan.task, self.plan.seed)
        self._transport.brief(briefing)
        training = Training(
            plan=self.plan,
            folder=folder,
            transport=self._transport,
            collector=collector,
            assembly=assemble(kit, context, self.registry, collector, folder),
            scorer=Scorer(kit, context, collector, self.registry),
            recorder=self.recorder,
            observers=self._observers,
            started=started,
            constants={"briefing": dataclasses.asdict(briefing), "warnings": warnings},
        )
        training.begin(checkpoint)
        folder.event("resumed" if checkpoint else "started", None, f"at round {training.round}")
        for observer in self._observers:
            observer.began(context, describe_run(training, self.registry))
        return training

    def _briefing(self, checkpoint: Checkpoint) -> tuple[Briefing, Sequence[str]]:
        if saved := checkpoint.get("briefing"):
            slots = tuple(Slot(**slot) for slot in saved["slots"])
            return Briefing(**saved | {"slots": slots}), checkpoint["warnings"]
        briefing, warnings = negotiate(self.collector, self.registry, self._kit, self._folder.run)
        for warning in warnings:
            self._folder.event("warning", None, warning)
        return briefing, warnings


def _with_remedy(error: RobfedError, round_number: int) -> str:
    if isinstance(error, DivergedError):
        return (
            f"The run diverged in round {round_number}: {error}. The last finite model is kept. "
            "Try smaller step sizes or a robust rule."
        )
    if isinstance(error, QuorumLostError):
        return f"{error} The checkpoint is saved; continue with --resume."
    return str(error)
