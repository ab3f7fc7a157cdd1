"""A model as named tensors, for `load_state_dict`."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from robfed_common.arrays import Arrays
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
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


def read_schema(path: Path) -> Schema | None:
    """Returns the schema in a file's metadata, or None if robfed did not write the file."""
    try:
        with safe_open(path, "numpy") as file:
            about = (file.metadata() or {}).get("robfed")
        if about is None:
            return None
        fields = dict(json.loads(about))
        fields.pop("format", None)
        return Schema.model_validate_json(json.dumps(fields))
    except SafetensorError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} has damaged metadata, or is from a later release.") from error
