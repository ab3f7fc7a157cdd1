"""What a plan says of itself to the people who must approve it."""

from typing import Annotated

from pydantic import Field

from robfed_common.settings.base import Settings

Line = Annotated[str, Field(min_length=1, max_length=200)]


class Cover(Settings):
    """A plan's title, purpose and requester. No result depends on them, and nothing checks them."""

    title: Line | None = None
    purpose: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    requester: Line | None = None

    def cover(self) -> dict[str, str]:
        """Returns those of the three keys that are set."""
        return self.model_dump(include=set(Cover.model_fields), exclude_none=True)
