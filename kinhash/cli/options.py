"""Arguments and options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kinhash_protocol.errors import SetupError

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


def read_password() -> str:
    """Never an argument, which every user of the machine could read."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline(1_024).removeprefix("\ufeff").rstrip("\r\n")


def tls_files(option: str, certificate: Path | None, key: Path | None) -> tuple[Path, Path] | None:
    if bool(certificate) != bool(key):
        raise SetupError(f"Give both --{option}-cert and --{option}-key.")
    return (certificate, key) if certificate and key else None
