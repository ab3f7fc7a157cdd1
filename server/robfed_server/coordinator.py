"""The run loop: agree on terms, step the algorithm, record each round, and close the folder."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from robfed_common.arrays import is_usable
from robfed_common.data.records import Records
from robfed_common.errors import DivergedError, RobfedError
from robfed_common.messages import Briefing, Finish, Slot
from robfed_common.metrics import Metrics
from robfed_common.model import Recipe, write_model
from robfed_common.storage import nest, unnest
from robfed_common.terms import Terms
from robfed_server.algorithms import ALGORITHMS, choose
from robfed_server.algorithms.base import Algorithm, State
from robfed_server.cohort import Cohort, QuorumLostError, Transport
from robfed_server.defense.aggregator import Aggregator
from robfed_server.defense.audit import Audit
from robfed_server.defense.reference import Reference
from robfed_server.folder import Checkpoint, RunFolder
from robfed_server.kit import CoordinatorKit
from robfed_server.ledger import Ledger
from robfed_server.observer import Observer
from robfed_server.opening import negotiate
from robfed_server.scoring import Pending, poll_clients, score_rows
from robfed_server.scribe import Scribe

ReferenceFactory = Callable[[Records, Terms], Reference]


class Coordinator:
    """One run, new or resumed. `reference_from` answers requests from the reference rows."""

    def __init__(
        self,
        kit: CoordinatorKit,
        transport: Transport,
        folder: RunFolder,
        reference_from: ReferenceFactory,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._kit, self._transport, self._folder = kit, transport, folder
        self._reference_from, self._observers = reference_from, observers
        self.plan = plan = kit.settings.plan
        self._uses_reference = kit.reference is not None and plan.defense.rule is None
        members = sorted(transport.members())
        self.ledger = Ledger(members, plan.budget(len(members)), folder.event)
        self.cohort = Cohort(transport, self.ledger, plan, has_reference=self._uses_reference)
        self.readmissions: deque[str] = deque()
        self.round = 0
        self.metrics: Metrics = {}
        self.is_running = False

    def run(self) -> None:
        """Once terms are agreed, every way out leaves a checkpoint, a model and a summary."""
        checkpoint = self._folder.load()
        if checkpoint is not None:
            self.ledger.restore(checkpoint.facts["ledger"])
        self.cohort.gather()
        self.is_running = True
        state = self._begin(checkpoint)
        self._scribe, self._saved_at = Scribe(), time.monotonic()
        status, failure = "failed", "an unexpected error"
        try:
            while self.round < self.plan.rounds and not state.converged:
                state = self._play_round(state)
            self._scribe.catch_up()
            self.cohort.ask(Finish(state.model, state.outer))
            status, failure = "finished", ""
        except KeyboardInterrupt:
            status, failure = "interrupted", "interrupted by the operator"
            raise
        except RobfedError as error:
            failure = f"{error}{self._remedy(error)}"
            if isinstance(error, DivergedError):
                failure = f"The run diverged in round {self.round + 1}: {failure}"
            raise type(error)(failure) from error
        finally:
            self._close(status, failure)

    def _begin(self, checkpoint: Checkpoint | None) -> State:
        plan, facts = self.plan, {} if checkpoint is None else checkpoint.facts
        self._origin: float = time.monotonic() - facts.get("seconds", 0.0)
        if checkpoint is None:
            briefing, warnings = negotiate(self.cohort, self.ledger, self._kit, self._folder.run)
            for warning in warnings:
                self._folder.event("warning", None, warning)
        else:
            slots = tuple(Slot(**slot) for slot in facts["briefing"]["slots"])
            briefing, warnings = Briefing(**facts["briefing"] | {"slots": slots}), facts["warnings"]
        self._terms = terms = Terms.of(briefing, plan.task, plan.seed)
        self._constants = {
            "run": self._folder.run,
            "briefing": dataclasses.asdict(briefing),
            "warnings": warnings,
        }
        state = self._assemble(terms)
        if checkpoint is not None:
            state = self._restore(state, checkpoint)
        self._folder.rewind(self.round)
        self._latest = state, self._snapshot(state, self.round)
        self._save(self._latest[1])
        self._folder.event("resumed" if checkpoint else "started", None, f"at round {self.round}")
        for observer in self._observers:
            observer.began(terms, self._description())
        return state

    def _assemble(self, terms: Terms) -> State:
        plan, kit = self.plan, self._kit
        self._test = terms.encode(kit.test)
        self._audit = reference = None
        is_exact = not plan.network.bfloat16  # rounded gradients would prove nothing
        if plan.defense.rule is None and terms.problem.convexity is not None and is_exact:
            self._audit = Audit(terms.problem.convexity, self._folder.keep_evidence)
        if self._uses_reference and kit.reference is not None:
            reference = self._reference_from(kit.reference, terms)
        self.cohort.brief(terms, self._audit, reference)
        self._aggregator = Aggregator(plan, self.ledger, reference)
        settings = choose(plan.algorithm, terms, uses_reference=self._uses_reference)
        self._algorithm: Algorithm[Any, State] = ALGORITHMS[type(settings)](
            settings, terms, self.cohort, self._aggregator
        )
        return self._algorithm.start(terms.initial_model(), terms.initial_outer())

    def _play_round(self, state: State) -> State:
        while self.readmissions:
            self.ledger.readmit(self.readmissions.popleft())
        with np.errstate(over="ignore", invalid="ignore"):
            state = self._algorithm.step(state)
        if not (is_usable(state.model) and is_usable(state.outer)):
            raise DivergedError("the model is no longer finite")
        number = self.round + 1
        pending = [self._scoring(number, state)]
        pending += [observer.measure(number, state) for observer in self._observers]
        line = {"round": number, "exchanges": self.cohort.exchanges, "seconds": self._seconds()}
        influence = self._aggregator.close_round()
        snapshot = self._snapshot(state, number)
        self._scribe.later(partial(self._record, line, pending, influence))
        self.round, self._latest = number, (state, snapshot)
        if time.monotonic() - self._saved_at >= self.plan.output.checkpoint_seconds:
            self._transport.secure(self.cohort.exchanges)
            self._scribe.later(partial(self._save, snapshot))
            self._saved_at = time.monotonic()
        return state

    def _scoring(self, number: int, state: State) -> Pending | None:
        is_last = number == self.plan.rounds or state.converged
        if number % self.plan.output.evaluate_every and not is_last:
            return None
        if self._test is not None:
            return partial(score_rows, self._terms.problem, state.model, self._test)
        if self._kit.settings.ask_clients:
            classes = self._terms.dimensions.classes
            return poll_clients(self.cohort, state.model, classes, self.ledger.budget)
        return None

    def _record(
        self, line: dict[str, Any], pending: list[Pending | None], influence: dict[str, float]
    ) -> None:
        metrics = {name: value for job in pending if job for name, value in job().items()}
        self.metrics = self.metrics | metrics
        self._folder.append("metrics.jsonl", line | metrics)
        shares = {name: round(share, 5) for name, share in influence.items()}
        self._folder.append("influence.jsonl", {"round": line["round"], "shares": shares})
        for observer in self._observers:
            observer.recorded(line | metrics)

    def _snapshot(self, state: State, number: int) -> Checkpoint:
        """Cheap: it shares arrays, none of which is ever changed in place."""
        facts = self._constants | {
            "round": number,
            "exchanges": self.cohort.exchanges,
            "short_exchanges": self.cohort.short_exchanges,
            "seconds": self._seconds(),
            "ledger": self.ledger.save(),
        }
        arrays = nest("state", state.save()) | nest("aggregator", self._aggregator.save())
        return Checkpoint(facts, arrays | nest("audit", self._audit.save() if self._audit else {}))

    def _restore(self, state: State, checkpoint: Checkpoint) -> State:
        facts, arrays = checkpoint.facts, checkpoint.arrays
        self.round, self.metrics = facts["round"], facts["metrics"]
        self.cohort.exchanges = facts["exchanges"]
        self.cohort.short_exchanges = facts["short_exchanges"]
        self._aggregator.restore(unnest("aggregator", arrays))
        if self._audit is not None:
            self._audit.restore(unnest("audit", arrays))
        for observer in self._observers:
            observer.restore(unnest("observers", arrays))
        return state.restore(unnest("state", arrays))

    def _save(self, checkpoint: Checkpoint) -> None:
        """Adds what only the scribe knows, since it runs behind the rounds."""
        arrays = dict(checkpoint.arrays)
        for observer in self._observers:
            arrays |= nest("observers", observer.save())
        self._folder.save(Checkpoint(checkpoint.facts | {"metrics": self.metrics}, arrays))
        self.cohort.durable = checkpoint.facts["exchanges"]

    def _close(self, status: str, failure: str) -> None:
        seconds, (state, checkpoint) = self._seconds(), self._latest
        self._scribe.retire()
        if not self._scribe.has_failed:
            self._transport.secure(checkpoint.facts["exchanges"])
            self._save(checkpoint)
        plan = self.plan
        recipe = Recipe(seed=plan.seed, task=plan.task, tables=plan.data, agreed=self._terms.schema)
        write_model(self._folder.path / "model.npz", recipe, state.model, state.outer)
        summary = {
            "status": status,
            "error": failure or None,
            "rounds": checkpoint.facts["round"],
            "converged": state.converged,
            "exchanges": self.cohort.exchanges,
            "short_exchanges": self.cohort.short_exchanges,
            "seconds": seconds,
            "algorithm": self._algorithm.settings.kind,
            "defense": self._defense_name(),
            "budget_left": self.ledger.budget,
            "metrics": dict(self.metrics),
            "test_rows": None if self._test is None else len(self._test),
            "tested_by_clients": self._test is None and self._kit.settings.ask_clients,
            "clients": self.ledger.rows(),
            "warnings": list(self._constants["warnings"]),
        }
        for observer in self._observers:
            observer.conclude(summary, state)
        self._folder.write_summary(summary)
        self._folder.event(status, None, failure or f"after {self.round} rounds")

    def _seconds(self) -> float:
        return round(time.monotonic() - self._origin, 4)

    def _defense_name(self) -> str:
        rule = self.plan.defense.pipeline(self.plan.budget(len(self.ledger.standings)))
        name = "reference rows" if self._uses_reference else str(rule)
        return f"audit + {name}" if self._audit else name

    def _description(self) -> str:
        return (
            f"{self.plan.task.kind} by {self._algorithm.settings.kind}, "
            f"{len(self.ledger.standings)} clients, withstanding {self.ledger.budget} hostile "
            f"({self._defense_name()})"
        )

    def _remedy(self, error: RobfedError) -> str:
        if isinstance(error, DivergedError):
            return ". The last finite model is kept. Try smaller step sizes or a robust rule."
        if isinstance(error, QuorumLostError):
            return " The checkpoint is saved; continue with --resume."
        return ""
