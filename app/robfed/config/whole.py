"""A whole configuration, with the defaults that depend on several of its tables."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from robfed.config.clients import Clients
from robfed.config.data import SOURCE_NAMES, Data, Iid
from robfed_common.settings.features import Feature
from robfed_server.defense.settings import REFERENCE_ROWS
from robfed_server.plan import Participation, Plan
from robfed_server.training.algorithms.settings import (
    AnyAlgorithm,
    FedNdSettings,
    PrivateGdSettings,
    PrivateSgdSettings,
    RobFedBobSettings,
)

# Wide sources, where float32 halves the time and the traffic.
_SINGLE_PRECISION = ("digits", "mnist", "fashion-mnist", "20news")
# Their classes are public, so no site has to spend privacy on naming them.
_TEN_CLASSES = ("digits", "mnist", "fashion-mnist")
# Each round takes a share of the privacy budget.
PRIVATE_ROUNDS = 60


class Config(Plan):
    """An experiment or a deployment, as a TOML file describes it."""

    data: Data = Field(default_factory=Data)
    clients: Clients

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        data = self.data
        if (data.source is None) == (not self.clients.sites):
            raise ValueError("give exactly one of data.source and clients.sites")
        if data.test is not None and data.test_fraction is not None:
            raise ValueError("give data.test or data.test_fraction, not both")
        if data.test is not None and data.source in SOURCE_NAMES:
            raise ValueError(f"data.test is for your own files, not for {data.source!r}")
        splits = data.train or data.validation or isinstance(data.reference, int)
        if self.clients.sites and (splits or not isinstance(data.partition, Iid)):
            raise ValueError(
                "data.train, data.validation, data.partition and a number for data.reference "
                "split a data.source; with clients.sites, give files"
            )
        # A study that holds no rows out is scored on those that it was fitted to.
        has_rows = (self.clients.sites and data.held_out_share) or not self.task.holds_rows_out
        if self.output.validation == "sites" and not has_rows:
            raise ValueError(
                'output.validation = "sites" needs held-out rows: clients.sites, no data.test, and '
                'a data.test_fraction above 0. "leave-one-site-out" needs none'
            )
        has_reference = data.reference is not None
        if self.defense.needs_reference and not (has_reference or self.defense.trusted):
            raise ValueError(
                "this defense.rule needs clean rows in data.reference, or defense.trusted"
            )
        if problem := self.infeasibility(self.clients.total, has_reference=has_reference):
            raise ValueError(problem)
        return self

    def features(self) -> Iterator[Feature]:
        yield from super().features()
        if self.data.reference is not None:
            yield REFERENCE_ROWS

    def completed(self) -> Self:
        """Returns a copy in which the defaults that depend on other settings are written out."""
        published = isinstance(self.algorithm, RobFedBobSettings)
        defense = {
            "max_byzantine": self.max_byzantine(self.clients.total),
            "weighting": self.defense.weighting or ("uniform" if published else "size"),
        }
        task: dict[str, Any] = {}
        if "dtype" not in self.task.model_fields_set and self.data.source in _SINGLE_PRECISION:
            task["dtype"] = "float32"
        method = self._private_algorithm() if self.privacy.epsilon else self.algorithm
        if (
            method.kind in ("sgd", "private-sgd")
            and getattr(self.task, "training_mode", False) is None
        ):
            task["training_mode"] = True
        algorithm: dict[str, Any] = {}
        is_network = getattr(self.task, "model", None) == "mlp"
        if is_network and isinstance(self.algorithm, FedNdSettings):
            # A network is nearly flat in many directions, where a lightly damped step explodes.
            algorithm = {} if "damping" in self.algorithm.model_fields_set else {"damping": 0.3}
        rounds, data = self.rounds, self.data
        if self.task.label_type == "number":
            data = data.model_copy(update={"label_type": "number"})
        data = data.model_copy(update=self.task.data_settings(data))
        if not self.task.holds_rows_out and data.test is None and data.test_fraction is None:
            data = data.model_copy(update={"test_fraction": 0.0})
        if method.kind == "private-gd" and "rounds" not in self.model_fields_set:
            rounds = PRIVATE_ROUNDS
        if self.privacy.epsilon and data.source in _TEN_CLASSES and not data.classes:
            data = data.model_copy(update={"classes": tuple("0123456789")})
        return self.model_copy(
            update={
                "rounds": rounds,
                "data": data,
                "algorithm": method.model_copy(update=algorithm),
                "defense": self.defense.model_copy(update=defense),
                "task": self.task.model_copy(update=task),
            }
        )

    def _private_algorithm(self) -> AnyAlgorithm:
        given = self.algorithm
        if given.kind == "sgd":
            unused = {"kind", "local_steps", "proximal", "adam_step_size"}
            keys = given.model_dump(exclude_unset=True, exclude=unused)
            return PrivateSgdSettings(**keys)
        if given.kind == "auto":
            return PrivateSgdSettings() if self.task.code else PrivateGdSettings()
        return given

    def plan(self) -> Plan:
        known = {key: getattr(self, key) for key in Plan.model_fields}
        clients = Participation(sample=self.clients.sample)
        return Plan(**known | {"data": self.data.tables(), "clients": clients})
