"""A model as named tensors, for `load_state_dict`."""

import json
from pathlib import Path

from safetensors.numpy import save

from robfed_common.arrays import Arrays
from robfed_common.files.storage import replacing
from robfed_common.tasks.context import RunContext

SAFETENSORS_FILE = "model.safetensors"
FORMAT = 1


def write_safetensors(folder: Path, context: RunContext, model: Arrays) -> None:
    """Writes `model.safetensors`, if the problem names its tensors.

    The metadata say what the inputs and outputs mean.
    """
    if not (tensors := context.predictor.named_tensors(model)):
        return
    about = {"format": FORMAT, **context.schema.model_dump(mode="json")}
    with replacing(folder / SAFETENSORS_FILE) as file:
        file.write(save(tensors, {"robfed": json.dumps(about)}))
