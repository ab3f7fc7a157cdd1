"""The built-in configurations. The first line of each says what it shows."""

from importlib.resources import files

from robfed_common.errors import InputError

DEMO = "digits-cleaning"


def names() -> list[str]:
    found = (entry.name for entry in files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in found if name.endswith(".toml"))


def text(name: str) -> str:
    if name not in names():
        raise InputError(f"There is no example {name!r}. Choose from: {', '.join(names())}.")
    return (files(__name__) / f"{name}.toml").read_text(encoding="utf-8")


def purpose(name: str) -> str:
    """Returns what an example shows, from its first line."""
    return text(name).partition("\n")[0].removeprefix("# ")
