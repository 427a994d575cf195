"""Opens the TLS channel to the coordinator, directly or through a proxy. There is no plaintext mode."""

import urllib.request
from dataclasses import dataclass

import grpc

from kinhash_protocol import limits
from kinhash_protocol.addresses import is_loopback, split_address
from kinhash_protocol.errors import KinhashError, RefusedError, StudyError, UnavailableError


@dataclass(frozen=True)
class Route:
    address: str
    trusted_ca: str  # PEM; empty for the public CAs
    proxy: str | None = None  # None follows the environment

    def proxy_url(self) -> str | None:
        """gRPC ignores HTTPS_PROXY in upper case and bypasses an https:// proxy, so we decide here."""
        host, _ = split_address(self.address)
        proxy = self.proxy
        if proxy is None and not is_loopback(host) and not urllib.request.proxy_bypass(host):
            proxy = urllib.request.getproxies().get("https")
        if proxy and "://" not in proxy:
            proxy = f"http://{proxy}"
        if proxy and not proxy.startswith("http://"):
            raise StudyError(
                "The proxy's URL must start with http://. What passes through it is still encrypted."
            )
        return proxy or None

    def dial(self) -> grpc.aio.Channel:
        proxy = self.proxy_url()
        options = [
            ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
            ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
            # A shared connection would bring gRPC's own back-off, which grows to two minutes.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
        ]
        credentials = grpc.ssl_channel_credentials(self.trusted_ca.encode() or None)
        return grpc.aio.secure_channel(f"dns:///{self.address}", credentials, options)

    def explain(self, error: grpc.aio.AioRpcError) -> KinhashError:
        details = error.details() or ""
        if error.code() == grpc.StatusCode.PERMISSION_DENIED:
            return RefusedError(details[:500])
        if "CERTIFICATE_VERIFY_FAILED" in details or "hostname verification" in details.lower():
            return RefusedError(
                f"The certificate at {self.address} is not one that the invite vouches for. "
                "`kinhash node doctor` shows who issued it."
            )
        return UnavailableError(
            f"Cannot reach the coordinator at {self.address}. `kinhash node doctor` finds the failing step."
        )
