"""`[algorithm]`: the settings of each method. The methods are in `robfed_server.algorithms`."""

from typing import Annotated, Literal

from pydantic import Field

from robfed_common.config.base import Count, NameOrTable, NonNegative, Positive, Settings
from robfed_common.messages import MAX_CG_ITERATIONS

CgIterations = Annotated[int, Field(ge=1, le=MAX_CG_ITERATIONS)]


class Auto(Settings):
    """The best method for the task, chosen once the model's size is known."""

    kind: Literal["auto"] = "auto"


class RobFedBob(Settings):
    kind: Literal["rob-fedbob"] = "rob-fedbob"
    penalty: Positive = 1.0
    inner_steps: Count = 10
    inner_step_size: Positive = 0.5
    model_step_size: Positive = 0.25
    outer_step_size: NonNegative = 1.0


class Implicit(Settings):
    kind: Literal["implicit"] = "implicit"
    inner_steps: Count = 10
    inner_step_size: Positive = 0.5
    solver_steps: Count = 10
    solver_step_size: Positive = 0.25
    outer_step_size: NonNegative = 1.0


class SingleLoop(Settings):
    """With no `penalty`, a training row counts as much as a validation row."""

    kind: Literal["single-loop"] = "single-loop"
    penalty: Positive | None = None
    outer_step_size: NonNegative = 0.2
    outer_decay: Annotated[float, Field(gt=0, le=1)] = 0.95
    refit_after: Count = 30
    tolerance: NonNegative = 0.05


class FedNd(Settings):
    kind: Literal["fednd"] = "fednd"
    step_size: Positive = 1.0
    damping: NonNegative = 1e-4
    cg_iterations: CgIterations = 50
    cg_tolerance: NonNegative = 1e-6


class FedSgd(Settings):
    kind: Literal["fedsgd"] = "fedsgd"
    step_size: Positive = 0.5


class Newton(Settings):
    kind: Literal["newton"] = "newton"
    tolerance: NonNegative = 1e-7


class Accelerated(Settings):
    kind: Literal["accelerated"] = "accelerated"
    tolerance: NonNegative = 1e-4


AnyAlgorithm = Annotated[
    Auto | RobFedBob | Implicit | SingleLoop | FedNd | FedSgd | Newton | Accelerated,
    Field(discriminator="kind"),
    NameOrTable,
]

BILEVEL = (RobFedBob, Implicit, SingleLoop)
SINGLE_LEVEL = (FedNd, FedSgd, Newton, Accelerated)
