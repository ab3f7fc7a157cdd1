"""Every built-in task and operation. Importing a module here registers what it defines."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidatorFunctionWrapHandler, WrapValidator

import robfed_common.privacy.operations
import robfed_common.site_scores.operations
import robfed_common.studies.fit_operations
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
import robfed_common.training.operations.moments
import robfed_common.training.settings  # noqa: F401
from robfed_common.protocol import operation
from robfed_common.settings.base import NameOrTable, any_kind_of
from robfed_common.tasks.base import Task
from robfed_common.trees.settings import TreeSettings

OPERATIONS = operation.OPERATIONS


def _classify_by_default(table: Any) -> Any:
    return {"kind": "classify", **table} if isinstance(table, dict) else table


def _trees_by_model(table: Any, by_kind: ValidatorFunctionWrapHandler) -> Any:
    """Trees share their kinds with the linear tasks, so `model` picks them."""
    is_table = isinstance(table, dict) and table.get("model") == "trees"
    is_trees = is_table or isinstance(table, TreeSettings)
    return TreeSettings.model_validate(table) if is_trees else by_kind(table)


AnyTask = Annotated[
    Task,
    any_kind_of(Task, but=TreeSettings),
    WrapValidator(_trees_by_model),
    BeforeValidator(_classify_by_default),
    NameOrTable,
    SerializeAsAny(),
]
