"""The part of a configuration that a coordinator may know."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

import robfed_server.trainer.optimisers  # noqa: F401 (it adds kinds of algorithm)
from robfed_common.aggregation import default_max_byzantine
from robfed_common.catalogue import AnyTask
from robfed_common.data.settings import TableSettings
from robfed_common.privacy.settings import Privacy
from robfed_common.protocol.allowance import Allowance, Requests, total
from robfed_common.protocol.cover import Cover
from robfed_common.protocol.limits import MAX_PRIVATE_STEPS
from robfed_common.settings.base import Count, FilePath, Natural, Settings
from robfed_common.settings.features import Asset, Feature, first_conflict
from robfed_common.site_scores.operations import Assess
from robfed_common.tasks.operations import Evaluate, MaskedEvaluate, Measure, Restart
from robfed_common.training.settings import ClassifySettings
from robfed_common.wire.settings import NetworkSettings
from robfed_server.defense.settings import Defense
from robfed_server.federation.sampling import byzantine_in_sample
from robfed_server.run.settings import Output, Stopping
from robfed_server.training.algorithms.settings import AnyAlgorithm, AutoSettings


class Participation(Settings):
    """The part of `[clients]` that a coordinator is told."""

    sample: Count | None = None

    def features(self) -> Iterator[Feature]:
        if self.sample:
            yield Feature("clients.sample", [Asset.SEVERAL_GROUPS], [Asset.EVERY_SITE])


class Plan(Cover):
    """What the coordinator is told. It does not say who is hostile."""

    seed: Natural = 0
    rounds: Count = 200
    data: TableSettings = Field(default_factory=TableSettings)
    task: AnyTask = Field(default_factory=ClassifySettings)
    algorithm: AnyAlgorithm = Field(default_factory=AutoSettings)
    defense: Defense = Field(default_factory=Defense)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    privacy: Privacy = Field(default_factory=Privacy)
    start: FilePath | None = None
    stopping: Stopping | None = None
    output: Output = Field(default_factory=Output)
    clients: Participation = Field(default_factory=Participation)

    @model_validator(mode="after")
    def _check_label_type(self) -> Self:
        data, kind = self.data, self.task.label_type or self.data.label_type
        if "label_type" in data.model_fields_set and data.label_type != kind:
            raise ValueError(
                f"task {self.task.kind!r} takes a {kind} for a label, and data.label_type is "
                f'{data.label_type!r}; to predict a number, set task.kind = "regress"'
            )
        if kind == "number" and (data.labels or data.classes):
            raise ValueError("data.labels and data.classes are for classes; see data.recode")
        return self

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        if self.privacy.epsilon is None and self.algorithm.kind.startswith("private-"):
            raise ValueError(f'algorithm "{self.algorithm.kind}" needs privacy.epsilon')
        if self.privacy.epsilon and self.rounds > MAX_PRIVATE_STEPS:
            raise ValueError(f"privacy.epsilon takes at most {MAX_PRIVATE_STEPS:,} rounds")
        return self

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        if conflict := first_conflict(self.features()):
            raise ValueError(conflict)
        return self

    def features(self) -> Iterator[Feature]:
        for table in vars(self).values():
            if isinstance(table, Settings):
                yield from table.features()
        if self.start:
            yield Feature("start", [Asset.DEFENSE], [Asset.PLAIN_COURSE])
        if (self.task.label_type or self.data.label_type) == "number":
            yield Feature("a label that is a number", removes=[Asset.CLASS_LABELS])

    @property
    def measures_at_sites(self) -> bool:
        return self.output.losses == "exact" or self.stopping is not None

    @property
    def logs_losses(self) -> bool:
        """Whether answers come with losses. No noise would cover them, and a study has its own."""
        has_losses = not {Asset.TRAINING, Asset.TREES} <= self.task.lacks()
        is_free = self.output.losses and not self.measures_at_sites
        return bool(is_free and has_losses and not self.privacy.epsilon)

    def allowance(self, clients: int, *, sites_score: bool) -> Allowance:
        """Returns what each site must answer in a run of this plan."""
        steps = self.algorithm.requests(self.rounds, self.task)
        fit = total(self.task.requests(self.rounds), steps, self.defense.requests(steps))
        fits = 1 + clients * self.output.leaves_sites_out
        scored = self.rounds // self.output.evaluate_every + 1
        tallies = sites_score * (scored + bool(self.stopping))
        others: Requests = {
            Restart: fits * bool(self.clients.sample or fits > 1),
            Evaluate: tallies,
            MaskedEvaluate: 0 if self.max_byzantine(clients) else tallies,
            Measure: self.measures_at_sites * scored,
            Assess: 2 * bool(self.output.validation),
        }
        training = {kind: fits * count for kind, count in fit.items()}
        batch_size = self.algorithm.rows_per_batch
        return Allowance.of(total(training, others), batch_size, losses=self.logs_losses)

    def max_byzantine(self, clients: int) -> int:
        given = self.defense.max_byzantine
        if given is None and self.task.needs_every_site:
            return 0
        if given is not None:
            return given
        default = default_max_byzantine(groups := self.privacy.group_count(clients))
        return self._most_byzantine(groups, default, has_reference=False, spare=True)

    def sample_size(self, groups: int) -> int:
        """Returns how many clients a round asks or, under secure sums, how many groups."""
        sample = self.clients.sample
        return min(self.privacy.group_count(sample), groups) if sample else groups

    def _most_byzantine(
        self, groups: int, limit: int, *, has_reference: bool, spare: bool = False
    ) -> int:
        """Returns the most liars, up to `limit`, for which each round's sample is large enough.

        With `spare`, it still is when as many clients are silent as may be hostile.
        """

        def needed(hostile: int) -> int:
            sampled = byzantine_in_sample(groups, hostile, self.sample_size(groups), self.rounds)
            return (
                self.defense.clients_needed(sampled, has_reference=has_reference) + spare * sampled
            )

        if self.sample_size(groups) == groups:
            return limit
        return max(bisect_right(range(limit + 1), self.sample_size(groups), key=needed) - 1, 0)

    def _sample_infeasibility(self, clients: int, *, has_reference: bool) -> str | None:
        groups, hostile = self.privacy.group_count(clients), self.max_byzantine(clients)
        if self.clients.sample and self.clients.sample > clients:
            return f"clients.sample must be at most the {clients} clients"
        if self.clients.sample and (self.network.quorum or 0) > (size := self.sample_size(groups)):
            return f"network.quorum is counted within the sample, so it must be at most {size}"
        if (most := self._most_byzantine(groups, hostile, has_reference=has_reference)) == hostile:
            return None
        sampled = byzantine_in_sample(groups, hostile, self.sample_size(groups), self.rounds)
        return (
            f"in {self.rounds} rounds, a sample of {self.clients.sample} may hold {sampled} of the "
            f"{hostile} hostile clients, which is too many for the defence. Raise clients.sample, "
            f"or set defense.max_byzantine = {most}"
        )

    def infeasibility(self, clients: int, *, has_reference: bool) -> str | None:
        """Says why the defence cannot work with this many clients, if it cannot."""
        max_byzantine, quorum = self.max_byzantine(clients), self.network.quorum
        needed = self.defense.clients_needed(max_byzantine, has_reference=has_reference)
        if max_byzantine < self.privacy.group_count(clients) and (
            problem := self._sample_infeasibility(clients, has_reference=has_reference)
        ):
            return problem
        if self.privacy.secure_sums:
            return self._group_infeasibility(clients, max_byzantine, needed)
        if max_byzantine >= clients:
            return f"defense.max_byzantine must be less than the {clients} clients"
        if clients < needed and self.defense.trusted:
            return f"beside defense.trusted and {max_byzantine} hostile clients, one must be honest"
        if clients < needed:
            return (
                f"{self.defense.pipeline(max_byzantine).infeasibility(clients, max_byzantine)}. "
                "The default defence with data.reference or defense.trusted withstands more; "
                "defense.allow_breakdown = true runs it regardless"
            )
        if quorum is not None and not needed <= quorum <= clients:
            return f"network.quorum must be between {needed}, which the rule needs, and {clients}"
        if self.output.leaves_sites_out and clients <= (needed := max(needed, max_byzantine + 1)):
            return (
                f"leave-one-site-out trains on {clients - 1} clients, and the defence needs "
                f'{needed}. Lower defense.max_byzantine, or set output.validation = "sites"'
            )
        return None

    def _group_infeasibility(self, clients: int, max_byzantine: int, needed: int) -> str | None:
        size, groups = self.privacy.secure_sums, self.privacy.group_count(clients)
        if clients < max(size, 2):
            return f"privacy.secure_sums needs at least {max(size, 2)} clients"
        if groups >= (needed := max(needed, max_byzantine + 1, self.network.quorum or 0)):
            return None
        smaller = f"privacy.secure_sums = {clients // needed}, or " * (clients // needed >= 2)
        return (
            f"each of {max_byzantine} hostile clients can spoil a group, so the defence needs "
            f"{needed} groups, and there are {groups}. Set {smaller}"
            f"defense.max_byzantine = {(groups - 1) // 2}"
        )
