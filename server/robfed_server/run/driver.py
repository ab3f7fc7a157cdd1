"""What the coordinator drives for a task: a state, a step, and the model that comes of them."""

from abc import ABC, abstractmethod
from typing import Generic, Self, TypeVar

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.data.outcomes.base import Metrics
from robfed_common.errors import DivergedError
from robfed_common.tasks.context import RunContext
from robfed_server.federation.latecomers import Latecomers
from robfed_server.run.measuring import Measurer
from robfed_server.run.resources import Resources
from robfed_server.run.scoring import Pending, Scorer
from robfed_server.run.summary import Summary
from robfed_server.setup.negotiation import Agreement, negotiate
from robfed_server.stateful import Progress, Stateful

ProgressT = TypeVar("ProgressT", bound=Progress)


class Driver(ABC, Generic[ProgressT]):
    """The coordinator's part in one task. `robfed_server.drivers` says which task has which."""

    method: str
    """The method's name, as `summary.json` gives it under `algorithm`."""

    defense = "none"
    """How it withstands liars, in a few words."""

    def __init__(self, run: Resources, context: RunContext) -> None:
        self.run, self.context = run, context
        self._scorer, self._measurer = Scorer(run, context), Measurer(run, context)
        if not (run.plan.task.pools_sums or run.registry.groups):  # masks let nobody in late
            run.collector.latecomers = Latecomers(
                run.transport, run.registry, context.schema.outcome
            )
        # What checkpoints hold beside the state, by key. `memory` may hold single sites' replies,
        # so the checkpoint of a finished run has it as it was at the start.
        self.stateful: dict[str, Stateful] = {}
        self.memory: dict[str, Stateful] = {}

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        """Agrees on a briefing with the clients, before there is a context."""
        return negotiate(run, run.collector.profiles(), run.plan.data)

    @abstractmethod
    def start(self) -> ProgressT:
        """Returns the state before the first round. A resumed run restores its own onto it."""

    def prepare_clients(self) -> None:
        """Sends what a new run needs before its first round."""

    @abstractmethod
    def step(self, state: ProgressT) -> ProgressT:
        """Plays one round."""

    @abstractmethod
    def model(self, state: ProgressT) -> Arrays:
        """Returns what is saved, and what the task's `Predictor` predicts with."""

    def score(self, model: Arrays) -> Pending | None:
        """Starts to score a round's model, and returns the job that finishes that."""
        return self._scorer(model)

    def measure(self, model: Arrays) -> Metrics:
        """Returns what the sites report of a round's model, if the plan has them report."""
        return self._measurer(model) if self.run.plan.measures_at_sites else {}

    def losses(self, model: Arrays) -> Metrics:
        """Returns the losses that the sites met in the round that has led to this model."""
        return self._measurer.losses(model) if self.run.plan.logs_losses else {}

    def without(self, others: Resources, site: str) -> Self:
        """Returns a driver that trains again with the `others`, or raises `RunError`."""
        return type(self)(others, self.context)

    def influence(self) -> dict[str, float]:
        """Returns each client's share in the round that has just been played."""
        return {}

    def fault(self, state: ProgressT) -> str | None:
        """Says why a state that met the stopping rule is no optimum, if it is not."""
        return None

    def closing_warnings(self, state: ProgressT) -> list[str]:
        """Checks the final model, with more exchanges if need be."""
        return []

    def report(self, state: ProgressT, summary: Summary) -> None:
        """Adds the task's own entries to the summary, and writes its own files."""

    def advance(self, state: ProgressT) -> ProgressT:
        """Plays one round, and raises `DivergedError` unless the model is still finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            state = self.step(state)
        if not self.context.predictor.is_finite(self.model(state)):
            raise DivergedError("the model is no longer finite")
        return state
