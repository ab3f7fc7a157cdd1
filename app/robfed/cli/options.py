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
Dial = Annotated[
    str | None,
    typer.Option("--coordinator", metavar="HOST:PORT", help="Dial this, not the kit's address."),
]
Web = Annotated[
    str | None,
    typer.Option("--web", metavar="PORT", help="Serve a page on this machine. 0 is any free port."),
]
Insecure = Annotated[
    bool,
    typer.Option("--insecure", help="Plain text with no proof of names. Both ends must agree."),
]
