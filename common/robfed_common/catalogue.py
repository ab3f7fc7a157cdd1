"""Every choice of `task.kind`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from robfed_common.settings.base import NameOrTable
from robfed_common.studies.settings import CoxSettings, DescribeSettings, GlmSettings
from robfed_common.training.settings import (
    ClassifySettings,
    CleanLabelsSettings,
    CustomSettings,
    LearnRegularizationSettings,
    RegressSettings,
)


def _classify_by_default(table: Any) -> Any:
    return {"kind": "classify", **table} if isinstance(table, dict) else table


AnyTask = Annotated[
    ClassifySettings
    | RegressSettings
    | CleanLabelsSettings
    | LearnRegularizationSettings
    | CustomSettings
    | GlmSettings
    | CoxSettings
    | DescribeSettings,
    Field(discriminator="kind"),
    BeforeValidator(_classify_by_default),
    NameOrTable,
]
