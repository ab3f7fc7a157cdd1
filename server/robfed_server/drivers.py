"""Which driver runs which task."""

from functools import singledispatch
from typing import Any

from robfed_common.errors import InputError
from robfed_common.studies.settings import StudySettings
from robfed_common.tasks.base import Task
from robfed_common.trainer.settings import TrainerSettings
from robfed_common.training.settings import TrainingTask
from robfed_common.trees.settings import TreeSettings
from robfed_server.run.driver import Driver
from robfed_server.trainer.driver import TrainerDriver
from robfed_server.training.driver import TrainingDriver
from robfed_server.trees.driver import TreeDriver


@singledispatch
def driver_for(task: Task) -> type[Driver[Any]]:
    """Returns the driver that is registered for the task's class, or for its nearest base."""
    raise InputError(f'This coordinator cannot run task.kind = "{task.kind}".')


@driver_for.register
def _training(task: TrainingTask) -> type[Driver[Any]]:
    return TrainingDriver


@driver_for.register
def _study(task: StudySettings) -> type[Driver[Any]]:
    from robfed_server.studies.driver import StudyDriver  # SciPy is slow to import

    return StudyDriver


@driver_for.register
def _trainer(task: TrainerSettings) -> type[Driver[Any]]:
    return TrainerDriver


@driver_for.register
def _trees(task: TreeSettings) -> type[Driver[Any]]:
    return TreeDriver
