"""Walks the way to the coordinator one layer at a time, which gRPC does in one go and cannot explain.

Each step returns what it found, or raises an error that gives the cause and the remedy.
"""

import http.client
import re
import socket
import ssl
from contextlib import closing

from cryptography import x509

from kinhash_protocol import limits
from kinhash_protocol.addresses import split_address
from kinhash_protocol.errors import RefusedError, UnavailableError
from platform_node.network.dialling import Route

_OUT_OF_DATE = (9, 10)  # OpenSSL's codes for a certificate that is not yet valid, or no longer
_WRONG_NAME = (62, 64)  # and for one that is for another host name or IP address


class Probe:
    def __init__(self, route: Route) -> None:
        self._route, self._proxy = route, route.via()
        self._host, self._port = split_address(route.address)
        self._first = (self._proxy or route).address  # the only address that this machine dials
        self._who = "the proxy" if self._proxy else "the coordinator"
        self.speaks_http2 = False  # known after `certificate`

    def firewall_rule(self) -> str:
        target = f"{self._host}, port {self._port}"
        way = f"the proxy at {self._first}, and CONNECT from there to {target}" if self._proxy else target
        return (
            f"Allow outbound TCP from {socket.gethostname()} to {way}. The traffic is gRPC (HTTP/2 over TLS) "
            "on one long-lived connection; exempt it from TLS inspection. No inbound rule is needed."
        )

    def name(self) -> str:
        host, port = split_address(self._first)
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            remedy = "" if self._proxy else " If this network needs a proxy, set HTTPS_PROXY."
            raise UnavailableError(
                f"The name of {self._who}, {host}, does not resolve. Check its spelling and DNS.{remedy}"
            ) from None
        return f"{host} ({self._who}) is at {', '.join(sorted({str(entry[4][0]) for entry in found}))}"

    def port(self) -> str:
        try:
            socket.create_connection(split_address(self._first), limits.LOGIN_SECONDS).close()
        except ConnectionRefusedError:
            raise UnavailableError(
                f"{self._first} refuses connections: {self._who} is not running, or a firewall rejects them."
            ) from None
        except OSError as error:
            raise UnavailableError(
                f"{self._first} does not answer ({error.strerror or error}). A firewall is the usual cause."
            ) from None
        return f"{self._first} accepts connections"

    def proxy(self) -> str:
        if not self._proxy:
            return "none is set"
        try:
            self._connect().close()
        except (OSError, http.client.HTTPException) as error:
            # Only the status is shown: a proxy's own words might repeat the request, password and all.
            status = re.match(r"Tunnel connection failed: (\d+)", str(error))
            if status and status[1] in ("401", "407"):
                raise self._proxy.login_refused() from None
            reply = f"status {status[1]}" if status else "no HTTP reply"
            raise UnavailableError(
                f"The proxy at {self._first} does not connect to {self._route.address} ({reply}). "
                "It does not allow that host and port, or the coordinator is not running."
            ) from None
        return f"{self._first} connects to {self._route.address}"

    def certificate(self) -> str:
        try:
            seen = self._handshake(verify=False)
            issuer = seen.issuer.rfc4514_string()[:300]
            self._handshake(verify=True)
        except ssl.SSLCertVerificationError as error:
            raise RefusedError(self._mistrust(error.verify_code, seen, issuer)) from None
        except (OSError, ValueError, http.client.HTTPException):
            raise UnavailableError(
                f"The TLS handshake with {self._route.address} fails. A firewall cuts it, or another "
                "program has that port."
            ) from None
        return f"issued by {issuer}, valid until {seen.not_valid_after_utc:%Y-%m-%d}"

    def _mistrust(self, code: int, seen: x509.Certificate, issuer: str) -> str:
        if code in _OUT_OF_DATE:
            period = f"{seen.not_valid_before_utc:%Y-%m-%d} to {seen.not_valid_after_utc:%Y-%m-%d}"
            return (
                f"The certificate, issued by {issuer}, is valid from {period}. Check this machine's clock; "
                "if it is right, the operator must renew the certificate."
            )
        if code in _WRONG_NAME:
            return (
                f"The certificate is from the right CA, but not for {self._host}. "
                "Dial the name in the invite, or ask the operator for a certificate with this name."
            )
        return (
            f"The certificate was issued by {issuer}, which the invite does not vouch for. If that is your "
            f"proxy or firewall, it intercepts TLS: have {self._host} exempted. Otherwise tell the operator."
        )

    def _connect(self) -> socket.socket:
        connection = http.client.HTTPConnection(*split_address(self._first), timeout=limits.LOGIN_SECONDS)
        with closing(connection):
            if self._proxy:
                connection.set_tunnel(self._route.address.rpartition(":")[0], self._port, self._proxy.headers)
            connection.connect()
            plain: socket.socket = connection.sock.dup()
            return plain

    def _handshake(self, *, verify: bool) -> x509.Certificate:
        """Nothing is sent after it, so one without `verify` gives nothing away."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["h2", "http/1.1"])
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        else:
            context.load_verify_locations(cadata=self._route.authorities())
        with self._connect() as plain, context.wrap_socket(plain, server_hostname=self._host) as secure:
            self.speaks_http2 = secure.selected_alpn_protocol() == "h2"
            return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")
