"""Splits a public table into a file for each site, as the hospitals would hold them.

Usage: split.py FILE COLUMN FOLDER. No cell is changed, and rows with no site are left out.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

file, column, folder = sys.argv[1:]
with Path(file).open(newline="", encoding="utf-8") as table:
    header, *rows = csv.reader(table)
sites = defaultdict(list)
for row in rows:
    if site := row[header.index(column)].strip().lower().removesuffix(".0"):
        sites[site].append(row)
Path(folder).mkdir(parents=True, exist_ok=True)
for site, own in sites.items():
    with Path(folder, f"{site}.csv").open("w", newline="", encoding="utf-8") as table:
        csv.writer(table).writerows([header, *own])
