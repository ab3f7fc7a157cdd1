"""`labels.csv`: a site's own rows, the most suspicious first."""

import csv
import io
from pathlib import Path

import numpy as np

from robfed_client.site import Site
from robfed_common.arrays import Indices, Vector
from robfed_common.problems.tasks import CleanLabels
from robfed_common.storage import write_text
from robfed_common.text import spreadsheet_safe


def write_labels(folder: Path, site: Site, numbers: Indices, outer: Vector, model: Vector) -> None:
    problem, train = site.terms.problem, site.train
    assert isinstance(problem, CleanLabels)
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
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / "labels.csv", text.getvalue())
