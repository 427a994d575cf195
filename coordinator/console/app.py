"""The console as one web application."""

from typing import Any

from fastapi import FastAPI

from coordinator.console.access import Access
from coordinator.console.address import Address
from coordinator.coordinator import Coordinator


def make_app(coordinator: Coordinator, access: Access, address: Address) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/link/{secret}")
    async def follow(secret: str) -> dict[str, Any]:
        await access.follow(secret, "loopback")
        return coordinator.status()

    return app
