"""The way from a command or a Python program to the node or coordinator that is running in a home.

`kinhash_server.interface.loopback` is the other end. This module loads quickly, since every command needs it.
"""

import socket
import ssl
from urllib.parse import quote

from kinhash.hosting.homes import Home, user_name
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_server.interface.client import HttpClient
from kinhash_server.interface.wire import ACTOR_HEADER

_HANDSHAKE_SECONDS = 10


class NotRunningError(UnavailableError):
    """Nothing listens in the home."""

    def __init__(self, home: Home) -> None:
        super().__init__(
            f"No {home.side} is running in {home.path}. Start it with `kinhash {home.side} serve`, "
            "or name its folder with --home or KINHASH_HOME."
        )


class Client(HttpClient):
    """Whoever can read the home acts as a steward, under the name `by` or their login."""

    def __init__(self, home: Home) -> None:
        super().__init__(home.side, "localhost")
        self.home, self._login = home, user_name()

    def is_running(self) -> bool:
        try:
            self._idle.append(self._connection())
        except NotRunningError:
            return False
        return True

    def _identity(self, by: str | None) -> str:
        return f"{ACTOR_HEADER}: {quote(by or self._login, errors='replace')}"

    def _connect(self) -> socket.socket:
        home = self.home
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False  # the one trusted certificate is the identity
        try:
            port = int(home.control.read_text().partition("\n")[0])
            context.load_cert_chain(home.control)
            context.load_verify_locations(home.control)
            plain = socket.create_connection(("127.0.0.1", port), _HANDSHAKE_SECONDS)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = context.wrap_socket(plain)
        except PermissionError:
            raise RefusedError(f"Only a user who can read {home.path} may use it.") from None
        except TimeoutError:
            raise UnavailableError(f"The {home.side} in {home.path} does not reply.") from None
        except (OSError, ValueError):
            raise NotRunningError(home) from None
        connection.settimeout(None)
        return connection
