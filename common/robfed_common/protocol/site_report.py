"""What a site is told of a finished run."""

from typing import Literal

from pydantic import ConfigDict

from robfed_common.settings.base import Settings


class PooledEstimate(Settings):
    """A row of a study's table of estimates."""

    model_config = ConfigDict(extra="ignore")

    term: str
    estimate: float | None
    std_error: float | None
    lower: float | None
    upper: float | None
    p_value: float | None
    ratio: float | None = None
    ratio_lower: float | None = None
    ratio_upper: float | None = None


class SiteReport(Settings):
    """A run's pooled results: its test scores, and a study's table of estimates.

    It has nothing of any single site, since the sites agreed to tell only the coordinator.
    """

    model_config = ConfigDict(extra="ignore")

    format: Literal[1] = 1
    sites: int
    rounds: int
    metrics: dict[str, float | None]
    estimates: list[PooledEstimate]
