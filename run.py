"""Sets Kinhash up in .venv beside this file, with nothing but Python 3.11 or later, and runs it.

python3 run.py demo      the demo
python3 run.py test      the tests; further arguments go to pytest
python3 run.py lint      ruff, mypy, import-linter and buf
python3 run.py ...       any other kinhash command
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LINTERS = [
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["mypy"],
    ["lint-imports"],
    ["buf", "lint", "proto"],
]


def run(program, *arguments, folder=None):
    if code := subprocess.call([PROGRAMS / program, *arguments], cwd=folder):
        sys.exit(code)


def install(extras):
    """Only when the dependencies or the protocol have changed since the last time."""
    sources = [ROOT / "pyproject.toml", *sorted(ROOT.glob("proto/**/*.proto"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamp = ENVIRONMENT / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(
        "Installing into .venv, which takes a minute or two the first time ...", file=sys.stderr, flush=True
    )
    if not any(PROGRAMS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True)
    run(
        "python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "-e",
        f".{extras}",
        folder=ROOT,
    )
    stamp.write_text(digest)


def main(command="--help", *arguments):
    if command == "test":
        install("[test]")
        run("python", "-m", "pytest", "-n", "4", *arguments, folder=ROOT)
    elif command == "lint":
        install("[test,lint]")
        for linter in LINTERS:
            run(*linter, folder=ROOT)
    else:
        install("")
        run("python", "-m", "kinhash", command, *arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Kinhash needs Python 3.11 or later.")
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
