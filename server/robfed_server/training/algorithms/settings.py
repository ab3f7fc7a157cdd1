"""`[algorithm]`: the settings of each method."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from math import ceil
from operator import or_
from typing import Annotated, ClassVar, Literal

from pydantic import Field, JsonValue

from robfed_common.privacy.operations import PrivateGradient, SampledGradient
from robfed_common.protocol.allowance import Requests
from robfed_common.protocol.limits import MAX_CG_ITERATIONS, MAX_LOCAL_STEPS
from robfed_common.settings.base import (
    Count,
    NameOrTable,
    NonNegative,
    Positive,
    Settings,
    Share,
    any_kind_of,
)
from robfed_common.settings.features import Asset, Feature
from robfed_common.settings.plugins import FunctionName, load_function
from robfed_common.tasks.base import Task
from robfed_common.training.operations.bilevel import (
    ImplicitGradient,
    JointGradients,
    PenaltyGradient,
    RefitGradients,
)
from robfed_common.training.operations.curvature import (
    HessianProduct,
    LineSlopes,
    NewtonDirection,
    OuterSensitivity,
    Sensitivity,
    Smoothness,
)
from robfed_common.training.operations.custom import Request, has_requests
from robfed_common.training.operations.first_order import LowerGradient, UpperGradient
from robfed_common.training.operations.local_steps import LocalSteps
from robfed_common.training.operations.moments import SecondMoments
from robfed_common.training.settings import TrainingTask

# Rounds between measurements of the step size, and between checks on progress.
PERIOD = 10

CgIterations = Annotated[int, Field(ge=1, le=MAX_CG_ITERATIONS)]


class AlgorithmSettings(Settings):
    """The base class of the algorithms' settings. Each subclass is one choice of `kind`."""

    is_bilevel: ClassVar[bool | None] = False
    has_private_form: ClassVar[bool] = False
    """Whether privacy.epsilon turns it into a method that clips each row."""

    kind: str

    @property
    def rows_per_batch(self) -> int:
        """Returns the size of a minibatch, or 0 if whole shards are used."""
        return getattr(self, "batch_size", None) or 0

    @property
    def site_code(self) -> str | None:
        """The user's code that the sites must load for it, if any."""
        return None

    def requests(self, rounds: int, task: Task) -> Requests:
        """Returns the most requests that it sends in this many rounds. Sites answer no others."""
        return {}

    def features(self) -> Iterator[Feature]:
        needs = [Asset.TRAINING, Asset.TWO_LEVELS if self.is_bilevel else Asset.ONE_LEVEL]
        if self.is_bilevel and self.rows_per_batch:
            needs.append(Asset.NO_STATISTICS)
        removes = [] if self.has_private_form else [Asset.BOUNDED_ROWS]
        if self.rows_per_batch:
            removes.append(Asset.EXACT_GRADIENTS)
        yield Feature(f'algorithm.kind = "{self.kind}"', needs, removes)


class AutoSettings(AlgorithmSettings):
    """Asks for the best method for the task, which is chosen once the model's size is known."""

    is_bilevel = None
    kind: Literal["auto"] = "auto"

    def features(self) -> Iterator[Feature]:
        yield from ()

    def requests(self, rounds: int, task: Task) -> Requests:
        if not isinstance(task, TrainingTask):
            return {}
        choices: list[AlgorithmSettings] = (
            [] if task.is_bilevel is False else [SingleLoopSettings()]
        )
        choices += [] if task.is_bilevel else [NewtonSettings(), AcceleratedSettings()]
        return reduce(or_, (Counter(each.requests(rounds, task)) for each in choices))


class RobFedBobSettings(AlgorithmSettings):
    """The settings of `rob-fedbob`, a bilevel method with a penalty and an inner loop."""

    is_bilevel = True
    kind: Literal["rob-fedbob"] = "rob-fedbob"
    penalty: Positive = 1.0
    inner_steps: Count = 10
    inner_step_size: Positive = 0.5
    model_step_size: Positive = 0.25
    batch_size: Count | None = None
    outer_step_size: NonNegative = 1.0

    def requests(self, rounds: int, task: Task) -> Requests:
        return {LowerGradient: self.inner_steps * rounds, PenaltyGradient: rounds}


class ImplicitSettings(AlgorithmSettings):
    """The settings of `implicit`, a bilevel method by implicit differentiation."""

    is_bilevel = True
    kind: Literal["implicit"] = "implicit"
    inner_steps: Count = 10
    inner_step_size: Positive = 0.5
    solver_steps: Count = 10
    solver_step_size: Positive = 0.25
    outer_step_size: NonNegative = 1.0

    def requests(self, rounds: int, task: Task) -> Requests:
        return {
            LowerGradient: self.inner_steps * rounds,
            UpperGradient: rounds,
            HessianProduct: self.solver_steps * rounds,
            ImplicitGradient: rounds,
        }


