"""Every built-in task and operation. Importing a module here registers what it defines."""

from typing import Annotated, Any

from pydantic import BeforeValidator

import robfed_common.privacy.operations
import robfed_common.site_scores.operations
import robfed_common.studies.operations
import robfed_common.studies.settings
import robfed_common.studies.survey
import robfed_common.tasks.operations
import robfed_common.trainer.settings
import robfed_common.training.operations.bilevel
import robfed_common.training.operations.by_class
import robfed_common.training.operations.curvature
import robfed_common.training.operations.first_order
import robfed_common.training.operations.local_steps
import robfed_common.training.settings  # noqa: F401
from robfed_common.protocol import operation
from robfed_common.settings.base import NameOrTable, any_kind_of
from robfed_common.tasks.base import Task

OPERATIONS = operation.OPERATIONS


def _classify_by_default(table: Any) -> Any:
    return {"kind": "classify", **table} if isinstance(table, dict) else table


AnyTask = Annotated[Task, any_kind_of(Task), BeforeValidator(_classify_by_default), NameOrTable]
