"""Sends an index to the coordinator: its parts, and then the commit that swaps them in."""

import asyncio

from kinhash_protocol.errors import UnavailableError
from kinhash_protocol.v1.index_pb2 import CommitUpload, UploadPart
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_server.retrying import Backoff
from platform_node.network.link import Link
from platform_node.studies.journal import several_at_once

_COMMITS = 30  # about a minute's worth, before the parts are sent again


async def upload(link: Link, fingerprint: bytes, name: str, parts: list[bytes]) -> None:
    def part(number: int) -> Call:
        piece = UploadPart(fingerprint=fingerprint, upload=name, part=number, content=parts[number])
        return Call(upload_part=piece)

    first = link.exchange
    await several_at_once(lambda number: _send(link, part(number)), range(len(parts)))
    commit = Call(commit_upload=CommitUpload(fingerprint=fingerprint, upload=name, parts=len(parts)))
    backoff = Backoff()
    for _ in range(_COMMITS):
        try:
            return await _send(link, commit)
        except UnavailableError:
            # After a cut, the coordinator may have started again and lost the parts. Otherwise it holds
            # them but cannot store them yet, and sending them again would only fill the link.
            if link.exchange is not first:
                raise
            await backoff.wait()
    raise UnavailableError("The coordinator cannot store the upload.")


async def _send(link: Link, call: Call) -> None:
    """Only a cut stream is tried again here, so an upload gets through a proxy that cuts them all."""
    while True:
        await link.online(None)
        exchange = link.exchange
        try:
            await link.call(call)
            return
        except UnavailableError:
            await asyncio.sleep(0.05)
            if link.exchange is exchange:
                raise
