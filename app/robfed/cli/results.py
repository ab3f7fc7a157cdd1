"""`robfed predict` and `robfed report`."""

import csv
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from robfed.cli.options import Overrides
from robfed_common.errors import InputError

commands = typer.Typer()


@commands.command()
def predict(
    run: Annotated[Path, typer.Argument(help="A run's folder, or its model.npz.")],
    file: Annotated[Path, typer.Argument(help="A table of raw rows. It needs no labels.")],
    numbered: Annotated[
        bool, typer.Option("--numbered", help="Add a last column: each row's number in FILE.")
    ] = False,
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read FILE with this site's own settings.")
    ] = None,
    overrides: Overrides = None,
    factory: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="The code of a custom problem.")
    ] = None,
) -> None:
    """Print each row's class and probabilities, or its number, as CSV.

    FILE is read with the run's [data] settings, unless --set changes them.
    """
    from robfed.cli.logs import show_logs
    from robfed.model import Model, prediction_table, read_raw_rows
    from robfed.results import open_model, site_amendments
    from robfed_common.saved_model.model_file import SavedModel

    show_logs()
    spec, arrays = open_model(run, factory, _data_settings(overrides or []))
    if (own := site_amendments(run, site, file)) is not None:
        spec = spec.model_copy(update={"tables": spec.tables.amended(own)})
    records = read_raw_rows(spec, file)
    predictions = prediction_table(Model(SavedModel(spec, arrays)), records)

    numbers = ["row", *records.numbers.tolist()]
    table = zip(predictions, numbers, strict=True)
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as output:
        writer = csv.writer(output, lineterminator="\n")
        writer.writerows([*cells, *[number] * numbered] for cells, number in table)


@commands.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs' folders.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: RUN/report.html, or comparison.html."),
    ] = None,
) -> None:
    """Write one self-contained page for a run, or a comparison of several."""
    from robfed.report.writing import write_report

    print(write_report(runs, out))


def _data_settings(overrides: list[str]) -> dict[str, Any]:
    from robfed.config.assignments import parse_override

    settings = {}
    for key, value in map(parse_override, overrides):
        if not key.startswith("data."):
            raise InputError(f"Cannot set {key}: only [data] keys apply, such as data.delimiter.")
        settings[key.removeprefix("data.")] = value
    return settings
