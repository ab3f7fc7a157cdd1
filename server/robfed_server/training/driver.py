"""Drives a task that trains: an algorithm, which sees the clients through the defence."""

from typing import Any, cast

from robfed_common.arrays import Arrays
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.settings.features import first_conflict
from robfed_common.tasks.operations import Restart
from robfed_common.training.context import TrainingContext, flat_model
from robfed_common.training.settings import TrainingTask
from robfed_server.run.driver import Driver
from robfed_server.run.resources import Resources
from robfed_server.run.summary import Summary
from robfed_server.run.warm_start import starting_model
from robfed_server.setup.negotiation import Agreement, negotiate
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.catalogue import ALGORITHMS, choose
from robfed_server.training.assembly import assemble
from robfed_server.training.defense_report import defense_warnings
from robfed_server.training.label_checks import label_warnings


class TrainingDriver(Driver[State]):
    context: TrainingContext

    def __init__(self, run: Resources, context: TrainingContext) -> None:
        super().__init__(run, context)
        plan = run.plan
        if conflict := first_conflict([*plan.features(), *context.features()]):
            raise InputError(f"{conflict}.")
        if plan.stopping and not plan.stopping.metric.startswith("validation_"):
            raise InputError(
                "[stopping] must name validation_loss, or validation_ and a metric of your own. "
                "Choosing a model by its training or test rows would flatter it."
            )
        self._defense = defense = assemble(run, context)
        suits_newton = not (defense.has_reference or plan.clients.sample)
        task = cast(TrainingTask, plan.task)
        settings = choose(plan.algorithm, task, context, suits_newton=suits_newton)
        kind = ALGORITHMS[type(settings)]
        self._algorithm: Algorithm[Any, State] = kind(
            settings, context, defense.federation, plan.rounds
        )
        self.method, self.defense = settings.kind, defense.description
        self.stateful = defense.stateful | {"heterogeneity": defense.combination.heterogeneity}
        self.memory = defense.memory

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        plan, profiles = run.plan, run.collector.profiles()
        briefing, warnings = negotiate(run, profiles, plan.data)
        fitting = list(profiles.values())  # `negotiate` has removed the others
        schema, liars = Schema.model_validate_json(briefing.schema), run.registry.max_byzantine
        more = label_warnings(cast(TrainingTask, plan.task), schema, plan.seed, fitting, liars)
        return Agreement(briefing, (*warnings, *more))

    def start(self) -> State:
        model, outer = self.context.initial_model(), self.context.initial_outer()
        if path := self.run.plan.start:
            given = starting_model(path, self.context)
            model = given["parameters"].astype(model.dtype)
            if len(given["outer"]) == len(outer) and not self.context.briefing.slots:
                outer = given["outer"].astype(outer.dtype)
            elif len(given["outer"]):
                raise InputError(f"The model in {path} has an x that this run cannot take over.")
        return self._algorithm.start(model, outer)

    def prepare_clients(self) -> None:
        run = self.run
        if run.plan.clients.sample and self.context.problem.private_outer:
            # This gives each client a stored state, so that one which no sample draws does not seem
            # to have lost its state.
            run.collector.collect(Restart(), self.context.dimensions)
            run.transport.flush_client_state(run.collector.exchanges.count)

    def step(self, state: State) -> State:
        return self._algorithm.step(state)

    def model(self, state: State) -> Arrays:
        return flat_model(state.model, state.outer)

    def influence(self) -> dict[str, float]:
        return self._defense.combination.close_round()

    def fault(self, state: State) -> str | None:
        return self._algorithm.fault(state)

    def closing_warnings(self, state: State) -> list[str]:
        combiner = self._defense.combination.combiner
        return list(defense_warnings(self.run, self.context, combiner, self.method, state.model))

    def report(self, state: State, summary: Summary) -> None:
        heterogeneity = self._defense.combination.heterogeneity
        summary.heterogeneity = heterogeneity.estimate
        if heterogeneity.warning:
            summary.warnings.append(heterogeneity.warning)
