"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home", envvar="KINHASH_HOME", help="The folder that holds the state. Default: ~/.kinhash."
    ),
]
ByOption = Annotated[
    str | None, typer.Option("--by", help="Your name, for the audit log. Default: your login.")
]
StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")]
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
AttachedOption = Annotated[
    bool, typer.Option("--attached", hidden=True, help="Stop when standard input closes.")
]
