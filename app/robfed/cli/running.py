"""`robfed run`, `robfed check` and `robfed examples`."""

from contextlib import ExitStack
from typing import Annotated, Literal

import typer

from robfed import examples as built_in
from robfed.cli.checking import check
from robfed.cli.columns import columns
from robfed.cli.options import Overrides, Resume, RunOut, Web
from robfed_common.errors import InputError

commands = typer.Typer()


@commands.command()
def run(
    config: Annotated[
        str | None, typer.Argument(help="A TOML file or an example's name. Default: the demo.")
    ] = None,
    out: RunOut = None,
    overrides: Overrides = None,
    transport: Annotated[
        Literal["grpc", "memory"], typer.Option(help="Client processes, or all in this one.")
    ] = "grpc",
    resume: Resume = False,
    web: Web = None,
) -> None:
    """Run a whole federation on this machine."""
    from robfed.cli.display import watching
    from robfed.cli.logs import show_logs
    from robfed.config.loading import fresh_folder, load_config
    from robfed.simulation.running import simulate
    from robfed_common.wire.allocator import recycle_memory
    from robfed_server.run.observer import Observer

    if resume and out is None:
        raise InputError("--resume needs the run's folder. Name it with --out.")
    folder = out or fresh_folder(config)
    if resume and config is None and (folder / "config.toml").exists():
        config = str(folder / "config.toml")
    show_logs(membership=False)
    settings = load_config(config, overrides or ())
    if transport == "grpc":
        recycle_memory()
    with ExitStack() as stack:
        observers: list[Observer] = []
        if web:
            from robfed.web.coordinator import CoordinatorPage

            page = CoordinatorPage()
            stack.enter_context(page.shown(web))
            observers.append(page.watch)
        observers.append(stack.enter_context(watching(settings.rounds, folder, membership=False)))
        simulate(settings, folder, transport=transport, resume=resume, observers=observers)


commands.command()(check)
commands.command()(columns)


@commands.command()
def examples(name: Annotated[str | None, typer.Argument(help="The one to print.")] = None) -> None:
    """List the built-in examples, or print one to start from."""
    if name is not None:
        print(built_in.text(name), end="")
        return
    width = max(map(len, built_in.names()))
    for each in built_in.names():
        print(f"{each:{width}}  {built_in.purpose(each)}")
