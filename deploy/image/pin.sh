#!/bin/sh
# Pins what pyproject.toml asks for, with hashes. It needs uv. Pass --upgrade to move to the newest versions.
set -eu
cd "$(dirname "$0")/../.."

pin() {
  uv pip compile --quiet --generate-hashes --only-binary :all: --python-version 3.11 --python-platform linux \
    --no-annotate --custom-compile-command deploy/image/pin.sh "$@"
}

pin "$@" pyproject.toml --extra postgres --extra stats -o deploy/image/requirements.txt
python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
  pin "$@" - -o deploy/image/build-requirements.txt
