"""What a run leaves behind."""

import html
import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from robfed.config.clients import SiteSettings
from robfed.model import Model
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError
from robfed_common.saved_model.model_file import ModelSpec, SavedModel, read_model
from robfed_common.settings.files import read_toml, validate
from robfed_common.settings.plugins import load_function
from robfed_server.run.folder import read_json

# The `[data]` keys that training fixed in the model. They no longer affect how a file is read.
_AGREED = ("categorical", "categories", "classes", "fills", "label_type", "scales")


def load_model(
    run: str | PathLike[str], *, factory: str | None = None, data: Mapping[str, Any] | None = None
) -> Model:
    """Loads a trained model from a run's folder, or from its `model.npz` alone.

    A custom problem predicts only with the `factory` that the caller names. Rows are read with the
    run's `[data]` settings, as amended by `data`, where None restores a default.
    """
    return Model(open_model(Path(run), factory, data or {}))


def open_model(run: Path, factory: str | None, data: Mapping[str, Any]) -> SavedModel:
    is_file = run.suffix == ".npz" and not run.is_dir()
    if not is_file and not (run / "model.npz").is_file():
        raise InputError(f"{run} is not a run's folder: it has no model.npz.")
    if (run / "summary.json").is_file() and Result(run).summary.get("status") == "contested":
        raise InputError(
            f"{run} ended as contested, so its model cannot be trusted. To use it all the same, "
            f"name {run / 'model.npz'}."
        )
    spec, arrays = read_model(run if is_file else run / "model.npz")
    amended = {"task": _named_task(spec, factory), "tables": _tables(spec, data)}
    return SavedModel(spec.model_copy(update=amended), arrays)


def site_amendments(run: Path, name: str | None, file: Path) -> SiteSettings | None:
    """Returns the settings of the named site.

    With no name, it returns those of the site that trained on this very file, or None.
    """
    config = run / "config.toml"
    listed = read_toml(config).get("clients", {}).get("sites", ()) if config.is_file() else ()
    sites = [validate(SiteSettings, site, origin=str(config), folder=run) for site in listed]
    if name is None:
        return next((s for s in sites if file.resolve() in (s.file, s.validation)), None)
    if found := [site for site in sites if site.name == name]:
        return found[0]
    raise InputError(
        f"{run} lists no site {name!r}. A site that joined has its settings in its own model.npz."
    )


def _named_task(spec: ModelSpec, factory: str | None) -> object:
    if factory is None:
        return spec.task
    if spec.task.code is None:
        raise InputError('A factory is for models with task.kind = "custom".')
    table = spec.task.model_dump() | {"factory": factory}
    task = validate(type(spec.task), table, origin="factory", folder=Path())
    load_function(str(task.code))
    return task


def _tables(spec: ModelSpec, data: Mapping[str, Any]) -> TableSettings:
    if spent := [key for key in data if key in _AGREED]:
        raise InputError(f"data.{spent[0]} is part of the model, and cannot change after training.")
    table = {k: v for k, v in (spec.tables.model_dump() | dict(data)).items() if v is not None}
    return validate(TableSettings, table, origin="data", folder=Path())


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the lines of one of a run's `.jsonl` files."""
    try:
        with path.open("rb") as file:
            yield from (dict(json.loads(line)) for line in file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error


class Result:
    """A run's folder. Each part is read when it is first used."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).absolute()

    def __repr__(self) -> str:
        return f"Result({str(self.folder)!r})"

    def _repr_html_(self) -> str | None:
        """Shows the run's report in a notebook, in a frame that keeps its style to itself."""
        if not (report := self.folder / "report.html").is_file():
            return None
        page = html.escape(report.read_text("utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:48em;border:0"></iframe>'

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Returns the contents of `summary.json`."""
        return read_json(self.folder / "summary.json")

    @property
    def metrics(self) -> Metrics:
        return dict(self.summary["metrics"])

    @property
    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """Returns the study's and the validation's tables, by name.

        `pandas.DataFrame` takes each as it is.
        """
        names = "validation", "calibration", "validation_summary"
        scores = {key: self.summary[key] for key in names if key in self.summary}
        return {**self.summary.get("study", {}).get("tables", {}), **scores}

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """Returns the lines of `metrics.jsonl`."""
        return list(read_lines(self.folder / "metrics.jsonl"))

    @cached_property
    def model(self) -> Model:
        return load_model(self.folder)
