"""`[algorithm]`: the settings of each method. The methods are in `robfed_server.training.algorithms`."""

from functools import reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, GetCoreSchemaHandler, GetPydanticSchema

from robfed_common.settings.base import (
    Count,
    NameOrTable,
    NonNegative,
    Positive,
    Settings,
    Share,
    added,
)



CgIterations = Annotated[int, Field(ge=1, le=MAX_CG_ITERATIONS)]


class AlgorithmSettings(Settings):
    """Each subclass is one choice of `kind`."""

    is_bilevel: ClassVar[bool | None] = False
    kind: str

    @property
    def rows_per_batch(self) -> int:
        """0 for whole shards."""
        return getattr(self, "batch_size", None) or 0


class AutoSettings(AlgorithmSettings):
    """The best method for the task, chosen once the model's size is known."""

    is_bilevel = None
    kind: Literal["auto"] = "auto"


class RobFedBobSettings(AlgorithmSettings):
    is_bilevel = True
    kind: Literal["rob-fedbob"] = "rob-fedbob"
    penalty: Positive = 1.0
    inner_steps: Count = 10
    inner_step_size: Positive = 0.5
    model_step_size: Positive = 0.25
    batch_size: Count | None = added(None)
    outer_step_size: NonNegative = 1.0


class ImplicitSettings(AlgorithmSettings):
    is_bilevel = True
    kind: Literal["implicit"] = "implicit"
    inner_steps: Count = 10
    inner_step_size: Positive = 0.5
    solver_steps: Count = 10
    solver_step_size: Positive = 0.25
    outer_step_size: NonNegative = 1.0


class SingleLoopSettings(AlgorithmSettings):
    """With no `penalty`, a training row counts as much as a validation row."""

    is_bilevel = True
    kind: Literal["single-loop"] = "single-loop"
    penalty: Positive | None = None
    outer_step_size: NonNegative = 0.2
    outer_decay: Annotated[float, Field(gt=0, le=1)] = 0.95
    refit_after: Count = 30
    batch_size: Count | None = added(None)
    tolerance: NonNegative = 0.05


class FedNdSettings(AlgorithmSettings):
    kind: Literal["fednd"] = "fednd"
    step_size: Positive = 1.0
    damping: NonNegative = 1e-4
    cg_iterations: CgIterations = 50
    cg_tolerance: NonNegative = 1e-6


class FedSgdSettings(AlgorithmSettings):
    kind: Literal["fedsgd"] = "fedsgd"
    step_size: Positive = 0.5


class SgdSettings(AlgorithmSettings):
    kind: Literal["sgd"] = "sgd"
    batch_size: Count = 32
    step_size: Positive = 0.1
    momentum: Share = 0.9
    local_steps: Annotated[int, Field(ge=1, le=MAX_LOCAL_STEPS)] = 1
    schedule: Literal["constant", "cosine", "linear-end"] = "linear-end"


class NewtonSettings(AlgorithmSettings):
    kind: Literal["newton"] = "newton"
    tolerance: NonNegative = 1e-7


class AcceleratedSettings(AlgorithmSettings):
    kind: Literal["accelerated"] = "accelerated"
    tolerance: NonNegative = 1e-4


class PrivateGdSettings(AlgorithmSettings):
    """A step is `step_size` times the velocity, in units of `clip`."""

    kind: Literal["private-gd"] = "private-gd"
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] = 2.0
    step_size: Positive = 1.0
    momentum: Share = 0.9


class PrivateSgdSettings(AlgorithmSettings):
    """What `sgd` becomes under privacy.epsilon. A sample has `batch_size` persons on average."""

    kind: Literal["private-sgd"] = "private-sgd"
    batch_size: Count = 512
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    step_size: Positive = 2.0
    momentum: Share = 0.9
    schedule: Literal["constant", "cosine", "linear-end"] = "linear-end"


def _any_subclass(_: Any, handler: GetCoreSchemaHandler) -> Any:
    choices = reduce(or_, AlgorithmSettings.__subclasses__())
    return handler.generate_schema(Annotated[choices, Field(discriminator="kind")])


AnyAlgorithm = Annotated[AlgorithmSettings, GetPydanticSchema(_any_subclass), NameOrTable]
