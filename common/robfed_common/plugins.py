"""Loads the code that an operator names as `module:function`. Never called on a peer's word."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo

from robfed_common.config.base import resolve
from robfed_common.errors import InputError


def _locate(name: str, info: ValidationInfo) -> str:
    """A module beside the configuration becomes a path, so that it loads from any folder."""
    module, _, function = name.rpartition(":")
    file = resolve(Path(module if module.endswith(".py") else f"{module}.py"), info)
    return f"{file}:{function}" if module.endswith(".py") or file.is_file() else name


FunctionName = Annotated[str, Field(pattern=r"^.+:\w+$"), AfterValidator(_locate)]


def load_function(name: str) -> Callable[..., Any]:
    module, _, function = name.rpartition(":")
    if module.endswith(".py"):
        file = Path(module)
        if not file.is_file():
            raise InputError(f"Cannot load {name}: there is no such file.")
        if str(file.parent) not in sys.path:
            sys.path.insert(0, str(file.parent))
        module = file.stem
    try:
        found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"Cannot load {name}: {error}.") from error
    return found
