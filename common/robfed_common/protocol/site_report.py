"""What a site is told of a finished run."""

from typing import Literal

from pydantic import ConfigDict

from robfed_common.settings.base import Settings


class SiteReport(Settings):
    """A run's pooled results: its test scores, and a study's table of estimates.

    It has nothing of any single site, since the sites agreed to tell only the coordinator.
    """

    model_config = ConfigDict(extra="ignore")

    format: Literal[1] = 1
    sites: int
    rounds: int
    metrics: dict[str, float | None]
    estimates: list[dict[str, float | str | None]]
