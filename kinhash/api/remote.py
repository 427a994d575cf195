"""The way to a node on another machine, with a token."""

import re
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from kinhash_protocol.addresses import is_loopback
from kinhash_protocol.errors import RefusedError, SetupError, UnavailableError
from kinhash_server.interface.client import HttpClient

_CONNECT_SECONDS = 10


class RemoteClient(HttpClient):
    """It acts as the token's account. `url` is that of the node's pages; any path in it is left out."""

    def __init__(self, url: str, token: str, ca_file: str | Path | None = None) -> None:
        super().__init__("node", "")
        try:
            parts = urlsplit(url.strip())
            self._address = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:\[\]-]+", parts.netloc, re.ASCII):
            raise SetupError("The url must look like https://kinhash.example.org:7445.")
        if parts.scheme == "http" and not is_loopback(self._address[0]):
            raise SetupError("Over http, the token and patients would travel in the clear. Use https.")
        self._host, self._token, self.url = parts.netloc, token.strip(), f"{parts.scheme}://{parts.netloc}"
        if not re.fullmatch(r"[!-~]{1,200}", self._token):
            raise RefusedError("That is not a token. A steward of the site can make you one.")
        try:
            self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        except OSError as error:
            raise SetupError(f"{ca_file} is not a CA's certificate (PEM): {error.strerror}.") from None

    def _identity(self, by: str | None) -> str:
        return f"authorization: Bearer {self._token}"

    def _connect(self) -> socket.socket:
        try:
            connection = socket.create_connection(self._address, _CONNECT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_hostname=self._address[0])
        except ssl.SSLCertVerificationError as error:
            raise SetupError(
                f"The certificate of {self.url} is not trusted: {error.verify_message.rstrip('.')}. "
                "If the hospital has a CA of its own, name its certificate with ca_file."
            ) from None
        except OSError as error:
            raise UnavailableError(f"No node answers at {self.url}: {error.strerror or error}.") from None
        connection.settimeout(None)
        return connection
