"""Writes the example's files: sentences of 20 Newsgroups, each a question or a statement.

A sentence loses its capitals and punctuation, as in a transcript, and its last mark gives the label.
Each site has the newsgroups of one subject. The test sentences are from later posts.
"""

import csv
import random
import re
import sys
import tarfile
from pathlib import Path

from robfed.simulation.downloads import fetch

SITES = {"computers": "comp.", "hobbies": "rec.", "science": "sci.", "talk": "talk."}
SITE_ROWS, VALIDATION_ROWS, TEST_ROWS = 300, 600, 2000
SENTENCE = re.compile(r"(?<=[.?!] )([A-Z][a-z']*(?:,? [A-Za-z']+){3,9})([.?])(?= )")


def sentences():
    """Each different sentence once, with its part of the archive, its newsgroup and its label."""
    found = {}
    with tarfile.open(fetch("20news", "20news-bydate.tar.gz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            part, group, _ = member.name.split("/")[-3:]
            body = archive.extractfile(member).read().decode("latin-1").partition("\n\n")[2]
            own = " ".join(line for line in body.splitlines() if ">" not in line)  # not quoted
            for text, mark in SENTENCE.findall(" ".join(own.split())):
                label = "question" if mark == "?" else "statement"
                found.setdefault(text.lower().replace(",", ""), (part, group, label))
    return found


def main(folder):
    pool = sorted(sentences().items())
    random.Random(0).shuffle(pool)
    pool = dict(pool)

    def write(name, part, prefix, count):
        """As many questions as statements. No sentence goes into two files."""
        rows = []
        for label in "question", "statement":
            fitting = [
                text
                for text, found in pool.items()
                if found[0].endswith(part) and found[1].startswith(prefix) and found[2] == label
            ]
            rows += [(text, pool.pop(text)[2]) for text in fitting[: count // 2]]
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        print(f"{name}.csv: {len(rows)} sentences")

    folder.mkdir(exist_ok=True)
    for name, prefix in SITES.items():
        write(name, "train", prefix, SITE_ROWS)
    write("validation", "train", "", VALIDATION_ROWS)
    write("test", "test", "", TEST_ROWS)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "data")
