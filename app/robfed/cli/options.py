"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting. An empty value restores its default."
    ),
]
RunOut = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The run's folder. Default: under runs/."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")]
