"""Runs the doctor's steps for a home, beside its node if that is running."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from sqlalchemy import select

from kinhash.hosting import background
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash.hosting.invites import first_invite
from kinhash.hosting.state import databases
from kinhash.hosting.state.locking import RunningError, locked
from kinhash_protocol.addresses import split_address
from kinhash_protocol.errors import NotFoundError, RefusedError, UnavailableError
from kinhash_protocol.invite import read_invite
from kinhash_protocol.signing import Identity
from kinhash_server.storage import database
from platform_node.doctor import checks
from platform_node.doctor.probe import Probe
from platform_node.network.dialling import Route
from platform_node.storage import schema
from platform_node.storage.builds import LIVE

# Every release has these columns, so a home can be checked before it is migrated.
_LIVE_BUILDS = select(*schema.builds.c["study", "fingerprint", "manifest", "source", "mapping"]).where(
    schema.builds.c.standing.in_(LIVE)
)


class Doctor:
    """Checks each step from a home, or from an invite, to the coordinator; then exports and studies."""

    def __init__(
        self,
        home: Home,
        invite: str | None = None,
        proxy: str | None = None,
        address: str | None = None,
        invite_file: str | None = None,
    ) -> None:
        """`proxy`, `address` and `invite_file` are as for `node serve`."""
        self._home, settings, self._builds = home, {}, []
        self._upgraded = True
        with suppress(NotFoundError), databases.looked_at(home, older_too=True) as connection:
            settings = database.settings_in(connection, schema.settings)
            self._builds = [dict(row) for row in connection.execute(_LIVE_BUILDS).mappings()]
            versions = databases.SCHEMAS["node"]
            self._upgraded = versions.stored_version(connection) == versions.versions[-1]
        self._forgotten: set[bytes] | None = None  # known after a login
        self._reported: list[str] = []  # by the running node
        self._identity = None
        if invite_file and not invite and "site" not in settings:
            invite = first_invite(Path(invite_file))
        if invite:
            invited = read_invite(invite)
            self._site, self.route = invited.site, Route.of_invite(invited, proxy)
        elif "site" in settings:
            split_address(address := address or settings["address"])
            proxy = settings.get("proxy") if proxy is None else proxy
            self._site, self.route = settings["site"], Route(address, settings["trusted_ca"], proxy)
        else:
            raise NotFoundError(
                f"No node has joined in {home.path}. Check --home, or give --invite to test before joining."
            )
        # The home's keys are for its own coordinator alone.
        if (settings.get("site"), settings.get("trusted_ca")) == (self._site, self.route.trusted_ca):
            self._identity = Identity(self._site, bytes.fromhex(settings["secret"]))
        self.probe = Probe(self.route)

    def findings(self) -> Iterator[checks.Finding]:
        probe = self.probe
        yield from checks.in_order(
            {
                "name": probe.name,
                "port": probe.port,
                "proxy": probe.proxy,
                "certificate": probe.certificate,
                "HTTP/2": lambda: background.run(
                    checks.check_stream(self.route, self._site, speaks_http2=probe.speaks_http2)
                ),
                "login": self._login if self._identity else "not joined yet; the invite is still unused",
            }
        )
        exports = [build for build in self._builds if build["source"]]
        data = partial(checks.check_data, exports)
        yield from checks.in_order({"data": data if exports else "no export is approved"})
        yield self._studies()

    def _login(self) -> str:
        assert self._identity
        if not self._upgraded:  # the earlier release may be running, and cannot be asked
            raise RefusedError(
                "This node needs upgrading: an earlier release of Kinhash last ran in its home. Back it up, "
                "stop it if it is running, and start it with this release."
            )
        # With the home's lock, no node is running or can start, so this login replaces no stream.
        with suppress(RunningError), locked(self._home):
            builds = [build["fingerprint"] for build in self._builds]
            self._forgotten = background.run(checks.forgotten_builds(self.route, self._identity, builds))
            return f"logged in as site {self._site}; the node is not running"
        with closing(Client(self._home)) as node:
            status = node.call("status")
            if not status["connected"]:
                raise UnavailableError(f"The running node is not logged in. It says: {status['problems'][0]}")
            self._forgotten, self._reported = set(), node.call("problems")
        return f"the running node is logged in as site {status['site']}"

    def _studies(self) -> checks.Finding:
        """A build from an earlier release is named even if the coordinator could not be asked."""
        check = partial(checks.check_studies, self._builds, self._forgotten or (), self._reported)
        (finding,) = checks.in_order({"studies": check if self._builds else "no study is approved"})
        if finding.result == "ok" and self._forgotten is None:
            return checks.Finding("studies", "skipped", "needs the login step")
        return finding
