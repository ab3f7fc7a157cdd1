"""One run, new or resumed: wait for the clients, agree on a briefing, train, and close."""

import time
from collections import deque
from collections.abc import Sequence

from robfed_common.errors import ContestedError, DivergedError, RobfedError, explain
from robfed_server.drivers import driver_for
from robfed_server.run.checkpoint import Checkpoint, saved_briefing
from robfed_server.run.observer import Observer
from robfed_server.run.resources import Resources
from robfed_server.run.results import describe_run, write_results
from robfed_server.run.rounds import Rounds
from robfed_server.setup.negotiation import Agreement
from robfed_server.transport.base import QuorumLostError


class Coordinator:
    """Carries out one run. `rounds` is None until the briefing is agreed."""

    def __init__(self, run: Resources, observers: Sequence[Observer] = ()) -> None:
        self.resources, self._observers = run, observers
        self.readmissions: deque[str] = deque()
        self.rounds: Rounds | None = None

    def run(self) -> None:
        """Waits for the clients, trains, and writes the results.

        Once there is a briefing, a run leaves a checkpoint, a model and a summary, however it ends.
        """
        run = self.resources
        if checkpoint := run.folder.load():
            run.registry.restore(checkpoint["registry"])
            run.tallies.restore(checkpoint["tallies"])
        try:
            shortfall = self._gather(is_resumed=checkpoint is not None)
            self.rounds = rounds = self._begin(checkpoint)
        except RobfedError as error:
            run.folder.note_failed_start(str(error))
            raise
        status, failure = "failed", "an unexpected error"
        try:
            if shortfall:
                raise shortfall
            while not rounds.is_done:
                while self.readmissions:
                    run.registry.readmit(self.readmissions.popleft())
                rounds.play_round()
            rounds.finish()
            status, failure = "finished", ""
        except KeyboardInterrupt:
            status, failure = "interrupted", "interrupted by the operator"
            raise
        except RobfedError as error:
            status = "contested" if isinstance(error, ContestedError) else status
            failure = _with_remedy(error, rounds.round + 1)
            raise type(error)(failure) from error
        except Exception as error:
            failure = str(explain(error) or failure)
            raise
        finally:
            seconds = rounds.close(is_finished=status == "finished")
            write_results(rounds, status, failure, seconds)
            run.folder.event(status, None, failure or f"after {rounds.round} rounds")

    def _gather(self, *, is_resumed: bool) -> QuorumLostError | None:
        """Waits for the clients. If too few come to a resumed run, its summary is to say so."""
        cohort = self.resources.collector.selection.select()
        try:
            self.resources.transport.gather(cohort.names, cohort.quorum)
        except QuorumLostError as error:
            if not is_resumed:
                raise
            return error
        return None

    def _begin(self, checkpoint: Checkpoint | None) -> Rounds:
        run, started = self.resources, time.monotonic()
        driver = driver_for(run.plan.task)
        if checkpoint is None:
            agreement = driver.negotiate(run)
            for warning in agreement.warnings:
                run.folder.event("warning", None, warning)
        else:
            agreement = Agreement(saved_briefing(checkpoint), checkpoint["warnings"])
            started -= checkpoint["seconds"]
        context = run.plan.task.context(agreement.briefing, run.plan.seed)
        offers = run.tallies.gather_keys() if run.kit.is_tested_by_clients else None
        run.transport.brief(agreement.briefing, offers)
        rounds = Rounds(driver(run, context), agreement, self._observers, started)
        rounds.begin(checkpoint)
        run.folder.event("resumed" if checkpoint else "started", None, f"at round {rounds.round}")
        for observer in self._observers:
            observer.began(context, describe_run(rounds))
        return rounds


def _with_remedy(error: RobfedError, round_number: int) -> str:
    if isinstance(error, DivergedError):
        return (
            f"The run diverged in round {round_number}: {error}. The last finite model is kept. "
            "Try smaller step sizes or a robust rule."
        )
    if isinstance(error, QuorumLostError):
        return f"{error} The checkpoint is saved; continue with --resume."
    return str(error)
