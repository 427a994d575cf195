"""A TCP relay on loopback that stands for one site's network, and can be cut, black-holed or slowed."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Queue

CHUNK_BYTES = 16_384
USUAL_DELAY = 0.002  # for each chunk; it also makes a build's steps long enough to aim at
SLOW_DELAY = 0.25  # 0.5 Mbit/s, with a round trip of half a second
_CHUNKS_IN_FLIGHT = 256


class Relay:
    def __init__(self, source: str = "127.0.0.1", *, delay: float = 0.0, pace: float = USUAL_DELAY) -> None:
        """The coordinator sees connections come from `source`, which is any loopback address.

        Bytes arrive `delay` seconds late in each direction, however many are in flight. Each chunk also
        takes `pace` seconds, which limits the rate; 0 is no limit.
        """
        self.target: int | None = None  # the coordinator's port, while it runs
        self.sent = self.received = 0  # bytes, as the node sees them
        self._source = source
        self._delay, self._pace = delay, pace
        self._refusing = self._swallowing = False
        self._sockets: set[socket.socket] = set()
        self._lost: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in (self._listener, *self._sockets):
            _hang_up(each)
        self._listener.close()

    @contextmanager
    def cut(self) -> Iterator[None]:
        self._refusing = True
        for each in tuple(self._sockets):
            _hang_up(each)
        yield
        self._refusing = False

    @contextmanager
    def black_holed(self) -> Iterator[None]:
        """As when a firewall forgets: neither end is told, and these connections never work again."""
        self._swallowing = True
        self._lost |= self._sockets
        yield
        self._swallowing = False

    @contextmanager
    def slowed(self) -> Iterator[None]:
        usual, self._pace = self._pace, SLOW_DELAY
        yield
        self._pace = usual

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    if self._refusing or not (port := self.target):
                        raise ConnectionRefusedError
                    far = socket.create_connection(("127.0.0.1", port), source_address=(self._source, 0))
                except OSError:
                    near.close()
                    continue
                self._sockets |= {near, far}
                if self._swallowing:
                    self._lost |= {near, far}
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, from_node: bool) -> None:
        in_flight: Queue[tuple[float, bytes]] = Queue(_CHUNKS_IN_FLIGHT)

        def deliver() -> None:
            for due, chunk in iter(in_flight.get, (0.0, b"")):
                time.sleep(max(0.0, due - time.monotonic()))
                try:
                    if source not in self._lost:
                        sink.sendall(chunk)
                except OSError:
                    _hang_up(source)

        delivery = threading.Thread(target=deliver, daemon=True)
        delivery.start()
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(CHUNK_BYTES):
                if from_node:
                    self.sent += len(chunk)
                else:
                    self.received += len(chunk)
                time.sleep(self._pace)
                in_flight.put((time.monotonic() + self._delay, chunk))
        in_flight.put((0.0, b""))
        delivery.join()
        if source not in self._lost:
            _hang_up(sink)
        _hang_up(source)
        source.close()
        self._sockets.discard(source)
        self._lost.discard(source)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
