"""A trained model, and its file."""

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
from robfed_common.config.any_task import AnyTask
from robfed_common.config.base import Settings
from robfed_common.config.tables import TableSettings
from robfed_common.data.novelty import warn_of_novelty
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.outcomes.numbers import Numbers
from robfed_common.plugins import is_loaded
from robfed_common.problems.base import Problem
from robfed_common.storage import load_arrays, save_arrays
from robfed_common.text import printable

FORMAT: Literal[1] = 1


class ModelSpec(Settings):
    """Everything but the numbers that it takes to go from raw rows to predictions."""

    seed: int
    task: AnyTask
    tables: TableSettings
    agreed: Schema

    def problem(self) -> Problem:
        return self.task.problem(self.agreed, self.seed)

    def check_consent(self) -> None:
        """The file may have come from anyone, so it cannot choose what code is run."""
        if (code := self.task.code) and not is_loaded(code):
            raise InputError(
                f"This model predicts with the code {printable(code)}, and robfed runs "
                "only what you name. Name it, or your copy of it, with --factory "
                "(in Python: load_model(run, factory=...))."
            )

    def read(self, rows: Any) -> Records:
        from robfed_common.data.reading import read_table, records_from
        from robfed_common.data.reading.dataset import read_unlabelled

        if reason := self.task.why_no_predictions:
            raise InputError(f"This run gives no predictions: {reason}.")
        if isinstance(rows, Records):
            return rows
        if self.task.reads_datasets:
            self.check_consent()
            if not isinstance(rows, str | PathLike):
                raise InputError("This model reads data sets. Give it a path, as a site would.")
            return read_unlabelled(Path(rows), self.task)
        if isinstance(rows, str | PathLike):
            return read_table(Path(rows), self.tables, schema=self.agreed)
        return records_from(rows, self.agreed, self.tables)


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


def write_model(path: Path, spec: ModelSpec, parameters: Vector, outer: Vector) -> None:
    # Notations lie beside the recipe, so that the first release can still read it.
    recipe = spec.model_copy(update={"agreed": spec.agreed.with_notations({})})
    arrays: Arrays = {
        "recipe": np.array(recipe.model_dump_json()),
        "notations": np.array(json.dumps(spec.agreed.notations)),
        "parameters": parameters,
        "outer": outer,
        "classes": Model(spec, parameters, outer).classes,
    }
    if (layer := linear_layer(spec, parameters)) is not None:
        arrays["coef"], arrays["intercept"] = spec.agreed.unscale(*layer)
    save_arrays(path, arrays, version=FORMAT, private=False)


def read_model(path: Path) -> tuple[ModelSpec, Vector, Vector]:
    """The spec, the parameters and the shared x. Runs no code that the file names."""
    arrays = load_arrays(path, version=FORMAT)
    try:
        spec = ModelSpec.model_validate_json(str(arrays["recipe"]))
        parameters, outer = arrays["parameters"], arrays["outer"]
        notations = TypeAdapter(dict[str, int]).validate_json(str(arrays.get("notations", "{}")))
    except (KeyError, ValidationError) as error:
        raise InputError(f"{path} is not a robfed model, or is from a later release.") from error
    if parameters.ndim != 1 or parameters.dtype.kind != "f":
        raise InputError(f"{path} is damaged: its parameters are not a vector of numbers.")
    agreed = spec.agreed.with_notations(notations)
    return spec.model_copy(update={"agreed": agreed}), parameters, outer


def linear_layer(spec: ModelSpec, parameters: Vector) -> tuple[Matrix, Vector] | None:
    """(outputs, width) weights of the standardised features, and intercepts. None if not linear."""
    if (layer := spec.task.linear_layer(spec.agreed)) is None:
        return None
    weights, intercepts = layer.split(parameters)
    return weights.T, intercepts
