"""Adds to a run what only the experiment knows: who is hostile, and which labels are wrong."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from robfed.simulation.baselines import baselines
from robfed.simulation.cast import Cast
from robfed.simulation.exact import Measures
from robfed.simulation.world import World
from robfed_client.site import Site
from robfed_common.arrays import Arrays, Indices, Vector, sigmoid
from robfed_common.config.run import Config
from robfed_common.data.rows import Rows
from robfed_common.metrics import Metrics, auc
from robfed_common.problems.tasks import CleanLabels
from robfed_common.randomness import generator
from robfed_common.terms import Terms
from robfed_server.algorithms.base import State
from robfed_server.observer import Observer
from robfed_server.scoring import Pending, score_rows


class Examiner(Observer):
    """`peek` gives an honest client's private state, or None while that is the initial one."""

    def __init__(
        self, config: Config, cast: Cast, world: World, peek: Callable[[str], Arrays | None]
    ) -> None:
        self._config, self._cast, self._world, self._peek = config, cast, world, peek
        self._kept: Arrays = {}

    def began(self, terms: Terms, description: str) -> None:
        self._terms = terms

    def measure(self, round_number: int, state: State) -> Pending | None:
        every = self._config.output.measure_every
        is_last = round_number == self._config.rounds or state.converged
        if not every or (round_number % every and round_number > 1 and not is_last):
            return None
        return partial(self._measures, state.model, list(self._outers(state).values()))

    def save(self) -> Arrays:
        return self._kept

    def restore(self, arrays: Arrays) -> None:
        self._kept |= arrays

    def conclude(self, summary: dict[str, Any], state: State) -> None:
        attacks = self._cast.attacks
        for client in summary["clients"]:
            gang = attacks.get(client["name"])
            client["attack"] = gang and gang.attack
        # The model may be unable to read the rows of a site that did not fit the schema.
        self._world = self._world.without([c["name"] for c in summary["clients"] if not c["rows"]])
        summary["label_column"] = self._world.label_column()
        summary["test_rows"] = len(self._world.test_rows() or ())
        if summary["status"] != "finished":
            return
        if self._world.planted and isinstance(self._terms.problem, CleanLabels):
            summary["metrics"] |= self._noise_metrics(state)
        scores = self._client_scores(state.model)
        for client in summary["clients"]:
            client["metrics"] = scores.get(client["name"])
        if summary["tested_by_clients"] and (test := self._terms.encode(self._world.test_rows())):
            summary["untrimmed_metrics"] = score_rows(self._terms.problem, state.model, test)
        if self._config.output.baselines:
            summary["baselines"] = baselines(self._world, self._terms)

    @cached_property
    def _measures(self) -> Measures:
        config, shards = self._config, self._world.shards
        exact = config.task.model_copy(update={"dtype": "float64"})
        terms = Terms.of(self._terms.briefing, exact, config.seed)
        sites = [Site.of(s, terms, terms.slots(name, len(s.train))) for name, s in shards.items()]
        uniform = config.defense.weighting == "uniform"
        weights = np.array([1.0 if uniform else len(site.train) for site in sites], float)
        train = sum(len(site.train) for site in sites)
        validation = sum(len(site.validation or site.train) for site in sites)
        penalty = getattr(config.algorithm, "penalty", None) or train / validation
        return Measures(sites, weights, penalty, config.output.measure_tolerance, self._kept)

    def _outers(self, state: State) -> dict[str, Vector]:
        problem = self._terms.problem
        if not problem.private_outer:
            return dict.fromkeys(self._world.shards, state.outer)
        return {
            name: (self._peek(name) or {"outer": problem.initial_outer(len(shard.train))})["outer"]
            for name, shard in self._world.shards.items()
        }

    def _noise_metrics(self, state: State) -> Metrics:
        own = []
        for name, outer in self._outers(state).items():
            slots = self._terms.slots(name, len(self._world.planted[name]))
            own.append(outer if slots is None else outer[slots])
        logits, wrong = np.concatenate(own), np.concatenate(list(self._world.planted.values()))
        flagged = sigmoid(logits) < 0.5
        either = flagged.sum() + wrong.sum()
        f1 = float(2 * (flagged & wrong).sum() / either) if either else None
        return {"noise_auc": auc(wrong, -logits), "noise_f1": f1}

    def _client_scores(self, model: Vector) -> dict[str, Metrics]:
        """On each site's held-out rows, or on as many test rows as can match its class mix."""
        schema, test = self._terms.schema, self._terms.encode(self._world.test)
        scores = {}
        for name, shard in self._world.shards.items():
            rows = self._terms.encode(shard.held_out)
            if rows is None and test is not None:
                correct = ~self._world.planted.get(name, np.zeros(len(shard.train), bool))
                own = schema.encode_labels(shard.train)[correct]
                chosen = matching_rows(test.labels, own, self._config.seed)
                rows = Rows(test.features[chosen], test.labels[chosen])
            if rows:
                scores[name] = score_rows(self._terms.problem, model, rows)
        return scores


def matching_rows(test_labels: Indices, own_labels: Indices, seed: int) -> Indices:
    """As many test rows as can have the class mix of `own_labels`."""
    classes = int(test_labels.max(initial=0)) + 1
    present = np.bincount(test_labels, minlength=classes)
    wanted = np.bincount(own_labels, minlength=classes)[:classes]
    both = np.flatnonzero(wanted * present)
    scale = (present[both] / wanted[both]).min(initial=len(test_labels))
    order = generator(seed, "client scores").permutation(len(test_labels))
    picks = [order[test_labels[order] == c][: round(scale * wanted[c])] for c in range(classes)]
    return np.concatenate(picks)
