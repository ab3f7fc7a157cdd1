"""Prints robfed's dependencies, with those of the extras that the argument names."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
requirements, extras = project["dependencies"], project["optional-dependencies"]
for name in sys.argv[1].replace(",", " ").split():
    if name not in extras:
        sys.exit(f"robfed has no extra {name!r}. Choose EXTRAS from: {', '.join(extras)}.")
    requirements += extras[name]
print(*requirements, sep="\n")
