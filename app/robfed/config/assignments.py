"""`KEY=VALUE`, as the command line takes it."""

import tomllib
from typing import Any

from robfed_common.errors import InputError


def parse_override(override: str) -> tuple[str, Any]:
    """Splits `KEY=VALUE` into the key and its value, which is None if left empty."""
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals):
        raise InputError(f"Cannot read {override!r}. Write KEY=VALUE, such as rounds=50.")
    try:
        # "nan" names a fault, and is not TOML's number.
        value = text if text == "nan" else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    return key, value if text else None
