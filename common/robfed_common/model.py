"""A trained model, and its file."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.config.base import Settings
from robfed_common.config.tables import TableSettings
from robfed_common.config.tasks import AnyTask
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.problems.base import Problem
from robfed_common.problems.tasks import Classify
from robfed_common.storage import load_arrays, save_arrays

FORMAT: Literal[1] = 1


class Recipe(Settings):
    """Everything but the numbers that it takes to go from raw rows to predictions."""

    seed: int
    task: AnyTask
    tables: TableSettings
    agreed: Schema

    def problem(self) -> Problem:
        return self.task.problem(self.agreed, self.seed)


@dataclass(frozen=True)
class Model:
    """`parameters` is the flat model. `outer` is the learned x where x is shared, else empty."""

    _recipe: Recipe
    parameters: Vector
    outer: Vector

    @cached_property
    def classes(self) -> NDArray[Any]:
        """Integers when every class is written as one, else text."""
        names = self._recipe.agreed.classes
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)
        return np.array([int(name) for name in names] if whole else names)

    @property
    def feature_names(self) -> list[str]:
        return list(self._recipe.agreed.feature_names)

    def predict(self, rows: Any) -> NDArray[Any]:
        """The likeliest class of each row. Takes what `predict_proba` takes."""
        return np.asarray(self.classes[self.predict_proba(rows).argmax(axis=1)])

    def predict_proba(self, rows: Any) -> Matrix:
        """(rows, classes), from raw rows: a file, an array, dicts, columns or a data frame."""
        features = self._recipe.agreed.encode_features(self._read(rows), self.parameters.dtype)
        probabilities = self._problem.predict(self.parameters, features)
        if probabilities is None:
            raise InputError("This model's problem does not define `predict`.")
        return probabilities

    def save(self, path: Path) -> None:
        arrays: Arrays = {
            "recipe": np.array(self._recipe.model_dump_json()),
            "parameters": self.parameters,
            "outer": self.outer,
            "classes": self.classes,
        }
        if isinstance(self._problem, Classify) and self._problem.network.is_linear:
            weights, intercepts = self._problem.network.first_layer.split(self.parameters)
            arrays["coef"], arrays["intercept"] = self._recipe.agreed.unscale(weights.T, intercepts)
        save_arrays(path, arrays, version=FORMAT)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_arrays(path, version=FORMAT)
        try:
            recipe = Recipe.model_validate_json(str(arrays["recipe"]))
            return cls(recipe, arrays["parameters"], arrays["outer"])
        except (KeyError, ValidationError) as error:
            raise InputError(f"{path} is not a robfed model.") from error

    @cached_property
    def _problem(self) -> Problem:
        return self._recipe.problem()

    def _read(self, rows: Any) -> Records:
        from robfed_common.data.reading import read_table, records_from

        if isinstance(rows, str | Path):
            return read_table(Path(rows), self._recipe.tables, schema=self._recipe.agreed)
        return records_from(rows, self._recipe.agreed)
