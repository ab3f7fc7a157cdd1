"""How an honest site behaves in which task."""

from functools import singledispatch

from robfed_client.behavior import HonestBehavior
from robfed_client.trainer.behavior import TrainerBehavior
from robfed_client.training.behavior import TrainingBehavior
from robfed_common.studies.settings import StudySettings
from robfed_common.tasks.base import Task
from robfed_common.trainer.settings import TrainerSettings
from robfed_common.training.settings import TrainingTask


@singledispatch
def behavior_for(task: Task) -> type[HonestBehavior]:
    """Returns the behavior that is registered for the task's class, or for its nearest base."""
    return HonestBehavior


@behavior_for.register
def _training(task: TrainingTask) -> type[HonestBehavior]:
    return TrainingBehavior


@behavior_for.register
def _study(task: StudySettings) -> type[HonestBehavior]:
    from robfed_client.studies.behavior import StudyBehavior

    return StudyBehavior


@behavior_for.register
def _trainer(task: TrainerSettings) -> type[HonestBehavior]:
    return TrainerBehavior
