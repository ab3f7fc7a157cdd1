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
        from robfed_client.reading import read_table, records_from
        from robfed_client.reading.dataset import read_unlabelled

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
