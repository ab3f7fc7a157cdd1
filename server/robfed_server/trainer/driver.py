"""Drives a trainer: each round, the defence combines the changes that the sites' own loops made."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.shard import Shard
from robfed_common.files.storage import nest, unnest
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.named_arrays import pack
from robfed_common.tasks.operations import Restart
from robfed_common.trainer.context import WEIGHTS, TrainerContext
from robfed_common.trainer.local import LocalTrainer
from robfed_common.trainer.operations import STATISTICS_UPDATE, UPDATE, Fit
from robfed_common.trainer.settings import PLACEHOLDERS, TrainerSettings
from robfed_server.run.driver import Driver
from robfed_server.run.measuring import is_outvoted, measure_here
from robfed_server.run.resources import Resources
from robfed_server.run.scoring import Pending
from robfed_server.run.summary import Summary
from robfed_server.run.warm_start import starting_model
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
        self._test = LocalTrainer.of(Shard(run.kit.test), context) if run.kit.test else None
        self._evaluates = cast(TrainerSettings, run.plan.task).evaluates

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        """Notes the sites' sizes. Their rows are placeholders, so there is nothing to agree on."""
        profiles = run.collector.profiles()
        for name, profile in profiles.items():
            run.registry.record_profile(name, profile, balance=1.0)
        rows = sum(profile.rows for profile in profiles.values())
        return Agreement(Briefing(run.folder.run, PLACEHOLDERS.model_dump_json(), rows, ()), ())

    def start(self) -> TrainerState:
        learned, statistics = self.context.layout.learned, self.context.layout.statistics
        dtype = np.result_type(*{array.dtype for array in learned.initial.values()})
        first = self.context.layout.shared
        if path := self.run.plan.start:
            first = unnest(WEIGHTS, starting_model(path, self.context))
        return TrainerState(
            learned=learned.flat(first, dtype), statistics=statistics.flat(first), optimiser={}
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
        """Evaluates on data.test, and at once, since the user's code need not suit threads."""
        return measure_here(self._test, model).copy if self._test else None

    def measure(self, model: Arrays) -> Metrics:
        """Evaluates at the sites. Beside data.test, only early stopping calls for that."""
        if not self._evaluates or (self._test and not self.run.plan.measures_at_sites):
            return {}
        prefix = "validation_" if self._test else ""
        return {prefix + name: value for name, value in self._measurer(model).items()}

    def influence(self) -> dict[str, float]:
        return self._defense.combination.close_round()

    def report(self, state: TrainerState, summary: Summary) -> None:
        summary.tested_by_clients = self._evaluates and not (self._test or is_outvoted(self.run))
