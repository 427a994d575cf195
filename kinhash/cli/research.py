"""`kinhash demo | simulate`: whole federations on this machine."""

import logging
import re
import shlex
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
) -> None:
    """Run a whole federation on made-up data, and show each kind of query."""
    from kinhash.demo import people, tour

    if not write:
        return tour.tour()
    written = people.write(write)
    say(f"Wrote a study and three exports of generated people to {write}.")
    return say(f"Next: kinhash simulate {shlex.join(map(str, written))}")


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
        homes = {name: site.home for name, site in federation.items()}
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