class SingleLoopSettings(AlgorithmSettings):
    """The settings of `single-loop`, a bilevel method with no inner loop.

    With no `penalty`, a training row counts as much as a validation row.
    """

    is_bilevel = True
    kind: Literal["single-loop"] = "single-loop"
    penalty: Positive | None = None
    outer_step_size: NonNegative = 0.2
    outer_decay: Annotated[float, Field(gt=0, le=1)] = 0.95
    refit_after: Count = 30
    batch_size: Count | None = None
    tolerance: NonNegative = 0.05

    def requests(self, rounds: int, task: Task) -> Requests:
        steps: Requests = {JointGradients: rounds, RefitGradients: rounds * task.weighs_rows}
        periods = ceil(rounds / PERIOD)
        measured = periods * (task.kind in ("custom", "learn-representation"))
        moments = int(task.weighs_rows and not self.batch_size)
        curvature = {SecondMoments: moments, Sensitivity: 1, Smoothness: 2 * periods}
        return {**steps, **curvature, OuterSensitivity: measured}


class FedNdSettings(AlgorithmSettings):
    """The settings of `fednd`, in which clients send Newton directions."""

    kind: Literal["fednd"] = "fednd"
    step_size: Positive = 1.0
    damping: NonNegative = 1e-4
    cg_iterations: CgIterations = 50
    cg_tolerance: NonNegative = 1e-6

    def requests(self, rounds: int, task: Task) -> Requests:
        return {NewtonDirection: rounds}


class FedSgdSettings(AlgorithmSettings):
    """The settings of `fedsgd`: gradient descent with a fixed step size."""

    kind: Literal["fedsgd"] = "fedsgd"
    step_size: Positive = 0.5

    def requests(self, rounds: int, task: Task) -> Requests:
        return {LowerGradient: rounds}


class SgdSettings(AlgorithmSettings):
    """The settings of `sgd`: minibatch steps, with momentum kept at each client."""

    has_private_form = True
    kind: Literal["sgd"] = "sgd"
    batch_size: Count = 32
    step_size: Positive = 0.1
    momentum: Share = 0.9
    local_steps: Annotated[int, Field(ge=1, le=MAX_LOCAL_STEPS)] = 1
    proximal: NonNegative = 0.0
    schedule: Literal["constant", "cosine", "linear-end"] = "linear-end"
    adam_step_size: Positive | None = None

    def features(self) -> Iterator[Feature]:
        yield from super().features()
        if self.adam_step_size:
            yield Feature("algorithm.adam_step_size", removes=[Asset.BOUNDED_ROWS])
        if self.local_steps > 1:
            yield Feature("algorithm.local_steps", removes=[Asset.BOUNDED_ROWS])

    def requests(self, rounds: int, task: Task) -> Requests:
        return {LocalSteps: rounds}


class NewtonSettings(AlgorithmSettings):
    """The settings of `newton`, which fits a study's model by Newton's method."""

    kind: Literal["newton"] = "newton"
    tolerance: NonNegative = 1e-7

    def requests(self, rounds: int, task: Task) -> Requests:
        steps = {LowerGradient: rounds, NewtonDirection: rounds, LineSlopes: rounds}
        return {SecondMoments: 1, **steps} if isinstance(task, TrainingTask) else steps


class AcceleratedSettings(AlgorithmSettings):
    """The settings of `accelerated`: accelerated gradient descent."""

    kind: Literal["accelerated"] = "accelerated"
    tolerance: NonNegative = 1e-4

    def requests(self, rounds: int, task: Task) -> Requests:
        curvature = {SecondMoments: 1, Sensitivity: 1, Smoothness: ceil(rounds / PERIOD)}
        return {LowerGradient: rounds, **curvature}


class PrivateGdSettings(AlgorithmSettings):
    """The settings of `private-gd`: gradient descent under differential privacy.

    A step is `step_size` times the velocity, in units of `clip`.
    """

    has_private_form = True
    kind: Literal["private-gd"] = "private-gd"
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] = 2.0
    step_size: Positive = 1.0
    momentum: Share = 0.9

    def requests(self, rounds: int, task: Task) -> Requests:
        return {PrivateGradient: rounds}


class PrivateSgdSettings(AlgorithmSettings):
    """The settings of `private-sgd`, which `sgd` becomes under privacy.epsilon.

    A sample has `batch_size` persons on average.
    """

    has_private_form = True
    kind: Literal["private-sgd"] = "private-sgd"
    batch_size: Count = 512
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    step_size: Positive = 2.0
    momentum: Share = 0.9
    schedule: Literal["constant", "cosine", "linear-end"] = "linear-end"

    def requests(self, rounds: int, task: Task) -> Requests:
        return {SampledGradient: rounds}


class CustomAlgorithmSettings(AlgorithmSettings):
    """The settings of a user's own algorithm. `exchanges` is the most that a round may take."""

    is_bilevel = None
    kind: Literal["custom"] = "custom"
    factory: FunctionName
    options: dict[str, JsonValue] = Field(default_factory=dict)
    batch_size: Count | None = None
    exchanges: Count = 25

    @property
    def site_code(self) -> str | None:
        return self.factory if has_requests(load_function(self.factory)) else None

    def features(self) -> Iterator[Feature]:
        # The audit must know when x moves, and only the user's code does.
        removes = [Asset.BOUNDED_ROWS, Asset.EXACT_GRADIENTS]
        yield Feature('algorithm.kind = "custom"', [Asset.TRAINING, Asset.NO_STATISTICS], removes)

    def requests(self, rounds: int, task: Task) -> Requests:
        kinds = Request, LowerGradient, UpperGradient, HessianProduct, ImplicitGradient
        return dict.fromkeys(kinds, self.exchanges * rounds)


AnyAlgorithm = Annotated[AlgorithmSettings, any_kind_of(AlgorithmSettings), NameOrTable]
