"""Runs seeded studies on awkward data, and counts those that are equal, and those refused.

Any other outcome is printed with its seed. Usage: awkward_studies.py [FIRST_SEED] [COUNT]
"""

import logging
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.awkward_studies import awkward_study
from support.pooled_answers import verdict


def main(first: int = 0, count: int = 2000) -> None:
    logging.disable(logging.WARNING)
    verdicts: Counter[str] = Counter()
    for seed in range(first, first + count):
        with TemporaryDirectory() as folder:
            try:
                verdicts[verdict(awkward_study(seed), Path(folder))] += 1
            except Exception as error:
                verdicts["WRONG"] += 1
                print(f"seed {seed}: {type(error).__name__}: {error!s:.500}", flush=True)
    for name, number in verdicts.most_common():
        print(f"{number:6,}  {name}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
