"""The user's code that a configuration names."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from robfed.config.whole import Config
from robfed.research.cluster.archives import contents
from robfed_server.run.warm_start import starting_file


def plugin_digest(config: Config) -> str:
    """Returns a hash of the named modules, of the neighbours that they import, and of `start`."""
    table = config.model_dump(mode="json", exclude_none=True)
    named = (_file(place[key].rpartition(":")[0]) for place, key in functions(table))
    files = {each for file in named if file for each in with_companions(file) if each.is_file()}
    files |= {starting_file(config.start)} if config.start else set()
    hashes = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in sorted(files))
    return hashlib.sha256(hashes).hexdigest()[:8] if files else ""


def functions(table: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Yields each table of a configuration that names code, with the key that does."""
    places = [(table[key], "factory") for key in ("task", "algorithm")]
    places += [(table["defense"].get("rule", {}), "function")]
    places += [(group, "function") for group in table["clients"]["byzantine"]]
    return ((place, key) for place, key in places if key in place)


def with_companions(path: Path) -> set[Path]:
    """Returns a path and the files that must travel with it.

    A data set's folder goes whole. Of a plug-in's folder, only the modules that it imports go.
    """
    if path.is_dir():
        return {path, *contents(path)}
    found, waiting = {path}, [path] if path.suffix == ".py" else []
    while waiting:
        for name in _imports(waiting.pop()):
            beside = {path.parent / f"{name}.py", *(path.parent / name).rglob("*.py")}
            waiting += beside - found
            found |= beside
    return found


def _imports(file: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level]
    return {name.partition(".")[0] for name in names}


def _file(module: str) -> Path | None:
    if module.endswith(".py"):
        return Path(module)
    with suppress(ImportError, ValueError):  # the run itself will say so
        if (spec := find_spec(module)) and spec.origin:
            return Path(spec.origin)
    return None
