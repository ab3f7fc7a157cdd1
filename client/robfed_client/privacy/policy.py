"""The site's own limits. Only its operator writes this file, so no kit can loosen it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError, RunError
from robfed_common.privacy.settings import Delta, Epsilon
from robfed_common.settings import files
from robfed_common.settings.base import Count, FilePath, NonNegative, Settings


class Policy(Settings):
    """The limits that a site's operator sets on every run.

    `epsilon` and `delta` hold for the life of the data, and `account` is the file that records what
    has been spent.

    `data` says how the site's file is read, and what its columns are called.
    `plans` are the codes of plans that the operator has approved. With `ask_first`, a site that
    stays asks its operator about every other plan, even the kit's own.
    """

    format: Literal[1] = 1
    columns: tuple[str, ...] | None = None
    tasks: tuple[str, ...] | None = None
    plans: tuple[str, ...] = ()
    ask_first: bool = False
    min_rows: Count = 1
    min_batch: Count | None = None
    min_count: Count = 1
    min_rows_per_term: NonNegative = 0
    epsilon: Epsilon | None = None
    delta: Delta = 1e-5
    group: str | None = None
    account: FilePath | None = None
    data: TableSettings = TableSettings()
    secure_group: Annotated[int, Field(ge=1)] = 1

    @field_validator("min_rows_per_term", "epsilon", "secure_group", mode="before")
    @classmethod
    def _not_a_switch(cls, value: object) -> object:
        if isinstance(value, bool):  # `secure_group = true` would be 1, which demands nothing
            raise ValueError("give a number, not true or false")
        return value


class RefusedError(RunError):
    """A site's refusal, with the policy key that causes it.

    The message goes to the coordinator too, so it says nothing of the rows.
    """

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"This site refuses, by `{key}`: {reason}.")
        self.key, self.reason = key, reason


def read_policy(path: Path) -> Policy:
    if path.is_file() and not path.stat().st_size:  # as a failed or unfinished save leaves it
        raise InputError(f"The policy {path} is empty. For no limits, write `format = 1` in it.")
    return files.load(Policy, path)
