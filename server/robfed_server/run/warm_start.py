"""`start`: a model from a file, in place of the task's first one."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file

from robfed_common.arrays import Arrays
from robfed_common.errors import InputError
from robfed_common.saved_model.model_file import MODEL_FILE, read_model
from robfed_common.tasks.context import RunContext


def starting_file(path: Path) -> Path:
    """Returns the file that `start` names. A run's folder stands for its model."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file() or file.suffix not in (".npz", ".safetensors"):
        raise InputError(f"start = {path} is no run's folder, {MODEL_FILE} or .safetensors file.")
    return file


def starting_model(path: Path, context: RunContext) -> Arrays:
    """Reads a model, and refuses one that does not fit this run."""
    file, schema = starting_file(path), context.schema
    if file.suffix == ".npz":
        spec, model = read_model(file)
        if (spec.agreed.classes, spec.agreed.feature_names) != (
            schema.classes,
            schema.feature_names,
        ):
            raise InputError(f"The model in {file} has other classes or features than this run.")
    else:
        try:
            tensors = load_file(file)
        except (SafetensorError, TypeError) as error:  # NumPy has no bfloat16
            raise InputError(f"Cannot read {file}: {error}.") from error
        model = context.predictor.from_named_tensors(tensors)
    if misfit := context.predictor.misfit(model):
        raise InputError(f"The model in {file} {misfit}.")
    if not context.predictor.is_finite(model):
        raise InputError(f"The model in {file} is not finite.")
    return model
