"""Settings to and from TOML, with errors that a person can act on."""

import difflib
import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from robfed_common.errors import InputError
from robfed_common.files.storage import check_format
from robfed_common.settings.base import Settings

S = TypeVar("S", bound=Settings)
Upgrade = Callable[[int, dict[str, Any], Path], dict[str, Any]]

END = "end"

# What to ask for, keyed by the first word of pydantic's error type. Pydantic's own text speaks of
# Python's types.
_WANTED = {
    "bool": "true or false",
    "dict": "a table, as in { key = value }",
    "float": "a number",
    "int": "a whole number",
    "model": "a table, as in { key = value }",
    "path": "a file's name, in quotes",
    "string": "text, in quotes",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
        repr(table)  # raises for a hexadecimal number too long for any message to quote
        return table
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_lookalike(text, error)}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def _lookalike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Names the character at fault if it is no ASCII, as is a space or a quote from a web page."""
    if not (place := re.search(r"at line (\d+), column (\d+)", str(error))):
        return ""
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return (
        "" if found.isascii() else f" There is a {unicodedata.name(found, 'sign').lower()} there."
    )


def to_toml(settings: Settings) -> str:
    """Leaves empty tables out, so that a person can add one by hand in either of TOML's forms."""
    table = settings.model_dump(mode="json", exclude_none=True, exclude=_empty_tables(settings))
    return tomli_w.dumps(table)


def _empty_tables(value: Any) -> dict[Any, Any]:
    """Returns the places of a value's optional empty tables, as pydantic's `exclude`."""
    if isinstance(value, tuple):
        return {
            at: _empty_tables(each) for at, each in enumerate(value) if isinstance(each, Settings)
        }
    if isinstance(value, Settings):
        fields = type(value).model_fields
        optional = {key for key in fields if not fields[key].is_required()}
        return {key: (each == {} and key in optional) or _empty_tables(each) for key, each in value}
    return {}


def load(kind: type[S], path: Path) -> S:
    return validate(kind, read_toml(path), origin=str(path), folder=path.parent)


def load_versioned(kind: type[S], path: Path) -> S:
    """Loads a file that robfed wrote, and that has had only one format."""
    return validate(kind, _read_versioned(kind, path), origin=str(path), folder=path.parent)


def to_kit_file(settings: Settings) -> str:
    """Returns TOML that ends with `[end]`, since a file that is cut off is often valid."""
    return f"{to_toml(settings)}\n[{END}]\n"


def load_kit_file(kind: type[S], path: Path, upgrade: Upgrade) -> S:
    """Loads what `to_kit_file` wrote. `upgrade` brings an earlier format up to today's."""
    table = _read_versioned(kind, path)
    table = upgrade(table.pop("format"), table, path)
    if END not in table:
        raise InputError(f"{path} is cut off: it lacks its last lines. Copy it again.")
    if table.pop(END) != {}:
        raise InputError(f"{path} has keys under [{END}]. Move them up, under their own table.")
    return validate(kind, table, origin=str(path), folder=path.parent)


def _read_versioned(kind: type[Settings], path: Path) -> dict[str, Any]:
    """Refuses a file from a later release as such, and not for the keys that it has gained."""
    table = read_toml(path)
    if "format" not in table:
        raise InputError(f"{path} is cut off, or is not robfed's: it has no format. Copy it again.")
    check_format(path, table["format"], kind.model_fields["format"].default)
    return table


def validate(kind: type[S], table: Mapping[str, Any], *, origin: str, folder: Path | None) -> S:
    """Builds settings from a table, or raises an `InputError` that explains each fault.

    `origin` names the table in the message, and relative paths start from `folder`.
    """
    try:
        return kind.model_validate(table, context={"folder": folder})
    except ValidationError as error:
        faults = dict.fromkeys(_explain(fault, kind, table) for fault in error.errors())
        raise InputError(f"{origin}: " + "\n  ".join(faults)) from error


def _explain(fault: ErrorDetails, kind: type[Settings], table: Mapping[str, Any]) -> str:
    key = ".".join(_typed_path(fault["loc"], table, keep_last=fault["type"] == "missing"))
    context = fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key {key}.{_suggest_key(fault['loc'], kind)}"
        case "missing":
            return f"{key} is required."
        case "union_tag_not_found":
            return f"{key}.kind is required."
        case "union_tag_invalid":
            return f"{key} cannot be {context['tag']!r}. Choose from {context['expected_tags']}."
        case "value_error":
            return f"{key}: {context['error']}.".removeprefix(": ")
    return f"{key} cannot be {fault['input']!r:.60}: {_advice(fault)}."


def _advice(fault: ErrorDetails) -> str:
    context, given = fault.get("ctx", {}), fault["input"]
    match fault["type"].split("_"):
        case ["tuple" | "list", "type"]:
            example = f", as in [{json.dumps(given):.60}]" if isinstance(given, str | int) else ""
            return f"it should be a list{example}"
        case [kind, *_, "type" | "parsing" | "float"] if kind in _WANTED:
            return f"it should be {_WANTED[kind]}"
        case [*kind, "too", "short" | "long" as fault_kind]:
            bound, end = ("least", "min") if fault_kind == "short" else ("most", "max")
            unit = "characters" if kind else "entries"
            return f"the number of its {unit} should be at {bound} {context[f'{end}_length']:,}"
    return fault["msg"].replace("Input", "it")


def _typed_path(location: tuple[int | str, ...], table: Any, *, keep_last: bool) -> Iterator[str]:
    """Yields pydantic's location, without the names of union members that it inserts."""
    for position, step in enumerate(location):
        in_list = isinstance(table, list | tuple) and isinstance(step, int) and step < len(table)
        if in_list or (isinstance(table, Mapping) and step in table):
            table = table[step]
            yield str(step)
        elif keep_last and position == len(location) - 1:
            yield str(step)


def _suggest_key(location: tuple[int | str, ...], kind: type[Settings]) -> str:
    """Suggests the nearest key of the same table or, failing that, the table for this key."""
    schema = kind.model_json_schema()
    tables = dict(_tables(schema, schema.get("$defs", {}), ()))
    *parents, key = (str(step) for step in location if isinstance(step, str))
    siblings = tables.get(tuple(parents), [])
    if close := difflib.get_close_matches(key, siblings, n=1):
        return f" Did you mean {close[0]}?"
    homes = [path[0] for path, keys in tables.items() if key in keys and path]
    if homes and homes[0] not in parents:
        return f" It belongs under [{homes[0]}]."
    return f" The keys here are: {', '.join(siblings)}."


def _tables(
    node: dict[str, Any], definitions: dict[str, Any], path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yields every table of a JSON schema, by its path as pydantic spells it, with its keys."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    if "properties" in node:
        yield path, list(node["properties"])
        for key, child in node["properties"].items():
            yield from _tables(child, definitions, (*path, key))
    for tag, target in node.get("discriminator", {}).get("mapping", {}).items():
        yield from _tables({"$ref": target}, definitions, (*path, tag))
    for child in [*node.get("anyOf", []), *([node["items"]] if node.get("items") else [])]:
        yield from _tables(child, definitions, path)
