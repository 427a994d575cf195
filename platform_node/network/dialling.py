"""Opens the TLS channel to the coordinator, directly or through a proxy. There is no plaintext mode."""

import base64
import os
import re
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote_to_bytes

import certifi
import grpc

from kinhash_protocol import limits
from kinhash_protocol.addresses import is_loopback, split_address
from kinhash_protocol.errors import KinhashError, RefusedError, SetupError, UnavailableError
from kinhash_protocol.v1.identity_pb2 import Invite


@dataclass(frozen=True)
class Proxy:
    address: str
    headers: dict[str, str] = field(repr=False)  # for the CONNECT request; they hold the password

    @classmethod
    def from_url(cls, url: str) -> "Proxy":
        """A password may be percent-encoded or typed as it is. No error quotes the URL."""
        text = url.strip()
        scheme, marker, rest = text.partition("://")
        if marker and scheme.isalnum():
            if scheme.lower() != "http":
                raise SetupError(
                    "The proxy's URL must start with http://. What passes through it is still encrypted."
                )
            text = rest
        login, _, address = text.rpartition("@")
        address = address.rstrip("/")
        if ":" not in address.rpartition("]")[2]:
            address += ":80"
        try:
            split_address(address)
        except SetupError:
            raise SetupError("The proxy's URL must look like http://user:password@host:port.") from None
        secret = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:")).decode()
        return cls(address, {"Proxy-Authorization": f"Basic {secret}"} if login else {})

    def login_refused(self) -> RefusedError:
        return RefusedError(
            f"The proxy at {self.address} wants a user name and password, or refuses the ones given. "
            "Write its URL as http://user:password@host:port."
        )


@dataclass(frozen=True)
class Route:
    address: str
    trusted_ca: str  # PEM; empty for the public CAs
    proxy: str | None = field(default=None, repr=False)  # None follows the environment; "" is no proxy

    @classmethod
    def of_invite(cls, invite: Invite, proxy: str | None) -> "Route":
        return cls(invite.address, invite.trusted_ca.decode(errors="replace"), proxy)

    def authorities(self) -> str:
        """The CAs to trust, as PEM. Not the system's list, which often has an intercepting proxy's CA."""
        public = Path(os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH") or certifi.where())
        return self.trusted_ca or public.read_text("ascii", "ignore")

    def via(self) -> Proxy | None:
        host, _ = split_address(self.address)
        url = self.proxy
        if url is None and not is_loopback(host) and not urllib.request.proxy_bypass(self.address):
            url = urllib.request.getproxies().get("https")
        return Proxy.from_url(url) if url else None

    def dial(self) -> grpc.aio.Channel:
        options: list[tuple[str, int | str]] = [
            # gRPC's own choice of proxy ignores HTTPS_PROXY in upper case, and silently goes round a
            # proxy whose password holds an @. So we name the proxy and its CONNECT request ourselves.
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
            # A shared connection would bring gRPC's own back-off, which grows to two minutes.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
        ]
        if proxy := self.via():
            options += [
                ("grpc.http_connect_server", self.address),
                ("grpc.default_authority", self.address),  # the name that the certificate must have
                *(("grpc.http_connect_headers", ": ".join(header)) for header in proxy.headers.items()),
            ]
        credentials = grpc.ssl_channel_credentials(self.authorities().encode())
        return grpc.aio.secure_channel(f"dns:///{(proxy or self).address}", credentials, options)

    def explain(self, error: grpc.aio.AioRpcError) -> KinhashError:
        details = error.details() or ""
        if error.code() == grpc.StatusCode.PERMISSION_DENIED:
            if "Install a Kinhash that speaks" in details:  # 0.1.0 advises a node that cannot open this home
                details = (
                    "The coordinator runs an earlier release of Kinhash. Ask its operator to upgrade it."
                )
            return RefusedError(details[:500])
        if "CERTIFICATE_VERIFY_FAILED" in details or "hostname verification" in details.lower():
            return RefusedError(
                f"The certificate at {self.address} is not one that the invite vouches for. "
                "`kinhash node doctor` shows who issued it."
            )
        proxy = self.via()
        if proxy and re.search("response code 40[17]", details):
            return proxy.login_refused()
        through = f" through the proxy at {proxy.address}" if proxy else ""
        return UnavailableError(
            f"Cannot reach the coordinator at {self.address}{through}. "
            "`kinhash node doctor` finds the failing step."
        )
