"""`clients.byzantine`: an attack's settings, and what an attacker is told."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.custom import CustomRule
from robfed_common.aggregation.rules import SpectralTrim
from robfed_common.catalogue import OPERATIONS
from robfed_common.settings.base import ClientName, Count, Natural, Settings
from robfed_common.settings.features import Feature
from robfed_common.settings.plugins import FunctionName

AttackName = Literal[
    "truthful",
    "bit-flip",
    "label-flip",
    "ipm",
    "alie",
    "mimic",
    "min-max",
    "min-sum",
    "gaussian",
    "optimized",
    "impostor",
    "sleeper",
    "tilt",
    "decoy",
    "fake-rows",
    "back-door",
    "cancel",
    "custom",
    "nan",
    "wrong-shape",
    "oversize",
    "silent",
    "slow",
    "crash",
    "false-curvature",
    "useless-split",
    "bend-leaf",
    "bin-back-door",
    "false-quantiles",
    "false-loss",
    "relabel",
]
Evasion = Literal[
    "audit", "clipping", "conflicts", "class-mix", "third-class", "typical-row", "reference"
]


def _known_part(name: str) -> str:
    known = sorted({part.name for kind in OPERATIONS.values() for part in kind.parts})
    if name not in known:
        raise ValueError(f"no reply has a part {name!r}; choose from {', '.join(known)}")
    return name


class Byzantine(Settings):
    """A group of `count` clients that collude in one attack, or one `site` with its own rows."""

    site: ClientName | None = None
    count: Natural = 1
    attack: AttackName
    scale: float | None = None
    after: Natural | None = None
    only: tuple[Annotated[str, AfterValidator(_known_part)], ...] = ()
    claimed_rows: Natural | None = None
    claimed_class: Literal["rarest", "commonest", "new"] | None = None
    function: FunctionName | None = None
    evade: tuple[Evasion, ...] = ()
    options: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_function(self) -> Self:
        if (self.attack == "custom") != (self.function is not None):
            raise ValueError('attack = "custom" and function = "module:function" go together')
        if self.site and self.count > 1:
            raise ValueError("a `site` is one client; give each hostile site an entry of its own")
        return self

    @property
    def invents_class(self) -> bool:
        return self.claimed_class == "new" or "third-class" in self.evade

    def features(self) -> Iterator[Feature]:
        from robfed_client.attacks.catalogue import ATTACKS  # an honest site never loads these

        yield Feature(f'attack = "{self.attack}"', ATTACKS[self.attack].needs)


class AttackTarget(Settings):
    """What an attacker is told about the federation.

    Under the default defence, `pipeline` is only the rule for replies that no other step judges.
    """

    clients: Count
    max_byzantine: Natural
    is_default: bool = False
    has_reference: bool = False
    pipeline: Pipeline

    def without_code(self) -> Self:
        """Returns a copy with a built-in rule in place of a custom one.

        A client must not run a custom rule's code unasked.
        """
        if not isinstance(self.pipeline.rule, CustomRule):
            return self
        return self.model_copy(update={"pipeline": Pipeline(rule=SpectralTrim())})
