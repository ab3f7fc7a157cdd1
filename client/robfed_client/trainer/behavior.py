"""An honest site with a trainer. It answers each request once, and keeps its own tensors."""

from collections.abc import Sequence
from typing import cast

from safetensors.numpy import save

from robfed_client.behavior import HonestBehavior
from robfed_client.trainer.replies import StoredReplies
from robfed_common.arrays import Arrays
from robfed_common.files.storage import nest, replacing, unnest
from robfed_common.protocol.messages import Answer, Call, Reply
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.operations import Finish
from robfed_common.trainer.local import LocalTrainer

PERSONAL_FILE = "personal.safetensors"


class TrainerBehavior(HonestBehavior):
    def prepare(self, task: Task, context: RunContext) -> Arrays:
        self._stored = StoredReplies(self._folder, context.briefing.run)
        return super().prepare(task, context)

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        if isinstance(call.request, Finish) and state:
            self._write_personal_model(call.request, state)
        if not call.request.parts:
            return super().answer(call, state)
        if (stored := self._stored.load(path := self._stored.path(call))) is not None:
            vectors = tuple(unnest("reply", stored).values())
            return [Answer(vectors)], unnest("state", stored) or state
        [reply], moved = super().answer(call, state)
        if isinstance(reply, Answer):
            stored = {f"reply/{at}": vector for at, vector in enumerate(reply.vectors)}
            stored |= nest("state", {} if moved is state else moved)
            self._stored.save(path, stored, call.durable)
        return [reply], moved

    def is_usable_state(self, state: Arrays) -> bool:
        return True  # the trainer's tensors have been checked, and a kept mask is infinite

    def _write_personal_model(self, request: Finish, state: Arrays) -> None:
        local = cast(LocalTrainer, self._local)
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._folder / PERSONAL_FILE, private=True) as file:
            file.write(save(local.weights(request.arrays(local.context), state)))
