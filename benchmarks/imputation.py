"""Measures how often 95% intervals cover the truth, with and without multiple imputation.

Usage: imputation.py gaussian|binomial|cox [STUDIES] [IMPUTATIONS]
"""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.gappy_studies import TRUTH, gappy_study


def main(kind: str, studies: int = 500, imputations: int = 5) -> None:
    logging.disable(logging.WARNING)
    found = []
    for seed in range(studies):
        study = gappy_study(seed, kind)
        for method, count in ("complete cases", None), ("imputed", imputations):
            study.task["imputations"] = count
            with TemporaryDirectory() as folder:
                rows = study.run(Path(folder)).tables["estimates"]
            found += [row | {"method": method} for row in rows if row["term"] in TRUTH]
    table = pd.DataFrame(found)
    truth = table.term.map(TRUTH)
    table["bias"], table["coverage"] = (
        table.estimate - truth,
        truth.between(table.lower, table.upper),
    )
    print(table.groupby(["method", "term"])[["bias", "std_error", "coverage"]].mean().round(3))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
