"""The plain HTTP port for probes and Prometheus. It is served by the loop that does the side's real work."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from kinhash.hosting import web
from kinhash_protocol.errors import describe_fault

log = logging.getLogger(__name__)
Problems = Callable[[], Awaitable[list[str]]]


@asynccontextmanager
async def serving(
    address: str, problems: Problems, metrics: Callable[[], Iterator[Metric]]
) -> AsyncIterator[None]:
    class Own(Collector):
        def collect(self) -> Iterator[Metric]:
            return metrics()

    registry = CollectorRegistry()
    registry.register(Own())
    ProcessCollector(registry=registry)

    async def reply(method: str, path: str) -> tuple[int, str]:
        if method not in ("GET", "HEAD"):
            return 405, "Use GET.\n"
        if path == "/healthz":
            return 200, "alive\n"
        if path == "/readyz":
            found = await problems()
            return (503, "".join(f"{problem}\n" for problem in found)) if found else (200, "ready\n")
        if path == "/metrics":
            return 200, generate_latest(registry).decode()
        return 404, "This port serves /healthz, /readyz and /metrics.\n"

    async def app(scope: dict[str, Any], _: object, send: Callable[[Any], Awaitable[None]]) -> None:
        try:
            status, text = await reply(scope["method"], scope["path"])
        except Exception as error:
            log.error("%s", describe_fault(error))
            status, text = 500, "Internal error; the log has its place.\n"
        body = text.encode()
        headers = [
            (b"content-type", b"text/plain; version=0.0.4; charset=utf-8"),
            (b"content-length", b"%d" % len(body)),
        ]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    with web.bind(address) as listener:
        async with web.serving(app, listener):
            log.info(
                "Serving /healthz, /readyz and /metrics at http://%s:%d",
                address.rpartition(":")[0],
                listener.getsockname()[1],
            )
            yield
