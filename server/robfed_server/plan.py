"""A whole configuration, and the part of it that a coordinator may know."""

from collections import Counter
from typing import Annotated, Literal, Self
from pydantic import AfterValidator, Field, JsonValue, model_validator
from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.custom import CustomRule
from robfed_common.aggregation.rules import SpectralTrim
from robfed_common.settings.base import (
    ClientName,
    Count,
    FilePath,
    Natural,
    NonNegative,
    Settings,
    added,
)
from robfed_common.data.settings import Amendments
from robfed_common.catalogue import OPERATIONS
from robfed_common.settings.plugins import FunctionName

from bisect import bisect_right
from typing import Any, Self

from pydantic import Field, model_validator

from robfed_common.aggregation import default_max_byzantine
from robfed_server.training.algorithms.settings import (
    MAX_PRIVATE_STEPS,
    AnyAlgorithm,
    AutoSettings,
    FedNdSettings,
    PrivateGdSettings,
    PrivateSgdSettings,
    RobFedBobSettings,
)
from robfed_common.catalogue import AnyTask
from robfed_common.settings.base import Count, Natural, Settings, added
from robfed.config.clients import Clients, Participation
from robfed.config.data import SOURCE_NAMES, Data, Iid
from robfed_server.defense.settings import Defense
from robfed_common.wire.settings import NetworkSettings, Output
from robfed_common.privacy.settings import Privacy
from robfed_common.data.settings import TableSettings
from robfed_common.training.settings import ClassifySettings
from robfed_server.federation.sampling import byzantine_in_sample





class Participation(Settings):
    """All of `[clients]` that a coordinator is told."""

    sample: Count | None = added(None)


class Plan(Settings):
    """What the coordinator is told. It does not say who is hostile."""

    seed: Natural = 0
    rounds: Count = 200
    data: TableSettings = Field(default_factory=TableSettings)
    task: AnyTask = Field(default_factory=ClassifySettings)
    algorithm: AnyAlgorithm = Field(default_factory=AutoSettings)
    defense: Defense = Field(default_factory=Defense)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    privacy: Privacy = added(Privacy())
    output: Output = Field(default_factory=Output)
    clients: Participation = added(Participation())  # last, or sweeps' folder names would change

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if {self.algorithm.is_bilevel, self.task.is_bilevel} == {True, False}:
            raise ValueError(
                f"algorithm {self.algorithm.kind!r} does not solve task {self.task.kind!r}; "
                "leave [algorithm] out to get the best one for the task"
            )
        return self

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
        if kind == "number" and self.privacy.epsilon:
            raise ValueError("privacy.epsilon is for labels that are classes, not numbers")
        return self

    @model_validator(mode="after")
    def _check_study(self) -> Self:
        defense = self.defense
        is_chosen = defense.rule or defense.trusted or defense.weighting not in (None, "size")
        if self.task.is_study and (is_chosen or defense.audit or self.algorithm.kind != "auto"):
            raise ValueError(
                f"task {self.task.kind!r} has a method of its own. Leave out [algorithm], and all "
                "of [defense] but max_byzantine"
            )
        if self.task.is_study and self.clients.sample:
            raise ValueError("a study needs every site, so no clients.sample")
        if self.task.is_study and self.data.label is None:
            raise ValueError("a study needs its outcome, or its event, named in data.label")
        return self

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        privacy, kind = self.privacy, self.algorithm.kind
        if privacy.epsilon is None and kind.startswith("private-"):
            raise ValueError(f'algorithm "{kind}" needs privacy.epsilon')
        if privacy.epsilon and not self.task.has_bounded_sensitivity:
            raise ValueError(
                f"task {self.task.kind!r} has no bounded sensitivity, so no privacy.epsilon"
            )
        if privacy.epsilon and kind not in ("auto", "sgd", "private-gd", "private-sgd"):
            raise ValueError(f"algorithm {kind!r} is not private; leave [algorithm] out")
        if privacy.epsilon and getattr(self.algorithm, "local_steps", 1) > 1:
            raise ValueError("privacy.epsilon takes no algorithm.local_steps")
        if privacy.epsilon and self.rounds > MAX_PRIVATE_STEPS:
            raise ValueError(f"privacy.epsilon takes at most {MAX_PRIVATE_STEPS:,} rounds")
        if self.defense.trusted and (privacy.epsilon or privacy.secure_sums):
            raise ValueError("defense.trusted needs that site's own exact replies, so no [privacy]")
        if privacy.secure_sums is True and self.clients.sample:
            raise ValueError(
                "clients.sample draws whole groups, so give privacy.secure_sums a size"
            )
        if privacy.secure_sums and (self.network.bfloat16 or self.task.has_row_slots):
            raise ValueError(
                'privacy.secure_sums takes no network.bfloat16 and no "shared" weights'
            )
        return self

    @model_validator(mode="after")
    def _check_validation(self) -> Self:
        if self.output.validation and (reason := self.task.why_no_predictions):
            raise ValueError(f"output.validation scores predictions, and {reason}")
        if self.output.validation and (self.privacy.epsilon or self.privacy.secure_sums):
            raise ValueError(
                "output.validation needs each site's own exact scores, so no [privacy]"
            )
        if self.output.leaves_sites_out and self.task.weighs_rows and not self.task.has_row_slots:
            raise ValueError(
                "leave-one-site-out would replace each site's private weights of its rows. "
                'Set output.validation = "sites", or task.outer = "shared"'
            )
        return self

    def max_byzantine(self, clients: int) -> int:
        given = self.defense.max_byzantine
        if given is None and self.task.is_study:
            return 0
        if given is not None:
            return given
        default = default_max_byzantine(groups := self.privacy.group_count(clients))
        return self._most_byzantine(groups, default, has_reference=False, spare=True)

    def sample_size(self, groups: int) -> int:
        """How many of the clients a round asks or, under secure sums, of their groups."""
        sample = self.clients.sample
        return min(self.privacy.group_count(sample), groups) if sample else groups

    def _most_byzantine(
        self, groups: int, limit: int, *, has_reference: bool, spare: bool = False
    ) -> int:
        """Up to `limit`, the most for which each round's sample is large enough.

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
        """Why the defence cannot work with this many clients, if it cannot."""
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






