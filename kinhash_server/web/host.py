"""Runs an application at the address that its options give."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from kinhash_protocol.errors import SetupError
from kinhash_server.web import address
from kinhash_server.web.access import Access

log = logging.getLogger(__name__)

_ANY_PORT = "127.0.0.1:0"
_RENEW_SECONDS = 60


@dataclass(frozen=True)
class WebOptions:
    """Where to listen, the certificate chain and its key, and the address that browsers use."""

    listen: str | None = None
    tls_files: tuple[Path, Path] | None = None
    public_url: str | None = None


class Host:
    """With no options, as in a simulation, it starts on any free port when a link is first asked for.

    Messages call the application `name`, and its options `option`, with -cert, -key and -url after it.
    """

    def __init__(
        self,
        build: Callable[[address.Address], ASGIApp],
        access: Access,
        options: WebOptions | None,
        *,
        name: str,
        option: str,
        default: str,
    ) -> None:
        self._build, self._access, self._options = build, access, options or WebOptions(_ANY_PORT)
        self._name, self._option, self._default = name, option, default
        self._url = ""
        self._stack = AsyncExitStack()
        self._starting = asyncio.Lock()

    async def link(self, by: str, enrol_first: bool = False) -> str:
        """A link that logs `by` in or, with `enrol_first` and nobody to manage accounts, makes one."""
        enrols = enrol_first and not self._access.accounts.has_manager
        return f"{await self.start()}/{'enrol' if enrols else 'link'}/{self._access.new_link(by, enrols)}"

    async def start(self) -> str:
        async with self._starting:
            self._url = self._url or await self._serve()
        return self._url

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _serve(self) -> str:
        options, files = self._options, self._options.tls_files
        listen = options.listen or self._default
        address.check(listen, options.public_url, self._option, tls=bool(files))
        if files:
            _check(files)
        from kinhash_server.web import server  # a single command has no use for uvicorn

        try:
            listener = server.bind(listen)
        except SetupError:
            if options.listen or options.public_url:
                raise
            listener = server.bind(_ANY_PORT)
            log.warning(
                "%s is taken, so the %s takes a free port. %s picks one.", listen, self._name, self._option
            )
        self._stack.enter_context(listener)
        port, certificate = listener.getsockname()[1], files[0] if files else None
        place = address.find(listen, port, options.public_url, certificate, self._option)
        config = await self._stack.enter_async_context(
            server.serving(self._on_first_visit(place), listener, files)
        )
        if config.ssl and files:
            self._stack.callback(asyncio.create_task(_renew(config.ssl, files)).cancel)
        log.info("Serving the %s at %s", self._name, place.url)
        return place.url

    def _on_first_visit(self, place: address.Address) -> ASGIApp:
        """Pages are slow to load: a start must not wait for them, nor the loop that carries queries."""
        built: asyncio.Task[ASGIApp] | None = None

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            nonlocal built
            built = built or asyncio.create_task(asyncio.to_thread(self._build, place))
            await (await built)(scope, receive, send)

        return app


def _check(files: tuple[Path, Path]) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password=b"")
    except OSError as error:
        raise SetupError(
            f"{files[0]} and {files[1]} are not a PEM certificate and its key: {error}"
        ) from None


async def _renew(context: ssl.SSLContext, files: tuple[Path, Path]) -> None:
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        try:
            _check(files)  # a load that fails halfway would spoil the context in use
            context.load_cert_chain(*files, password=b"")
        except (SetupError, OSError) as error:
            log.warning("%s. The last certificate stays in use.", error)
