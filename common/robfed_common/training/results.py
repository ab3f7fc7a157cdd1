"""What a site takes away from a run, and nobody else sees."""

import csv
import io
from pathlib import Path

import numpy as np

from robfed_common.arrays import Indices, Vector
from robfed_common.training.local import LocalProblem
from robfed_common.training.problems.tasks import row_weights
from robfed_common.files.storage import save_arrays, write_text

LABELS_FILE, OUTER_FILE = "labels.csv", "outer.npz"
OUTER_FORMAT = 1


def write_results(
    folder: Path, local: LocalProblem, numbers: Indices, outer: Vector, model: Vector
) -> None:
    """`numbers` are the training rows' numbers in the site's own file."""
    if local.context.task.weighs_rows:
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / LABELS_FILE, _labels(local, numbers, outer, model))
    elif local.problem.private_outer:
        folder.mkdir(parents=True, exist_ok=True)
        save_arrays(folder / OUTER_FILE, {"outer": outer, "rows": numbers}, version=OUTER_FORMAT)


def _labels(local: LocalProblem, numbers: Indices, outer: Vector, model: Vector) -> str:
    """The most suspicious rows first."""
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
