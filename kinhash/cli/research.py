"""`kinhash demo | simulate`: whole federations on this machine."""

import logging
import re
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from kinhash.cli import lifetime
from kinhash.cli.options import StudyFile
from kinhash.cli.printing import JsonOption, print_json, print_table, say, working
from kinhash_protocol.errors import StudyError

app = typer.Typer()

SiteFiles = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...", help="One export for each site, which is named after it; or SITE=DATA."
    ),
]


@app.command()
def demo(
    write: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Only write the made-up study and exports here.")
    ] = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Stay up, and print a link to each site's pages and the console.")
    ] = False,
) -> None:
    """Run a whole federation on made-up data, and show each kind of query."""
    if serve:
        if write:
            raise StudyError("--write only writes files, and --serve needs none. Give one of them.")
        return _serve_demo()
    from kinhash.demo import people, tour

    if not write:
        return tour.tour()
    written = people.write(write)
    say(f"Wrote a study and three exports of generated people to {write}.")
    return say(f"Next: kinhash simulate {shlex.join(map(str, written))}")


def _serve_demo() -> None:
    stop = lifetime.prepare(level=logging.WARNING)
    from kinhash.demo.serving import serving

    with ExitStack() as stack:
        with working("Enrolling three hospitals, and building the study"):
            federation = stack.enter_context(serving())
        say("Kinhash demo. Every person in it is GENERATED: no real patient appears.")
        say("Each link logs you in once. At a hospital you are its steward, who sees every page.\n")
        for name, site in federation.items():
            say(f"{name:8} {site.page_url}")
        say(f"{'console':8} {federation.console_url}")
        say("\nAt north, find patient north-1267, ask another hospital, and answer the waiting referral.")
        say(f"For a new link: kinhash node pages --home {shlex.quote(str(federation['north'].home))}")
        say("Press Ctrl-C to stop. Nothing is kept.")
        lifetime.wait(stop)


@app.command()
def simulate(
    study: StudyFile,
    data: SiteFiles,
    home: Annotated[
        Path | None, typer.Option(help="Keep the state here, and resume it. Default: temporary.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a federation on this machine, until stopped. Query it with each site's --home."""
    from kinhash.api import simulation

    with working("Reading the data and building"):
        federation = simulation.simulate(study, named_sites(data), home)
    with federation:
        stop = lifetime.prepare(level=logging.WARNING)
        homes = {name: client.home.path for name, client in federation.nodes.items()}
        first = next(iter(federation.values()))
        hub = federation.coordinator.home.path
        if as_json:
            print_json(
                {
                    "study": first.study,
                    "sites": homes,
                    "coordinator": hub,
                    "console_url": federation.console_url,
                }
            )
        else:
            places = homes | {"coordinator": hub}
            rows = [
                {"party": name, "use": f"--home {shlex.quote(str(path))}"} for name, path in places.items()
            ]
            print_table(rows, f"Study {first.study} is ready.\n")
            say(f"\nConsole: {federation.console_url}")
            say(f"Try, in another terminal: kinhash cluster {first.study} {rows[0]['use']}")
            say("Press Ctrl-C to stop.")
        lifetime.wait(stop)


def named_sites(arguments: list[str]) -> dict[str, str]:
    sites: dict[str, str] = {}
    for argument in arguments:
        given = re.fullmatch(r"([\w.-]+)=(.+)", argument)
        if given and not Path(argument).exists():
            name, data = given[1], given[2]
        else:
            stem = Path(Path(argument).absolute().name.removesuffix(".gz")).stem
            name, data = (
                re.sub(r"[^A-Za-z0-9_.-]+", "-", stem).strip("-_.")[:63] or f"site{len(sites) + 1}",
                argument,
            )
        if name in sites:
            raise StudyError(f"Two files would both be site {name!r}. Name them, like north={data}.")
        sites[name] = data
    return sites
