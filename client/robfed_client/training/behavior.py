"""An honest site in training. At the end it writes what it has learned, which nobody else sees."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from robfed_client.behavior import HonestBehavior
from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.files.storage import save_arrays, write_text
from robfed_common.protocol.messages import Call, Reply
from robfed_common.tasks.operations import Finish
from robfed_common.training.local import LocalProblem
from robfed_common.training.problems.tasks import row_weights

LABELS_FILE, OUTER_FILE = "labels.csv", "outer.npz"
OUTER_FORMAT = 1


class TrainingBehavior(HonestBehavior):
    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        if isinstance(call.request, Finish):
            local = cast(LocalProblem, self._local)
            model = call.request.arrays(local.context)
            outer, numbers = state.get("outer", model["outer"]), self._shard.train.numbers
            _write_results(self._folder, local, numbers, outer, model["parameters"])
        return super().answer(call, state)


def _write_results(
    folder: Path, local: LocalProblem, numbers: Indices, outer: Vector, model: Vector
) -> None:
    """Writes the site's own results: its rows' weights, or else any private x.

    `numbers` are the training rows' numbers in the site's own file.
    """
    if local.context.weighs_rows:
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / LABELS_FILE, _labels(local, numbers, outer, model))
    elif local.problem.private_outer:
        folder.mkdir(parents=True, exist_ok=True)
        save_arrays(folder / OUTER_FILE, {"outer": outer, "rows": numbers}, version=OUTER_FORMAT)


def _labels(local: LocalProblem, numbers: Indices, outer: Vector, model: Vector) -> str:
    """Returns CSV text with each row's weight and suggested label, the most suspicious first."""
    train, outcome = local.train, local.context.schema.outcome
    weights, given = row_weights(outer, train), outcome.spell(train.labels)
    predictions = np.asarray(local.problem.predict(model, train.features))
    suggested = outcome.spell(outcome.decide(predictions))

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["row", "label", "weight", "suggested_label"])
    writer.writerows(
        (numbers[at], given[at], f"{weights[at]:.6g}", suggested[at])
        for at in np.lexsort((numbers, weights))
    )
    return text.getvalue()
