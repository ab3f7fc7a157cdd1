"""A trained model, which predicts from raw rows."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal
import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.catalogue import AnyTask
from robfed_common.settings.base import Settings
from robfed_common.data.settings import TableSettings
from robfed.novelty import warn_of_novelty
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.settings.plugins import is_loaded
from robfed_common.training.problems.base import Problem
from robfed_common.files.storage import load_arrays, save_arrays
from robfed_common.text import printable



@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`parameters` is the flat model. `outer` is the learned x where x is shared, else empty."""

    _spec: ModelSpec
    parameters: Vector
    outer: Vector

    def __repr__(self) -> str:
        schema = self._spec.agreed
        predicted = "a number" if schema.target else f"{len(schema.classes):,} classes"
        return f"<robfed.Model: {schema.width:,} features, {predicted}>"

    @cached_property
    def classes(self) -> NDArray[Any]:
        """Integers when every class is written as one, else text. Empty for a regression."""
        names = self._spec.agreed.classes
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)
        return np.array([int(name) for name in names] if whole else names)

    @property
    def feature_names(self) -> list[str]:
        return list(self._spec.agreed.feature_names)

    def predict(self, rows: Any) -> NDArray[Any]:
        """Each row's likeliest class, or its number in the units of the training labels.

        `rows` are raw: a file, an array, dicts, columns or a data frame.
        """
        outcome = self._spec.agreed.outcome
        labels = outcome.decide(self._predictions(rows))
        return outcome.decode(labels) if isinstance(outcome, Numbers) else self.classes[labels]

    def predict_proba(self, rows: Any) -> Matrix:
        """(rows, classes). Takes what `predict` takes."""
        if self._spec.agreed.target:
            raise InputError("This model predicts a number, and no probabilities. Use `predict`.")
        return self._predictions(rows)

    def _predictions(self, rows: Any) -> Matrix:
        schema, problem, records = self._spec.agreed, self._problem, self._spec.read(rows)
        with np.errstate(all="ignore"):
            features = self._spec.task.encode_features(problem, schema, records)
            predictions = problem.predict(self.parameters, features)
        if predictions is None:
            raise InputError("This model's problem does not define `predict`.")
        if not (finite := np.isfinite(predictions).all(axis=1)).all():
            raise InputError(
                f"{records.origin}, row {records.numbers[finite.argmin()]}: the model gives no "
                "finite answer. Look for a number that is far too large or, in a study, missing."
            )
        least, most = np.min(predictions, initial=0), np.max(predictions, initial=0)
        if schema.classes and (least < 0 or most > 1 + 1e-4):
            raise InputError("The problem's `predict` must return probabilities, not scores.")
        warn_of_novelty(schema, records, self._spec.tables.scales)
        return np.asarray(predictions)

    @cached_property
    def _problem(self) -> Problem:
        self._spec.check_consent()
        problem = self._spec.problem()
        if (size := len(problem.initial_model())) != len(self.parameters):
            raise InputError(
                f"The model has {len(self.parameters):,} parameters, and its problem takes "
                f"{size:,}. Is this the code that it was trained with?"
            )
        return problem


def prediction_table(model: Model, records: Records) -> Iterable[list[str]]:
    """A header, then the cells of each row's prediction."""
    return model._spec.agreed.outcome.table(model._predictions(records))
