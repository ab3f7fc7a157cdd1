"""The rounds of a run, and when to checkpoint them."""

import dataclasses
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from robfed_common.arrays import Arrays
from robfed_common.protocol.named_arrays import pack
from robfed_common.tasks.operations import Finish
from robfed_server.run.checkpoint import Checkpoint
from robfed_server.run.driver import Driver
from robfed_server.run.observer import Observer
from robfed_server.run.recorder import Recorder
from robfed_server.run.stopping import BestRound
from robfed_server.setup.negotiation import Agreement
from robfed_server.site_scores.scorer import SiteScorer
from robfed_server.site_scores.tables import ScoreTables
from robfed_server.stateful import Progress, Stateful


class Rounds:
    """Plays, scores and checkpoints a driver's rounds. `started` is on the monotonic clock."""

    # Each state is paired with its checkpoint, so that an interrupt cannot separate the two.
    _latest: tuple[Progress, Checkpoint]
    _next: tuple[Progress, Checkpoint]

    def __init__(
        self,
        driver: Driver[Any],
        agreement: Agreement,
        observers: Sequence[Observer],
        started: float,
    ) -> None:
        run, context = driver.run, driver.context
        self.driver, self.run, self.plan, self.context = driver, run, run.plan, context
        self.observers, self.recorder = observers, Recorder(run, observers)
        self.warnings = list(agreement.warnings)
        self.site_scores: ScoreTables | None = None
        self._constants = {
            "run": run.folder.run,
            "briefing": dataclasses.asdict(agreement.briefing),
            "warnings": agreement.warnings,
        }
        self._stateful: dict[str, Stateful] = {
            "registry": run.registry,
            "tallies": run.tallies,
            "exchanges": run.collector.exchanges,
            "short_exchanges": run.collector.screening,
            **driver.stateful,
            **driver.memory,
        }
        self.best = BestRound(self.plan.stopping) if self.plan.stopping else None
        if self.best:
            self._stateful["best_round"] = self.best
        self._blank_memory = {key: each.save() for key, each in driver.memory.items()}
        self._started, self._saved_at = started, time.monotonic()
        is_validated = self.plan.output.validation or self.plan.task.external_sites
        self._site_scorer = SiteScorer(driver) if is_validated else None

    @property
    def state(self) -> Progress:
        return self._latest[0]

    @property
    def model(self) -> Arrays:
        """The model that the run hands over: the best round's, or else the latest."""
        return self.best.model if self.best and self.best.model else self.driver.model(self.state)

    @property
    def round(self) -> int:
        return int(self._latest[1]["round"])

    @property
    def is_done(self) -> bool:
        has_stopped = bool(self.best and self.best.is_out_of_patience)
        return self.round >= self.plan.rounds or self.state.converged or has_stopped

    def begin(self, checkpoint: Checkpoint | None) -> None:
        """Starts afresh or, with a checkpoint, from there."""
        state, number = self.driver.start(), 0
        if checkpoint is None:
            self.driver.prepare_clients()
        else:
            for key, each in self._stateful.items():
                each.restore(checkpoint[key])
            self.recorder.restore(checkpoint)
            state, number = state.restored(checkpoint["state"]), checkpoint["round"]
        self._latest = self._snapshot(state, number)
        self.run.folder.rewind(number)
        self.recorder.save(self._latest[1])

    def play_round(self) -> None:
        """Runs one round, queues its records, and saves a checkpoint if one is due."""
        self.run.collector.exchanges.round = number = self.round + 1
        state = self.driver.advance(self.state)
        model, output = self.driver.model(state), self.plan.output
        is_last = number == self.plan.rounds or state.converged
        is_scored = is_last or not number % output.evaluate_every
        pending = [self.driver.score(model) if is_scored else None]
        losses = self.driver.losses(model) if is_scored else {}
        if is_scored:
            pending.append((measured := self.driver.measure(model)).copy)
            if self.best:
                self.best.observe(number, model, measured)
        pending += [each.measure(number, model, is_last=is_last) for each in self.observers]
        exchanges = self.run.collector.exchanges.count
        line = {"round": number, "exchanges": exchanges, "seconds": self._seconds(), **losses}
        influence = self.driver.influence()
        self._next = self._snapshot(state, number)
        self.recorder.writer.submit(partial(self.recorder.record_round, line, pending, influence))
        self._latest = self._next
        if time.monotonic() - self._saved_at >= output.checkpoint_seconds:
            self._save()

    def finish(self) -> None:
        """Checks and validates the final model, and hands it to the clients."""
        run, retrains = self.run, self.plan.output.leaves_sites_out
        if retrains:
            self._save()  # retraining takes long, and a crash in it should cost no rounds
        self.recorder.writer.drain()
        if self.best and 0 < self.best.round < self.round:  # the summary describes the saved model
            scores = self.driver.score(self.model)
            self.recorder.metrics |= (scores() if scores else {}) | self.best.metrics
        for warning in self.driver.closing_warnings(self.state):
            self.warnings.append(warning)
            run.folder.event("warning", None, warning)
        if self._site_scorer:
            self.site_scores = self._site_scorer(self.model)
        # Training again has replaced the sites' private state, so they are wound back.
        with run.collector.exchanges.wound_back() if retrains else nullcontext():
            run.collector.collect(Finish(pack(self.model)), self.context.dimensions)

    def close(self, *, is_finished: bool) -> float:
        """Checkpoints the last whole round. Returns how long the run has taken."""
        seconds = self._seconds()
        self.recorder.writer.close()
        if self.recorder.round > self.round:  # interrupted just after its lines were queued
            self._latest = self._next
        checkpoint = self._latest[1] | (self._blank_memory if is_finished else {})
        if not self.recorder.writer.has_failed:
            self.run.transport.flush_client_state(checkpoint["exchanges"])
            self.recorder.save(checkpoint)
        return seconds

    def _save(self) -> None:
        checkpoint = self._latest[1]
        self.run.collector.exchanges.checkpoint = checkpoint["exchanges"]
        self.run.transport.flush_client_state(checkpoint["exchanges"])
        self.recorder.writer.submit(partial(self.recorder.save, checkpoint))
        self._saved_at = time.monotonic()

    def _snapshot(self, state: Progress, number: int) -> tuple[Progress, Checkpoint]:
        progress = {"round": number, "seconds": self._seconds(), "state": state.save()}
        stages = {key: each.save() for key, each in self._stateful.items()}
        return state, self._constants | progress | stages

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 4)
