"""What a site takes away from a run, and nobody else sees."""

import csv
import io
from pathlib import Path

import numpy as np

from robfed_client.site import Site
from robfed_common.arrays import Indices, Vector
from robfed_common.problems.tasks import CleanLabels
from robfed_common.storage import save_arrays, write_text
from robfed_common.text import spreadsheet_safe

LABELS_FILE, OUTER_FILE = "labels.csv", "outer.npz"
OUTER_FORMAT = 1


def write_results(folder: Path, site: Site, numbers: Indices, outer: Vector, model: Vector) -> None:
    """`numbers` are the training rows' numbers in the site's own file."""
    problem = site.terms.problem
    if isinstance(problem, CleanLabels):
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / LABELS_FILE, _labels(problem, site, numbers, outer, model))
    elif problem.private_outer:
        folder.mkdir(parents=True, exist_ok=True)
        save_arrays(folder / OUTER_FILE, {"outer": outer, "rows": numbers}, version=OUTER_FORMAT)


def _labels(
    problem: CleanLabels, site: Site, numbers: Indices, outer: Vector, model: Vector
) -> str:
    """The most suspicious rows first."""
    train = site.train
    weights = problem.row_weights(outer, train)
    suggested = problem.predict(model, train.features).argmax(axis=1)
    classes = [spreadsheet_safe(name) for name in site.terms.schema.classes]

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["row", "label", "weight", "suggested_label"])
    writer.writerows(
        (numbers[at], classes[train.labels[at]], f"{weights[at]:.6g}", classes[suggested[at]])
        for at in np.lexsort((numbers, weights))
    )
    return text.getvalue()
