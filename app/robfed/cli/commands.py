"""The subcommands. Each imports what it needs when it runs, to keep help quick."""

from typing import Annotated

import typer

from robfed.cli import deploying, operating, queueing, research, results, running, stewarding

app = typer.Typer(
    help="Federated optimisation that keeps working when some participants lie.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(running.commands)
app.add_typer(deploying.commands)
app.add_typer(stewarding.commands)
app.add_typer(operating.commands)
app.add_typer(queueing.commands, name="queue")
app.add_typer(results.commands)
app.add_typer(research.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from robfed_common.version import VERSION

        print(f"robfed {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
