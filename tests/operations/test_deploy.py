"""What is in deploy/ and the two guides must match the program. The images themselves are not built here."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from typer.main import get_command

from kinhash.cli import app
from kinhash.hosting import node
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import NotFoundError
from tests.kit import eventually
from tests.operations.servers import DEPLOY, command, free_port

ROOT = DEPLOY.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"]
FILES = [*filter(Path.is_file, DEPLOY.rglob("*")), ROOT / "docs/hospital-it.md", ROOT / "docs/operator.md"]
TEXT = "\n".join(file.read_text() for file in FILES)


@pytest.mark.parametrize(
    ("file", "wanted"),
    [
        ("requirements.txt", PROJECT["project"]["dependencies"] + EXTRAS["postgres"] + EXTRAS["stats"]),
        ("build-requirements.txt", PROJECT["build-system"]["requires"]),
    ],
    ids=["to run", "to build"],
)
def test_the_pins_satisfy_the_project_and_all_have_hashes(file, wanted):
    lines = (DEPLOY / "image" / file).read_text().replace("\\\n", "").splitlines()
    pins = [re.fullmatch(r"(\S+)==(\S+)( +--hash=sha256:\w{64})+", line) for line in lines if line[0] != "#"]
    assert all(pins)
    versions = {pin[1]: pin[2] for pin in pins}
    for requirement in map(Requirement, wanted):
        version = versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"run deploy/image/pin.sh for {requirement}"


def test_the_chart_has_the_project_s_version():
    chart = (DEPLOY / "helm/kinhash-coordinator/Chart.yaml").read_text()
    assert f"appVersion: {PROJECT['project']['version']}\n" in chart


def test_every_variable_is_one_that_the_program_reads():
    def variables(group):
        yield from (parameter.envvar for parameter in group.params)
        for child in getattr(group, "commands", {}).values():
            yield from variables(child)

    used = set(re.findall(r"KINHASH_[A-Z_]+", TEXT))
    assert used - set(variables(get_command(app))) == {"KINHASH_DATABASE_URL"}  # which has no option


def test_every_command_and_option_exists():
    plain = TEXT.replace('", "', " ").replace('"]', "")  # the Dockerfile's commands are JSON
    lines = re.findall(r"(?<![\w/:-])kinhash ((?:node|coordinator|demo|similar) [^`|>#\n]*)", plain)
    assert "node health --ready" in lines
    for line in lines:
        found, words = get_command(app), line.split()
        while hasattr(found, "commands"):
            assert words and words[0] in found.commands, line
            found = found.commands[words.pop(0)]
        options = {name for parameter in found.params for name in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= options, line


def test_the_coordinator_s_start_script_sets_up_once_and_stops_cleanly(tmp_path):
    home, script = Home(tmp_path / "home", "coordinator"), ["sh", DEPLOY / "image/start-coordinator.sh"]
    settings = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "KINHASH_HOME": str(home.path),
        "KINHASH_CONSOLE": "127.0.0.1:0",
    }
    for first in ({"KINHASH_ADDRESS": f"127.0.0.1:{free_port()}"}, {}):
        with subprocess.Popen(script, env=settings | first) as process:
            try:
                eventually(lambda: process.poll() is not None or Client(home).is_running(), 90)
                if first:
                    invite = Client(home).call("invite", site="north", by="tester")
                else:
                    node.join(Home(tmp_path / "north", "node"), invite, "tester")
            finally:
                process.terminate()
        assert process.returncode == 0


def test_a_first_start_with_no_invite_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("kinhash.cli.lifetime.prepare", lambda **_: None)
    monkeypatch.setenv("KINHASH_INVITE_FILE", str(tmp_path / "invite"))
    for name in ("serve", "doctor"):
        with pytest.raises(NotFoundError, match=r"cannot read its invite from .*Put the operator's invite"):
            command("node", name, "--home", tmp_path / "home")
