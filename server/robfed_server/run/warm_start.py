"""`start`: a model from a file, in place of the task's first one."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file

from robfed_common.arrays import Arrays
from robfed_common.data.schema import NumberColumn, Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, quote
from robfed_common.errors import InputError
from robfed_common.saved_model.model_file import MODEL_FILE, read_model
from robfed_common.saved_model.safetensors_file import read_schema
from robfed_common.tasks.context import RunContext
from robfed_common.trainer.settings import PLACEHOLDERS


def starting_file(path: Path) -> Path:
    """Returns the file that `start` names. A run's folder stands for its model."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file() or file.suffix not in (".npz", ".safetensors"):
        raise InputError(f"start = {path} is no run's folder, {MODEL_FILE} or .safetensors file.")
    return file


def starting_schema(path: Path, agreed: Schema, tables: TableSettings) -> Schema:
    """Returns the agreed schema with the saved model's scales, on which its weights rest.

    Missing numbers are filled as that model filled them, unless `data.fills` says otherwise.
    """
    file = starting_file(path)
    saved = read_model(file).spec.agreed if file.suffix == ".npz" else read_schema(file)
    if saved is None or saved == PLACEHOLDERS:  # robfed did not encode that model's rows
        return agreed
    if (saved.classes, saved.feature_names) != (agreed.classes, agreed.feature_names):
        raise InputError(f"The model in {file} has other classes or features than this run.")
    scaled, filled = set(map(column_key, tables.scales)), set(map(column_key, tables.fills))

    def as_saved(column: NumberColumn, old: NumberColumn) -> NumberColumn:
        key = column_key(column.name)
        if key in scaled and (column.mean, column.deviation) != (old.mean, old.deviation):
            raise InputError(
                f"The model in {file} has {quote(column.name)} on the scale "
                f"[{old.mean}, {old.deviation}], and data.scales gives another. Remove that "
                "entry, or train without `start`."
            )
        fill = column.fill if key in filled else old.fill
        return column.model_copy(
            update={"mean": old.mean, "deviation": old.deviation, "fill": fill}
        )

    numbers = {column.name: column for column in saved.columns if column.kind == "number"}
    columns = tuple(
        as_saved(column, numbers.get(column.name, column)) if column.kind == "number" else column
        for column in agreed.columns
    )
    target = agreed.target and saved.target and as_saved(agreed.target, saved.target)
    return agreed.model_copy(update={"columns": columns, "target": target})


def starting_model(path: Path, context: RunContext) -> Arrays:
    """Reads a model, and refuses one whose arrays do not fit this run."""
    file = starting_file(path)
    if file.suffix == ".npz":
        model = read_model(file).arrays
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
