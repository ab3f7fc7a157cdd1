"""The `robfed` command. Each subcommand imports what it needs when it runs, to keep help quick."""

import os
import signal
import sys

import typer

from robfed.cli import deploying, operating, research, results, running
from robfed_common.errors import RobfedError

app = typer.Typer(
    help="Federated optimisation that keeps working when some participants lie.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(running.commands)
app.add_typer(deploying.commands)
app.add_typer(operating.commands)
app.add_typer(results.commands)
app.add_typer(research.commands)


def main() -> None:
    # Container runtimes stop a process with SIGTERM; it should checkpoint as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # gRPC would log a line for each failed handshake, and any stranger can cause those.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    try:
        app(prog_name="robfed")
    except RobfedError as error:
        print(f"robfed: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"robfed: {where}{error.strerror or error}.", file=sys.stderr)
        sys.exit(RobfedError.exit_status)
