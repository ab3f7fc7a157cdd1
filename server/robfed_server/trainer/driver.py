"""Drives a trainer: each round, the defence combines the changes that the sites' own loops made."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.data.shard import Shard
from robfed_common.files.storage import nest
from robfed_common.protocol.named_arrays import pack
from robfed_common.tasks.operations import Restart
from robfed_common.trainer.context import WEIGHTS, TrainerContext
from robfed_common.trainer.local import LocalTrainer
from robfed_common.trainer.operations import STATISTICS_UPDATE, UPDATE, Fit
from robfed_common.trainer.settings import TrainerSettings
from robfed_server.run.driver import Driver
from robfed_server.run.measuring import is_outvoted, measure_at_sites, measure_here
from robfed_server.run.resources import Resources
from robfed_server.run.scoring import Pending
from robfed_server.run.summary import Summary
from robfed_server.setup.negotiation import Agreement
from robfed_server.stateful import Progress
from robfed_server.trainer.optimisers import FedAvg, ServerOptimiser
from robfed_server.training.assembly import assemble


@dataclass(frozen=True, kw_only=True)
class TrainerState(Progress):
    learned: Vector
    statistics: Vector
    optimiser: Arrays
    rounds: int = 0


class TrainerDriver(Driver[TrainerState]):
    context: TrainerContext

    def __init__(self, run: Resources, context: TrainerContext) -> None:
        super().__init__(run, context)
        given = run.plan.algorithm
        self._optimiser = given if isinstance(given, ServerOptimiser) else FedAvg()
        self._defense = assemble(run, context)
        self.method, self.defense = self._optimiser.kind, self._defense.description
        self.memory = self._defense.memory
        self._test, self._reference = (
            records and LocalTrainer.of(Shard(records), context)
            for records in (run.kit.test, run.kit.reference)
        )
        self._evaluates = cast(TrainerSettings, run.plan.task).evaluates

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        """Agrees on the sites' sizes. Their rows are placeholders, so no finding concerns them."""
        return super().negotiate(run)._replace(warnings=())

    def start(self) -> TrainerState:
        learned, statistics = self.context.layout.learned, self.context.layout.statistics
        dtype = np.result_type(*{array.dtype for array in learned.initial.values()})
        return TrainerState(
            learned=learned.flat(learned.initial, dtype),
            statistics=statistics.flat(statistics.initial),
            optimiser={},
        )

    def prepare_clients(self) -> None:
        run = self.run
        if run.plan.clients.sample and self.context.layout.kept.initial:
            # Otherwise a client that no sample has drawn would seem to have lost its state.
            run.collector.collect(Restart(), self.context.dimensions)
            run.transport.flush_client_state(run.collector.exchanges.count)

    def step(self, state: TrainerState) -> TrainerState:
        aggregates = self._defense.federation.ask(Fit(pack(self.model(state)), state.rounds + 1))
        step, optimiser = self._optimiser.step(aggregates.of(UPDATE), state.optimiser)
        learned = np.subtract(state.learned, step, dtype=state.learned.dtype)
        if len(state.statistics):
            layout = self.context.layout.statistics
            statistics = layout.named(state.statistics - aggregates.of(STATISTICS_UPDATE))
            state = replace(state, statistics=layout.flat(statistics))
        return replace(state, learned=learned, optimiser=optimiser, rounds=state.rounds + 1)

    def model(self, state: TrainerState) -> Arrays:
        layout = self.context.layout
        tensors = layout.learned.named(state.learned) | layout.statistics.named(state.statistics)
        return nest(WEIGHTS, tensors)

    def score(self, model: Arrays) -> Pending | None:
        """Evaluates on data.test, or else at the sites, or else on the reference data.

        It leaves nothing to the background, since the user's code need not be safe for threads.
        """
        if not self._evaluates:
            return None
        if self._test:
            return measure_here(self._test, model).copy
        if (metrics := measure_at_sites(self.run, self.context.dimensions, model)) is not None:
            return metrics.copy
        return measure_here(self._reference, model).copy if self._reference else None

    def influence(self) -> dict[str, float]:
        return self._defense.combination.close_round()

    def report(self, state: TrainerState, summary: Summary) -> None:
        summary.tested_by_clients = self._evaluates and not (self._test or is_outvoted(self.run))
