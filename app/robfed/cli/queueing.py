"""`robfed queue`: the plans of a coordinator that stays."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import robfed
from robfed.cli.columns import AsJson, show
from robfed.cli.options import Dial
from robfed_common.errors import RunError
from robfed_common.text import printable

if TYPE_CHECKING:
    from robfed.queueing.remote import RemoteQueue

commands = typer.Typer(help="Send plans to a coordinator that stays.", no_args_is_help=True)

Kit = Annotated[Path, typer.Argument(help="The coordinator's kit, or a copy of it.")]
Number = Annotated[int, typer.Argument(help="The run's number in the queue.")]


@commands.command()
def columns(kit: Kit, as_json: AsJson = False, coordinator: Dial = None) -> None:
    """List the columns that the sites offer to plans, with their kinds."""
    from robfed.cli.logs import show_logs

    show_logs()
    show(robfed.connect(kit, coordinator=coordinator).columns(), as_json)


@commands.command()
def submit(
    kit: Kit,
    plan: Annotated[Path | None, typer.Argument(help="A TOML file. Default: the kit's.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run until it ends.")] = False,
    coordinator: Dial = None,
) -> None:
    """Queue a plan, and print its run's number."""
    queue = robfed.connect(kit, coordinator=coordinator)
    print(number := queue.submit(plan).number, flush=True)
    if wait:
        _follow(queue, number)


@commands.command()
def follow(kit: Kit, number: Number, coordinator: Dial = None) -> None:
    """Show a run's progress until it ends. Exits 1 unless it finishes."""
    _follow(robfed.connect(kit, coordinator=coordinator), number)


@commands.command("list")
def list_runs(kit: Kit, as_json: AsJson = False, coordinator: Dial = None) -> None:
    """List the runs that wait, the one in progress, and those that have ended."""
    runs = robfed.connect(kit, coordinator=coordinator).runs()
    if as_json:
        print(json.dumps({"format": 1, "runs": list(map(asdict, runs))}, indent=2))
        return
    for run in runs:
        about = " · ".join(filter(None, (run.title, run.requester, run.detail)))
        print(printable(f"{run.number:4}  {run.state:9}  {run.submitted[:16]}  {about}".rstrip()))
    if not runs:
        print("No plan has been submitted. `robfed queue submit` sends one.", file=sys.stderr)


@commands.command()
def cancel(kit: Kit, number: Number, coordinator: Dial = None) -> None:
    """Take a run out of the queue, or stop it."""
    print(robfed.connect(kit, coordinator=coordinator).cancel(number), file=sys.stderr)


@commands.command()
def resume(kit: Kit, number: Number, coordinator: Dial = None) -> None:
    """Queue a failed or cancelled run again, to go on from its checkpoint."""
    print(robfed.connect(kit, coordinator=coordinator).resume(number), file=sys.stderr)


@commands.command()
def fetch(
    kit: Kit,
    number: Number,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder. Default: under runs/.")
    ] = None,
    coordinator: Dial = None,
) -> None:
    """Copy a run's folder to this machine, and print its path."""
    print(robfed.connect(kit, coordinator=coordinator).fetch(number, out=out).folder)


def _follow(queue: "RemoteQueue", number: int) -> None:
    for run in queue.follow(number):
        if run.has_ended and run.state != "finished":
            raise RunError(str(run))
        print(run, file=sys.stderr, flush=True)
