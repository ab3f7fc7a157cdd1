"""Loads the code that an operator names as `module:function`, and never code that a peer names."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from robfed_common.errors import InputError
from robfed_common.settings.base import resolve

_loaded: dict[str, Callable[..., Any]] = {}
_stale: set[str] = set()
_given: dict[str, Callable[..., Any]] = {}


def _locate(name: str, info: ValidationInfo) -> str:
    """Turns a module beside the configuration into a path, so that it loads from any folder."""
    module, _, function = name.rpartition(":")
    if not (module and function.isidentifier()):
        raise ValueError(f"cannot read {name!r:.60}. Write FILE.py:FUNCTION or MODULE:FUNCTION")
    typed = Path(module if module.endswith(".py") else f"{module}.py")
    # Resolve only the folder: in a pod, the file links to a folder that changes.
    file = resolve(typed.parent, info) / typed.name
    return f"{file}:{function}" if module.endswith(".py") or file.is_file() else name


FunctionName = Annotated[str, AfterValidator(_locate)]


def load_function(name: str) -> Callable[..., Any]:
    """Returns the function or class named `FILE.py:NAME` or `MODULE:NAME`, loading it once."""
    if name in _given:
        return _given[name]
    if name not in _loaded or name in _stale:
        _stale.discard(name)
        module, _, function = name.rpartition(":")
        try:
            home = _run_file(Path(module)) if module.endswith(".py") else _import(module)
            found = getattr(home, function, None)
        except (ImportError, SyntaxError) as error:
            raise InputError(f"Cannot load {name}: {error}.") from error
        except SystemExit as error:
            raise InputError(
                f"Cannot load {name}: it exits as it is imported. Put the script's own work, such "
                'as reading its arguments, under `if __name__ == "__main__":`.'
            ) from error
        if not callable(found):
            raise InputError(f"Cannot load {name}: {module} has no function or class {function}.")
        _loaded[name] = found
    return _loaded[name]


def name_object(place: str, code: Callable[..., Any]) -> str:
    """Returns a name by which this process alone can load a class or function that it holds."""
    own = getattr(code, "__name__", "")
    name = f"<{place}>:{own if own.isidentifier() else 'function'}"
    _given[name] = code
    return name


def reload_files() -> None:
    """Makes the next use of each file run it again, so that its globals start afresh."""
    _run_file.cache_clear()
    _stale.update(_loaded)


def is_loaded(name: str) -> bool:
    """Returns whether this process has already been told to run that code."""
    return name in _loaded or name in _given


def _import(module: str) -> ModuleType:
    if not all(part.isidentifier() for part in module.split(".")):
        raise ImportError("write FILE.py:function or package.module:function")
    return importlib.import_module(module)


@cache
def _run_file(file: Path) -> ModuleType:
    """Runs a Python file as a module, and returns that.

    The module gets a unique name, since files called `model.py` or `random.py` are not rare.
    """
    if not file.is_file():
        raise ImportError("there is no such file")
    name = f"robfed_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # for the modules beside it
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
