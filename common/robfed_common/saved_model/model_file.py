"""`model.npz`: a model's arrays, with the recipe that turns raw rows into predictions."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.catalogue import AnyTask
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError
from robfed_common.files.storage import load_versioned_arrays, save_arrays
from robfed_common.migrations import upgraded
from robfed_common.settings.base import Settings

MODEL_FILE = "model.npz"
FORMAT = 2
# These are for people who open the file with NumPy. They are worked out from the rest.
_DERIVED = ("classes", "coef", "intercept")


class ModelSpec(Settings):
    """Holds all that a model needs to go from raw rows to predictions, except its parameters."""

    seed: int
    task: AnyTask
    tables: TableSettings
    agreed: Schema

    def class_labels(self) -> NDArray[Any]:
        """Returns the classes: as integers when every one is written as such, else as text."""
        names = self.agreed.classes
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)
        return np.array([int(name) for name in names] if whole else names)


class SavedModel(NamedTuple):
    spec: ModelSpec
    arrays: Arrays

    def linear_weights(self) -> tuple[Matrix, Vector] | None:
        return self.spec.task.linear_weights(self.spec.agreed, self.arrays)


def write_model(path: Path, model: SavedModel) -> None:
    spec = model.spec
    arrays = model.arrays | {"recipe": np.array(spec.model_dump_json())}
    arrays["classes"] = spec.class_labels()
    if (weights := model.linear_weights()) is not None:
        arrays["coef"], arrays["intercept"] = spec.agreed.unscale(*weights)
    save_arrays(path, arrays, version=FORMAT, private=False)


def read_model(path: Path) -> SavedModel:
    """Reads a model of any release. It runs no code that the file names."""
    arrays = upgraded("model", *load_versioned_arrays(path, version=FORMAT), path)
    try:
        spec = ModelSpec.model_validate_json(str(arrays.pop("recipe")))
    except (KeyError, ValidationError) as error:
        raise InputError(f"{path} is not a robfed model, or is from a later release.") from error
    return SavedModel(spec, {name: each for name, each in arrays.items() if name not in _DERIVED})
