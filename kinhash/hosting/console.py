"""Runs the operator's console beside a coordinator."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from coordinator.console import address
from coordinator.console.access import Access
from coordinator.coordinator import Coordinator
from kinhash_protocol.errors import StudyError, UnavailableError

log = logging.getLogger(__name__)

DEFAULT_ADDRESS = "127.0.0.1:7444"
_ANY_PORT = "127.0.0.1:0"
_RENEW_SECONDS = 60
_App = Callable[..., Awaitable[None]]


@dataclass(frozen=True)
class ConsoleOptions:
    listen: str | None = None
    tls_files: tuple[Path, Path] | None = None
    public_url: str | None = None


class Console:
    """With no options, as in a simulation, it starts on any free port when a link is first asked for."""

    def __init__(self, coordinator: Coordinator, access: Access, options: ConsoleOptions | None) -> None:
        self._coordinator, self._access = coordinator, access
        self._options = options or ConsoleOptions(_ANY_PORT)
        self._url = ""
        self._stack = AsyncExitStack()
        self._starting = asyncio.Lock()

    async def link(self, by: str, enrol_first: bool = False) -> str:
        """A link that logs `by` in or, with `enrol_first` and no operators yet, makes the first one."""
        url, maker = await self.start(), self._access.session_for(by)
        if enrol_first and not self._access.operators.hashes:
            return f"{url}/enrol/{self._access.new_link(maker, enrols='')}"
        return f"{url}/link/{self._access.new_link(maker)}"

    async def start(self) -> str:
        async with self._starting:
            self._url = self._url or await self._serve()
        return self._url

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _serve(self) -> str:
        options, files = self._options, self._options.tls_files
        listen = options.listen or DEFAULT_ADDRESS
        address.check(listen, options.public_url, tls=bool(files))
        if files:
            _check(files)
        from kinhash.hosting import web

        try:
            listener = web.bind(listen)
        except UnavailableError:
            if options.listen or options.public_url:
                raise
            listener = web.bind(_ANY_PORT)
            log.warning("%s is taken, so the console takes a free port. --console picks one.", listen)
        self._stack.enter_context(listener)
        place = address.find(
            listen, listener.getsockname()[1], options.public_url, files[0] if files else None
        )
        app = self._on_first_visit(place)
        config = await self._stack.enter_async_context(web.serving(app, listener, files))
        if config.ssl and files:
            self._stack.callback(asyncio.create_task(_renew(config.ssl, files)).cancel)
        log.info("Serving the console at %s", place.url)
        return place.url

    def _on_first_visit(self, place: address.Address) -> _App:
        """FastAPI is slow to load: a start must not wait for it, nor the loop that routes queries."""

        def load() -> _App:
            from coordinator.console.app import make_app

            return make_app(self._coordinator, self._access, place)

        pages: _App | None = None

        async def app(scope: object, receive: object, send: object) -> None:
            nonlocal pages
            pages = pages or await asyncio.to_thread(load)
            await pages(scope, receive, send)

        return app


def _check(files: tuple[Path, Path]) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password=b"")
    except OSError as error:
        raise StudyError(
            f"{files[0]} and {files[1]} are not a PEM certificate and its key: {error}"
        ) from None


async def _renew(context: ssl.SSLContext, files: tuple[Path, Path]) -> None:
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        try:
            _check(files)  # a load that fails halfway would spoil the context in use
            context.load_cert_chain(*files, password=b"")
        except (StudyError, OSError) as error:
            log.warning("%s. The console's last certificate stays in use.", error)
