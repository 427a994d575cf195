"""A sender that a test scripts, and seeded bad messages for it to send."""

import random
from contextlib import asynccontextmanager, suppress

import grpc
from google.protobuf.descriptor import FieldDescriptor as Field

from kinhash_protocol.v1.service_pb2 import ConnectRequest, ConnectResponse, Frame
from platform_node.network.dialling import Route
from platform_node.network.link import log_in

SERVICE = "/kinhash_protocol.v1.CoordinatorService/"
_NUMBERS = [0, 1, 2, 3, 50, 51, 255, 2**16, 2**31 - 1]
_TEXTS = [
    "",
    " ",
    "*",
    "north",
    "south",
    "nobody",
    "../..",
    "\0",
    "\n%s{}",
    "é\U0001f600",
    "x" * 5_000,
    "0",
    "[]",
]


def dial(network, address=None):
    return Route(address or network.address, network.hub.settings["trusted_ca"], "").dial()


async def status_after(channel, method, *contents):
    """Send these bytes, keep the stream open, and give the status with which the coordinator ends it."""
    stream = channel.stream_stream(SERVICE + method)()
    # In turns, as a node does: a write to a stream that has ended makes gRPC report INTERNAL instead.
    with suppress(grpc.aio.AioRpcError):
        for content in contents:
            await stream.write(content)
            if await stream.read() is grpc.aio.EOF:
                break
    return await ending(stream)


async def ending(stream):
    try:
        while await stream.read() is not grpc.aio.EOF:
            pass
    except grpc.aio.AioRpcError:
        pass
    return await stream.code(), await stream.details()


class Member:
    """A logged-in stream that sends calls, or any bytes at all, and answers nothing."""

    def __init__(self, stream):
        self.stream = stream

    async def send(self, *calls):
        frames = [Frame(id=number, call=call) for number, call in enumerate(calls)]
        await self.stream.write(ConnectRequest(frames=frames))

    async def call(self, call):
        await self.send(call)
        while True:
            for frame in (await self.stream.read()).frames:
                if frame.HasField("reply"):
                    return frame.reply


@asynccontextmanager
async def logged_in(network, site):
    """In place of the site's own node, which must be stopped."""
    async with dial(network) as channel:
        stream = channel.stream_stream(
            SERVICE + "Connect",
            lambda message: message if isinstance(message, bytes) else message.SerializeToString(),
            ConnectResponse.FromString,
        )()
        await log_in(stream, network.nodes[site].context.identity)
        yield Member(stream)


def damaged(content, chance):
    """Bytes as a bad link or a buggy sender might leave them."""
    at = chance.randrange(len(content) + 1)
    return chance.choice(
        [
            b"",
            content[:at],
            content[at:],
            content + content,
            content[:at] + chance.randbytes(1) + content[at + 1 :],
            content[:at] + b"\xff" * len(content[at:]),
            bytes(len(content)),
            chance.randbytes(len(content)),
            chance.randbytes(chance.choice([1, 2, 8, 12, 16, 32, 96])),
        ]
    )


def variants(message, count, seed=0):
    """Well-formed copies of a real message, each with a few wrong fields. They reach the deeper checks."""
    chance = random.Random(seed)
    for _ in range(count):
        copy = type(message).FromString(message.SerializeToString())
        for _ in range(chance.choice([1, 1, 2, 4])):
            _spoil(copy, chance)
        yield copy


def _spoil(message, chance):
    # The kind of call or reply mostly stays, or few variants would get past the first check.
    fields = [field for field, _ in message.ListFields() if field.containing_oneof and chance.random() < 0.9]
    if not (fields := fields or list(message.DESCRIPTOR.fields)):
        return
    field = chance.choice(fields)
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        key = chance.choice([*sorted(value), chance.choice(_TEXTS)])
        if isinstance(value[key], bytes):
            value[key] = damaged(value[key], chance)
        else:
            _spoil(value[key], chance)
    elif hasattr(value, "extend"):
        _spoil_list(value, field, chance)
    elif field.message_type:
        _spoil(value, chance)
    else:
        setattr(message, field.name, _other(field, value, chance))


def _spoil_list(values, field, chance):
    how = chance.choice(["drop", "repeat", "change", "change", "add"]) if values else "add"
    at = chance.randrange(len(values) or 1)
    if how == "drop":
        del values[at:]
    elif how == "repeat":
        values.extend([values[at]] * chance.choice([1, 300]))
    elif field.message_type:
        _spoil(values.add() if how == "add" else values[at], chance)
    elif how == "add":
        values.append(_other(field, b"", chance))
    else:
        values[at] = _other(field, values[at], chance)


def _other(field, value, chance):
    return {
        Field.TYPE_BYTES: lambda: damaged(value, chance),
        Field.TYPE_STRING: lambda: chance.choice([*_TEXTS, str(value)[: chance.randrange(200)]]),
        Field.TYPE_BOOL: lambda: not value,
        Field.TYPE_DOUBLE: lambda: chance.choice([0.0, -1.0, 1e-300, 1e300, float("inf"), float("nan")]),
        Field.TYPE_ENUM: lambda: chance.choice([-1, 0, 1, 2, 3, 6, 99]),
    }.get(field.type, lambda: chance.choice([*_NUMBERS, 2**32 - 1]))()
