"""Drives a trainer: each round, the defence combines the changes that the sites' own loops made."""

from dataclasses import dataclass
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
from robfed_common.trainer.operations import REMAINDERS, STATISTICS, UPDATE, Fit
from robfed_common.trainer.settings import PLACEHOLDERS, TrainerSettings
from robfed_common.trainer.statistics import applied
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
    statistics: Arrays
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
        self.stateful, self.memory = self._defense.stateful, self._defense.memory
        self._test = LocalTrainer.of(Shard(run.kit.test), context) if run.kit.test else None
        self._task = cast(TrainerSettings, run.plan.task)
        self._evaluates = self._task.evaluates

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        """Notes the sites' sizes. Their rows are placeholders, so there is nothing to agree on."""
        profiles = run.collector.profiles()
        for name, profile in profiles.items():
            run.registry.record_profile(name, profile, balance=1.0)
        rows = sum(profile.rows for profile in profiles.values())
        return Agreement(Briefing(run.folder.run, PLACEHOLDERS.model_dump_json(), rows, ()), ())

    def start(self) -> TrainerState:
        layout, plan = self.context.layout, self.run.plan
        if plan.start:
            first = unnest(WEIGHTS, starting_model(plan.start, self.context))
        else:
            _, first = self._task.first(plan.seed)
        learned = layout.learned.flat(first, layout.learned.dtype)
        statistics = _numbered(layout.statistics.typed(first))
        return TrainerState(learned=learned, statistics=statistics, optimiser={})

    def prepare_clients(self) -> None:
        run = self.run
        if run.plan.clients.sample and self.context.layout.kept:
            # Otherwise a client that no sample has drawn would seem to have lost its state.
            run.collector.collect(Restart(), self.context.dimensions)
            run.transport.flush_client_state(run.collector.exchanges.count)

    def step(self, state: TrainerState) -> TrainerState:
        update, statistics = self._fit(state)
        step, optimiser = self._optimiser.step(update, state.optimiser)
        learned = np.subtract(state.learned, step, dtype=state.learned.dtype)
        self.context.layout.restore_constants(self.context.layout.learned.views(learned))
        return TrainerState(
            learned=learned, statistics=statistics, optimiser=optimiser, rounds=state.rounds + 1
        )

    def _fit(self, state: TrainerState) -> tuple[Vector, Arrays]:
        """Returns the aggregate update and the next statistics. The replies end with this call."""
        aggregates = self._defense.federation.ask(Fit(pack(self.model(state)), state.rounds + 1))
        update, layout = aggregates.of(UPDATE), self.context.layout
        if not layout.statistics.size:
            return update, state.statistics
        in_float64 = dict.fromkeys((STATISTICS, REMAINDERS), np.float64(1))
        aggregate = aggregates.summed(STATISTICS, in_float64).of()
        statistics = applied(layout.statistics, self._statistics(state), aggregate)
        layout.restore_constants(statistics)
        return update, _numbered(statistics)

    def model(self, state: TrainerState) -> Arrays:
        learned = self.context.layout.learned
        return nest(WEIGHTS, learned.typed(learned.views(state.learned)) | self._statistics(state))

    def _statistics(self, state: TrainerState) -> Arrays:
        blanks = enumerate(self.context.layout.statistics.blanks.items())
        return {
            name: state.statistics[str(at)].reshape(blank.shape) for at, (name, blank) in blanks
        }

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


def _numbered(tensors: Arrays) -> Arrays:
    """Returns flat copies by number, since a checkpoint would split their names at slashes."""
    return {str(at): array.flatten() for at, array in enumerate(tensors.values())}
