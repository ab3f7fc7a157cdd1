"""The files that a run reads, and its settings as they apply to a copy of those files.

In the copy, the caller's `/a/b.csv` is `FILES/a/b.csv`, so files keep their names and neighbours.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from robfed.config.data import SOURCE_NAMES
from robfed.config.whole import Config
from robfed.research.plugins import functions, with_companions
from robfed.simulation import downloads

FILES, SOURCES = "files", "sources"


def portable(config: Config) -> tuple[dict[str, Any], frozenset[Path]]:
    """Returns the settings with each path made relative to FILES, and the paths as they were."""
    table = config.model_dump(mode="json", exclude_none=True)
    named = set()
    for place, key in _paths(table):
        named.add(Path(place[key]))
        place[key] = f".{place[key]}"
    for place, key in functions(table):
        module = place[key].rpartition(":")[0]
        if module.endswith(".py"):
            named.add(Path(module))
            place[key] = f".{place[key]}"
    return table, frozenset(named)


def needed(named: frozenset[Path], source: str | None) -> dict[str, Path]:
    """Returns the files that a run needs, by their names in the copy.

    A missing file is left for the run to report.
    """
    found = {path for each in named for path in with_companions(each) if path.exists()}
    files = {f"{FILES}{path}": path for path in sorted(found)}
    if source in downloads.FILES:
        for name in downloads.FILES[source]:
            files[f"{SOURCES}/{source}/{name}"] = downloads.fetch(source, name)
    return files


def _paths(table: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    data, sites = table["data"], table["clients"]["sites"]
    places = [(data, key) for key in ("source", "test", "reference")]
    places += [(table, "start")]
    places += [(site, key) for site in sites for key in ("file", "validation")]
    for place, key in places:
        if isinstance(place.get(key), str) and place[key] not in SOURCE_NAMES:
            yield place, key
