"""Adds to a run what only the experiment knows: who is hostile, and which labels are wrong."""

import logging
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from robfed.config.whole import Config
from robfed.simulation.baselines import baselines
from robfed.simulation.dataset import Dataset
from robfed.simulation.exact import Measures
from robfed.simulation.roles import Roles
from robfed_client.attacks.back_door import Trigger
from robfed_client.attacks.catalogue import checked_options
from robfed_client.attacks.knowledge import Knowledge
from robfed_client.attacks.trees.rows import BinTrigger
from robfed_common.arrays import Arrays, Indices, Vector, sigmoid
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.outcomes.classes import auc
from robfed_common.data.rows import Rows
from robfed_common.randomness import generator
from robfed_common.tasks.context import RunContext
from robfed_common.training.context import TrainingContext
from robfed_common.training.local import LocalProblem
from robfed_server.run.observer import Observer
from robfed_server.run.scoring import Pending, score_predictions, score_rows
from robfed_server.run.summary import Summary

log = logging.getLogger("robfed")


class GroundTruthObserver(Observer):
    """An observer that adds what only the experiment knows to a run's metrics and summary.

    `peek` gives an honest client's private state, or None while that is the initial one.
    """

    def __init__(
        self, config: Config, roles: Roles, dataset: Dataset, peek: Callable[[str], Arrays | None]
    ) -> None:
        self._config, self._roles, self._peek = config, roles, peek
        empty = [name for name, shard in dataset.shards.items() if not len(shard.train)]
        self._all_shards, self._dataset = dataset.shards, dataset.without([*roles.attacks, *empty])
        self._kept: Arrays = {}

    def began(self, context: RunContext, description: str) -> None:
        self._context = context
        for finding in self._dataset.unshared_findings():
            log.warning("%s", finding)
        if self._config.privacy.epsilon and self._config.clients.sites:
            self._dataset = self._dataset.as_agreed(context.schema)

    def measure(self, round_number: int, model: Arrays, *, is_last: bool) -> Pending | None:
        every = self._config.output.measure_every
        if not every or (round_number % every and round_number > 1 and not is_last):
            return None
        return partial(self._measures, model["parameters"], list(self._outers(model).values()))

    def save(self) -> Arrays:
        return self._kept

    def restore(self, arrays: Arrays) -> None:
        self._kept |= arrays

    def conclude(self, summary: Summary, model: Arrays) -> None:
        attacks = self._roles.attacks
        for client in summary.clients:
            group = attacks.get(client.name)
            client.attack = group.attack if group else None
        # The model may be unable to read the rows of a site that did not fit the schema.
        unfit = {c.name for c in summary.clients if not c.rows and c.status != "ok"}
        self._dataset = self._dataset.without(unfit)
        summary.warnings += self._dataset.unshared_findings()
        summary.label_column = self._dataset.label_column()
        summary.test_rows = len(self._dataset.test_rows() or ())
        if summary.status != "finished":
            return
        # If a finished run's summary is written again, its private state is already gone.
        has_outer = len(model.get("outer", ())) or any(map(self._peek, self._dataset.shards))
        if self._dataset.planted and self._config.task.weighs_rows and has_outer:
            summary.metrics |= self._noise_metrics(model)
        summary.metrics |= self._back_door_success(model)
        scores = self._client_scores(model)
        for client in summary.clients:
            client.metrics = scores.get(client.name)
        is_untested = self._config.privacy.epsilon and self._dataset.test is None
        if is_untested and (held_out := self._context.encode(self._dataset.test_rows())):
            summary.metrics |= score_rows(self._context, model, held_out)
        test = summary.tested_by_clients and self._context.encode(self._dataset.test_rows())
        if test:
            summary.untrimmed_metrics = score_rows(self._context, model, test)
        if self._config.output.baselines:
            summary.baselines = baselines(self._config.task, self._dataset, self._context)

    @cached_property
    def _measures(self) -> Measures:
        config, shards = self._config, self._dataset.shards
        exact = config.task.model_copy(update={"dtype": "float64"})
        context = exact.context(self._context.briefing, config.seed)
        sites = [
            LocalProblem.of(s, context, context.slots(name, len(s.train)))
            for name, s in shards.items()
        ]
        uniform = config.defense.weighting == "uniform"
        weights = np.array([1.0 if uniform else len(site.train) for site in sites], float)
        train = sum(len(site.train) for site in sites)
        validation = sum(len(site.validation or site.train) for site in sites)
        penalty = getattr(config.algorithm, "penalty", None) or train / validation
        return Measures(sites, weights, penalty, config.output.measure_tolerance, self._kept)

    def _outers(self, model: Arrays) -> dict[str, Vector]:
        problem = cast(TrainingContext, self._context).problem
        if not problem.private_outer:
            return dict.fromkeys(self._dataset.shards, model["outer"])
        return {
            name: (self._peek(name) or {"outer": problem.initial_outer(len(shard.train))})["outer"]
            for name, shard in self._dataset.shards.items()
        }

    def _noise_metrics(self, model: Arrays) -> Metrics:
        own = []
        for name, outer in self._outers(model).items():
            slots = self._context.slots(name, len(self._dataset.planted[name]))
            own.append(outer if slots is None else outer[slots])
        logits, wrong = np.concatenate(own), np.concatenate(list(self._dataset.planted.values()))
        flagged = sigmoid(logits) < 0.5
        either = flagged.sum() + wrong.sum()
        f1 = float(2 * (flagged & wrong).sum() / either) if either else None
        return {"noise_auc": auc(wrong, -logits), "noise_f1": f1}

    def _back_door_success(self, model: Arrays) -> Metrics:
        """Returns the share of other classes' triggered test rows that get the attacker's."""
        context, groups = self._context, self._config.clients.byzantine
        group = next((group for group in groups if group.attack.endswith("back-door")), None)
        if group is None or (test := context.encode(self._dataset.test_rows())) is None:
            return {}
        known = [group.site] if group.site else sorted(self._dataset.shards)
        shards = {name: self._all_shards[name] for name in known}
        knowledge, options = Knowledge(shards, self._config.task, context), checked_options(group)
        if group.attack == "bin-back-door":
            return BinTrigger.of(knowledge, options).success(context, model, test)
        trigger = Trigger.of(knowledge, options)
        others = test.features[np.flatnonzero(test.labels != trigger.target)]
        predictions = context.predictor.predict(model, trigger.stamped(others))
        if predictions is None or not len(predictions):
            return {}
        decided = context.schema.outcome.decide(np.asarray(predictions))
        return {"back_door_success": float(np.mean(decided == trigger.target))}

    def _client_scores(self, model: Arrays) -> dict[str, Metrics]:
        """Returns each site's scores of the model.

        They are on its held-out rows, or on as many test rows as can match its class mix.
        """
        context, scores = self._context, {}
        schema, test = context.schema, context.encode(self._dataset.test)
        score_mix = self._mix_scorer(model, test) if test is not None and schema.classes else None
        for name, shard in self._dataset.shards.items():
            if rows := context.encode(shard.held_out):
                scores[name] = score_rows(context, model, rows)
            elif score_mix:
                correct = ~self._dataset.planted.get(name, np.zeros(len(shard.train), bool))
                mix = np.bincount(schema.outcome.encode(shard.train)[correct])
                if (metrics := score_mix(tuple(mix.tolist()))) is not None:
                    scores[name] = metrics
        return scores

    def _mix_scorer(self, model: Arrays, test: Rows) -> Callable[[tuple[int, ...]], Metrics | None]:
        """Returns a function from a site's count of rows in each class to its scores.

        The function is cached, since thousands of sites may ask.
        """
        context, pools = self._context, _class_pools(test.labels, self._config.seed)
        with np.errstate(all="ignore"):
            predictions = context.predictor.predict(model, test.features)

        @cache
        def score(mix: tuple[int, ...]) -> Metrics | None:
            if not len(chosen := _draw(pools, np.array(mix, int))):
                return None
            if predictions is None:
                return {}
            return score_predictions(context, test.labels[chosen], np.asarray(predictions)[chosen])

        return score


def matching_rows(test_labels: Indices, own_labels: Indices, seed: int) -> Indices:
    """Returns the indices of as many test rows as can have the class mix of `own_labels`."""
    return _draw(_class_pools(test_labels, seed), np.bincount(own_labels))


def _class_pools(test_labels: Indices, seed: int) -> list[Indices]:
    order = generator(seed, "client scores").permutation(len(test_labels))
    return [order[test_labels[order] == c] for c in range(int(test_labels.max(initial=0)) + 1)]


def _draw(pools: list[Indices], mix: Indices) -> Indices:
    present = np.array(list(map(len, pools)))
    wanted = np.pad(mix, (0, len(pools)))[: len(pools)]
    both = np.flatnonzero(wanted * present)
    scale = (present[both] / wanted[both]).min(initial=present.sum())
    return np.concatenate([pool[: round(scale * wanted[c])] for c, pool in enumerate(pools)])
