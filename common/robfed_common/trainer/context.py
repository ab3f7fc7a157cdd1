"""A trainer's tensors as a run has agreed on them, and as they are saved."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from robfed_common.arrays import Arrays, Features
from robfed_common.data.schema import Schema
from robfed_common.files.storage import nest, unnest
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.predictor import Predictor
from robfed_common.trainer.base import Trainer
from robfed_common.trainer.layout import Layout, misfit

# A model's arrays are nested under this, so that no tensor's name is one of `model.npz`'s own.
WEIGHTS = "weights"


class SavedWeights(Predictor):
    """Checks and names a trainer's weights. Only the user's own code predicts with them."""

    def __init__(self, layout: Layout, schema: Schema, dtype: str) -> None:
        super().__init__(schema, dtype)
        self.layout = layout

    @property
    def size(self) -> int:
        return self.layout.size

    def predict(self, model: Arrays, features: Features) -> None:
        return None

    def misfit(self, model: Arrays) -> str | None:
        return misfit(unnest(WEIGHTS, model), self.layout.shared)

    def is_finite(self, model: Arrays) -> bool:
        layout, tensors = self.layout, unnest(WEIGHTS, model).items()
        return all(layout.is_finite(*each) and layout.has_constants(*each) for each in tensors)

    def named_tensors(self, model: Arrays) -> Arrays:
        return unnest(WEIGHTS, model)

    def from_named_tensors(self, tensors: Arrays) -> Arrays:
        return nest(WEIGHTS, tensors)


@dataclass(frozen=True)
class TrainerContext(RunContext):
    """The context of a trainer's run. `open` builds the trainer for a holder's path."""

    layout: Layout
    open: Callable[[Path, str], Trainer]
