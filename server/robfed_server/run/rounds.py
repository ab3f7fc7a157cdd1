"""The rounds of a run, and when to checkpoint them."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from robfed_common.tasks.context import RunContext
from robfed_common.site_scores.operations import Restart
from robfed_common.tasks.operations import Finish
from robfed_server.training.algorithms.base import State
from robfed_server.training.assembly import assemble
from robfed_server.run.checkpoint import Checkpoint
from robfed_server.training.defense_report import defense_warnings
from robfed_server.run.observer import Observer
from robfed_server.run.recorder import Recorder
from robfed_server.run.resources import Resources
from robfed_server.site_scores.retraining import next_state
from robfed_server.site_scores.tables import ScoreTables
from robfed_server.run.scoring import Scorer
from robfed_server.site_scores.scorer import SiteScorer

_DEFENSE_KEYS = ("audit", "aggregator", "feature_peaks")


class Training:
    """`constants` go into every checkpoint. `started` is on the monotonic clock."""

    # Pairs, so that an interrupt cannot part a state from its checkpoint.
    _latest: tuple[State, Checkpoint]
    _next: tuple[State, Checkpoint]

    def __init__(
        self,
        run: Resources,
        context: RunContext,
        observers: Sequence[Observer],
        constants: dict[str, Any],
        started: float,
    ) -> None:
        self.run, self.plan, self.context, self.observers = run, run.plan, context, observers
        self.assembly, self.recorder = assemble(run, context), Recorder(run, observers)
        self.constants, self._started, self._saved_at = constants, started, time.monotonic()
        self._scorer = Scorer(run, context)
        self._site_scorer = SiteScorer(run, context) if self.plan.output.validation else None
        self.site_scores: ScoreTables | None = None
        self._warnings: list[str] = []

    @property
    def state(self) -> State:
        return self._latest[0]

    @property
    def round(self) -> int:
        return int(self._latest[1]["round"])

    @property
    def is_done(self) -> bool:
        return self.round >= self.plan.rounds or self.state.converged

    @property
    def warnings(self) -> list[str]:
        unequal = self.assembly.combination.heterogeneity.warning
        return [*self.constants["warnings"], *([unequal] if unequal else []), *self._warnings]

    def begin(self, checkpoint: Checkpoint) -> None:
        """From the checkpoint, which is empty in a new run."""
        algorithm, context = self.assembly.algorithm, self.context
        state = algorithm.start(context.initial_model(), context.initial_outer())
        for key, stage in self.assembly.stateful.items():
            if key in checkpoint:
                stage.restore(checkpoint[key])
        self.recorder.restore(checkpoint)
        if not checkpoint and self.plan.clients.sample and context.problem.private_outer:
            # Each client then has a state, and one that no sample draws does not seem to lose it.
            self.run.collector.collect(Restart(), context.dimensions)
            self.run.transport.flush_client_state(self.run.collector.exchanges.count)
        state = state.restored(checkpoint.get("state", {}))
        self._latest = self._snapshot(state, checkpoint.get("round", 0))
        self.run.folder.rewind(self.round)
        self.recorder.save(self._latest[1])

    def play_round(self) -> None:
        self.run.collector.exchanges.round = number = self.round + 1
        state = next_state(self.assembly.algorithm, self.state)
        output = self.plan.output
        is_scored = not number % output.evaluate_every or number == self.plan.rounds
        pending = [self._scorer(state.model) if is_scored or state.converged else None]
        pending += [observer.measure(number, state) for observer in self.observers]
        exchanges = self.run.collector.exchanges.count
        line = {"round": number, "exchanges": exchanges, "seconds": self._seconds()}
        influence = self.assembly.combination.close_round()
        self._next = self._snapshot(state, number)
        self.recorder.writer.submit(partial(self.recorder.record_round, line, pending, influence))
        self._latest = self._next
        if time.monotonic() - self._saved_at >= output.checkpoint_seconds:
            self._save()

    def finish(self) -> None:
        """Validates the final model, and hands it to the clients."""
        model = self.state.model
        if self.plan.output.leaves_sites_out:
            self._save()  # that takes long, and a crash in it should cost no rounds
        self.recorder.writer.drain()
        self._warnings = list(defense_warnings(self.run, self.context, self.assembly, model))
        self._warnings += self.assembly.algorithm.results(self.state).get("warnings", ())
        for warning in self._warnings:
            self.run.folder.event("warning", None, warning)
        if self._site_scorer:
            self.site_scores = self._site_scorer(model)
        self.run.collector.collect(Finish(model, self.state.outer), self.context.dimensions)

    def close(self, *, is_finished: bool) -> float:
        """Checkpoints the last whole round. Returns how long the run has taken."""
        seconds = self._seconds()
        self.recorder.writer.close()
        if self.recorder.round > self.round:  # interrupted just after its lines were queued
            self._latest = self._next
        checkpoint = self._latest[1]
        if is_finished:  # the defence's memory holds single sites' replies, and is of no more use
            checkpoint = {key: each for key, each in checkpoint.items() if key not in _DEFENSE_KEYS}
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

    def _snapshot(self, state: State, number: int) -> tuple[State, Checkpoint]:
        progress = {"run": self.run.folder.run, "round": number, "seconds": self._seconds()}
        stages = {key: stage.save() for key, stage in self.assembly.stateful.items()}
        return state, self.constants | progress | stages | {"state": state.save()}

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 4)
