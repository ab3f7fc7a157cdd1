"""The rounds of a run, and when to checkpoint them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from robfed_common.arrays import is_usable
from robfed_common.config.run import Plan
from robfed_common.errors import DivergedError
from robfed_common.operations.lifecycle import Finish
from robfed_server.algorithms.base import State
from robfed_server.federation.collector import Collector
from robfed_server.run.assembly import Assembly
from robfed_server.run.checkpoint import Checkpoint
from robfed_server.run.folder import RunFolder
from robfed_server.run.observer import Observer
from robfed_server.run.recorder import Recorder
from robfed_server.run.scoring import Scorer
from robfed_server.transport.base import Transport


@dataclass(kw_only=True)
class Training:
    """`constants` go into every checkpoint. `started` is on the monotonic clock."""

    plan: Plan
    folder: RunFolder
    transport: Transport
    collector: Collector
    assembly: Assembly
    scorer: Scorer
    recorder: Recorder
    observers: Sequence[Observer]
    started: float
    constants: dict[str, Any]

    # One assignment replaces both, so that an interrupt cannot part them.
    _latest: tuple[State, Checkpoint] = field(init=False)
    _saved_at: float = field(default_factory=time.monotonic)

    @property
    def state(self) -> State:
        return self._latest[0]

    @property
    def round(self) -> int:
        return int(self._latest[1]["round"])

    @property
    def is_done(self) -> bool:
        return self.round >= self.plan.rounds or self.state.converged

    def begin(self, checkpoint: Checkpoint) -> None:
        """From the checkpoint, which is empty in a new run."""
        algorithm, context = self.assembly.algorithm, self.assembly.algorithm.context
        state = algorithm.start(context.initial_model(), context.initial_outer())
        for key, stage in self.assembly.stateful.items():
            if key in checkpoint:
                stage.restore(checkpoint[key])
        self.recorder.restore(checkpoint)
        self._advance(state.restored(checkpoint.get("state", {})), checkpoint.get("round", 0))
        self.folder.rewind(self.round)
        self.recorder.save(self._latest[1])

    def play_round(self) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            state = self.assembly.algorithm.step(self.state)
        if not (is_usable(state.model) and is_usable(state.outer)):
            raise DivergedError("the model is no longer finite")
        number, output = self.round + 1, self.plan.output
        is_scored = not number % output.evaluate_every or number == self.plan.rounds
        pending = [self.scorer(state.model) if is_scored or state.converged else None]
        pending += [observer.measure(number, state) for observer in self.observers]
        exchanges = self.collector.exchanges.count
        line = {"round": number, "exchanges": exchanges, "seconds": self._seconds()}
        self.recorder.record_round(line, pending, self.assembly.combination.close_round())
        self._advance(state, number)
        if time.monotonic() - self._saved_at >= output.checkpoint_seconds:
            self.transport.flush_client_state(exchanges)
            self.recorder.writer.submit(partial(self.recorder.save, self._latest[1]))
            self._saved_at = time.monotonic()

    def finish(self) -> None:
        """Hands the final model to the clients."""
        self.recorder.writer.drain()
        final = Finish(self.state.model, self.state.outer)
        self.collector.collect(final, self.assembly.algorithm.context.dimensions)

    def close(self) -> float:
        """Checkpoints the last whole round. Returns how long the run has taken."""
        seconds, checkpoint = self._seconds(), self._latest[1]
        self.recorder.writer.close()
        if not self.recorder.writer.has_failed:
            self.transport.flush_client_state(checkpoint["exchanges"])
            self.recorder.save(checkpoint)
        return seconds

    def _advance(self, state: State, number: int) -> None:
        progress = {"run": self.folder.run, "round": number, "seconds": self._seconds()}
        stages = {key: stage.save() for key, stage in self.assembly.stateful.items()}
        self._latest = state, self.constants | progress | stages | {"state": state.save()}

    def _seconds(self) -> float:
        return round(time.monotonic() - self.started, 4)
