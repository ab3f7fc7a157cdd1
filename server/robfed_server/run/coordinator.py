"""One run, new or resumed: wait for the clients, agree on a briefing, train, and close."""

import dataclasses
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from robfed_common.tasks.context import Briefing, RunContext
from robfed_common.errors import DivergedError, RobfedError, explain
from robfed_server.run.checkpoint import Checkpoint, saved_briefing
from robfed_server.run.observer import Observer
from robfed_server.run.resources import Resources
from robfed_server.run.summary import describe_run, write_results
from robfed_server.run.rounds import Training
from robfed_server.setup.negotiation import negotiate
from robfed_server.transport.base import QuorumLostError


class Coordinator:
    """`training` is None until the clients have joined and the briefing is agreed."""

    def __init__(self, run: Resources, observers: Sequence[Observer] = ()) -> None:
        self.resources, self._observers = run, observers
        self.readmissions: deque[str] = deque()
        self.training: Training | None = None

    def run(self) -> None:
        """Once there is a briefing, every way out leaves a checkpoint, a model and a summary."""
        run = self.resources
        checkpoint = run.folder.load() or {}
        run.registry.restore(checkpoint.get("ledger", {}))
        try:
            cohort = run.collector.selection.select()
            run.transport.gather(cohort.names, cohort.quorum)
            self.training = training = self._begin(checkpoint)
        except RobfedError as error:
            run.folder.note_failed_start(str(error))
            raise
        status, failure = "failed", "an unexpected error"
        try:
            while not training.is_done:
                while self.readmissions:
                    run.registry.readmit(self.readmissions.popleft())
                training.play_round()
            training.finish()
            status, failure = "finished", ""
        except KeyboardInterrupt:
            status, failure = "interrupted", "interrupted by the operator"
            raise
        except RobfedError as error:
            failure = _with_remedy(error, training.round + 1)
            raise type(error)(failure) from error
        except Exception as error:
            failure = str(explain(error) or failure)
            raise
        finally:
            seconds = training.close(is_finished=status == "finished")
            write_results(training, status, failure, seconds)
            run.folder.event(status, None, failure or f"after {training.round} rounds")

    def _begin(self, checkpoint: Checkpoint) -> Training:
        run, started = self.resources, time.monotonic() - checkpoint.get("seconds", 0.0)
        briefing, agreed = self._briefing(checkpoint)
        context = RunContext.of(briefing, run.plan.task, run.plan.seed)
        run.transport.brief(briefing)
        constants = {"briefing": dataclasses.asdict(briefing), **agreed}
        training = Training(run, context, self._observers, constants, started)
        training.begin(checkpoint)
        run.folder.event("resumed" if checkpoint else "started", None, f"at round {training.round}")
        for observer in self._observers:
            observer.began(context, describe_run(training))
        return training

    def _briefing(self, checkpoint: Checkpoint) -> tuple[Briefing, dict[str, Any]]:
        if checkpoint:
            agreed = {key: checkpoint.get(key, {}) for key in ("warnings", "notations")}
            return saved_briefing(checkpoint), agreed
        run = self.resources
        briefing, agreed = negotiate(run.collector, run.registry, run.kit, run.folder.run)
        for warning in agreed["warnings"]:
            run.folder.event("warning", None, warning)
        return briefing, agreed


def _with_remedy(error: RobfedError, round_number: int) -> str:
    if isinstance(error, DivergedError):
        return (
            f"The run diverged in round {round_number}: {error}. The last finite model is kept. "
            "Try smaller step sizes or a robust rule."
        )
    if isinstance(error, QuorumLostError):
        return f"{error} The checkpoint is saved; continue with --resume."
    return str(error)
