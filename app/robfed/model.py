"""A trained model, which predicts from raw rows."""

import logging
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed.novelty import warn_of_novelty
from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.data.records import Records
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.files.storage import unnest
from robfed_common.saved_model.model_file import ModelSpec, SavedModel
from robfed_common.settings.plugins import is_loaded
from robfed_common.tasks.base import Task
from robfed_common.tasks.predictor import Predictor
from robfed_common.text import printable
from robfed_common.trainer.context import WEIGHTS

log = logging.getLogger("robfed")


class Model:
    """A finished run's model. `arrays` holds its numbers, by name."""

    def __init__(self, saved: SavedModel) -> None:
        self._spec, self.arrays = saved

    @property
    def parameters(self) -> Vector:
        """The flat model. It is empty for a task whose model is not one vector."""
        return self.arrays.get("parameters", np.zeros(0))

    @property
    def outer(self) -> Vector:
        """The learned x where x is shared, and otherwise empty."""
        return self.arrays.get("outer", np.zeros(0))

    @property
    def weights(self) -> Arrays:
        """A trainer's tensors, by its own names. It is empty for other tasks."""
        return unnest(WEIGHTS, self.arrays)

    def __repr__(self) -> str:
        if self.weights:
            return f"<robfed.Model: {len(self.weights):,} tensors>"
        schema = self._spec.agreed
        predicted = "a number" if schema.target else f"{len(schema.classes):,} classes"
        return f"<robfed.Model: {schema.width:,} features, {predicted}>"

    @cached_property
    def classes(self) -> NDArray[Any]:
        """The classes, as integers when all are written as such. A regression has none."""
        return self._spec.class_labels()

    @property
    def feature_names(self) -> list[str]:
        return list(self._spec.agreed.feature_names)

    def predict(self, rows: Any) -> NDArray[Any]:
        """Returns each row's likeliest class, or its number in the units of the training labels.

        `rows` are raw: a file, an array, dicts, columns or a data frame.
        """
        outcome = self._spec.agreed.outcome
        labels = outcome.decide(self._predictions(rows))
        return outcome.decode(labels) if isinstance(outcome, Numbers) else self.classes[labels]

    def predict_proba(self, rows: Any) -> Matrix:
        """Returns the probabilities, as (rows, classes). Takes what `predict` takes."""
        if self._spec.agreed.target:
            raise InputError("This model predicts a number, and no probabilities. Use `predict`.")
        return self._predictions(rows)

    def _predictions(self, rows: Any, *, allows_gaps: bool = False) -> Matrix:
        """Predicts. A study fills no missing cell: if it `allows_gaps`, such a row gives NaN."""
        _check_predictive(self._spec.task)
        schema, predictor = self._spec.task.inputs(self._spec.agreed), self._predictor
        records = read_raw_rows(self._spec, rows)
        with np.errstate(all="ignore"):
            predictions = predictor.predict(self.arrays, predictor.encode_features(records))
        if predictions is None:
            raise InputError(predictor.no_prediction)
        finite = np.isfinite(predictions).all(axis=1)
        gaps = {} if finite.all() else predictor.gaps(records)  # which reads the cells again
        is_gap = np.any([np.zeros(len(records), bool), *gaps.values()], axis=0)
        if gaps:
            lack = (
                f"{records.origin}: {is_gap.sum():,} of {len(records):,} rows lack a known value "
                f"of {listing(gaps)}, the first being row {records.numbers[is_gap.argmax()]}. A "
                "study's model predicts only for complete rows."
            )
            if not allows_gaps:
                raise InputError(lack)
            log.warning("%s", lack)
        if not (finite := finite | is_gap).all():
            raise InputError(
                f"{records.origin}, row {records.numbers[finite.argmin()]}: the model gives no "
                "finite answer. Look for a number that is far too large."
            )
        least, most = np.nanmin(predictions, initial=0), np.nanmax(predictions, initial=0)
        if schema.classes and (least < 0 or most > 1 + 1e-4):
            raise InputError("The problem's `predict` must return probabilities, not scores.")
        warn_of_novelty(schema, records, self._spec.tables.scales)
        return np.asarray(predictions)

    @cached_property
    def _predictor(self) -> Predictor:
        spec = self._spec
        _check_consent(spec.task)
        predictor = spec.task.predictor(spec.agreed, spec.seed)
        if misfit := predictor.misfit(self.arrays):
            cause = "Is this the code that it was trained with?"
            raise InputError(f"The model {misfit}. {cause if spec.task.code else 'It is damaged.'}")
        return predictor


def read_raw_rows(spec: ModelSpec, rows: Any) -> Records:
    """Reads what `Model.predict` takes, with the settings that the model was trained with."""
    from robfed_client.reading import read_table, records_from
    from robfed_client.reading.dataset import read_unlabelled

    _check_predictive(spec.task)
    if isinstance(rows, Records):
        return rows
    if spec.task.reads_datasets:
        _check_consent(spec.task)
        if not isinstance(rows, str | PathLike):
            raise InputError("This model reads data sets. Give it a path, as a site would.")
        return read_unlabelled(Path(rows), spec.task)
    tables = spec.tables.model_copy(update={"where": None})  # every row gets its prediction
    schema = spec.task.inputs(spec.agreed)
    if isinstance(rows, str | PathLike):
        return read_table(Path(rows), tables, schema=schema)
    return records_from(rows, schema, tables)


def _check_predictive(task: Task) -> None:
    if setting := task.unpredictive_setting:
        raise InputError(f"This run gives no predictions, since it has {setting}.")


def _check_consent(task: Task) -> None:
    """Refuses code that the caller has not named, since the file may have come from anyone."""
    if (code := task.code) and not is_loaded(code):
        raise InputError(
            f"This model predicts with the code {printable(code)}, and robfed runs "
            "only what you name. Name it, or your copy of it, with --factory "
            "(in Python: load_model(run, factory=...))."
        )


def prediction_table(model: Model, records: Records) -> Iterable[list[str]]:
    """Returns a header, then the cells of each row's prediction, which are blank if it has none."""
    predictions = model._predictions(records, allows_gaps=True)
    is_known = np.asarray(np.isfinite(predictions).all(axis=1))
    table = iter(model._spec.agreed.outcome.table(predictions[is_known]))
    header = next(table)
    return chain([header], (next(table) if each else [""] * len(header) for each in is_known))
