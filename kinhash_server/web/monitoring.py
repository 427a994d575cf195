"""The plain HTTP port for probes and Prometheus. It is served by the loop that does the side's real work."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from kinhash_protocol.errors import describe_fault
from kinhash_server.web import server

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

    async def reply(request: Request) -> Response:
        try:
            match request.scope["path"]:
                case "/healthz":
                    return PlainTextResponse("alive\n")
                case "/readyz":
                    found = await problems()
                    return PlainTextResponse("\n".join(found or ["ready"]) + "\n", 503 if found else 200)
                case "/metrics":
                    return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")
        except Exception as error:  # uvicorn would log its text, which could quote a value
            log.error("%s", describe_fault(error))
            return PlainTextResponse("Internal error; the log has its place.\n", 500)
        return PlainTextResponse("This port serves /healthz, /readyz and /metrics.\n", 404)

    app = Starlette(routes=[Route("/{path:path}", reply)])
    with server.bind(address) as listener:
        async with server.serving(app, listener):
            log.info(
                "Serving /healthz, /readyz and /metrics at http://%s:%d",
                address.rpartition(":")[0],
                listener.getsockname()[1],
            )
            yield
