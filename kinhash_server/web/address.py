"""Where browsers find an application, and the host names that it answers to."""

import re
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from kinhash_protocol.addresses import is_loopback, split_address
from kinhash_protocol.errors import SetupError

_HOST = re.compile(r"([a-z0-9_.-]{1,253}|\[[0-9a-f:.]{2,45}\])(:[0-9]{1,5})?")


@dataclass(frozen=True)
class Address:
    """`option` is the command-line option that sets it, for messages."""

    url: str
    names: tuple[str, ...]  # beside loopback; a certificate's may start with "*."
    option: str = ""

    @property
    def secure(self) -> bool:
        return self.url.startswith("https:")

    @property
    def origin(self) -> str:
        """As a browser writes it."""
        return self.url.removesuffix(":443" if self.secure else ":80")

    def answers_to(self, header: str) -> bool:
        """A page elsewhere can point its own name at this machine (DNS rebinding), but cannot send ours."""
        host = _host(header)
        return bool(host) and (
            is_loopback(host) or host in self.names or f"*.{host.partition('.')[2]}" in self.names
        )


def check(listen: str, public_url: str | None, option: str, *, tls: bool) -> None:
    if not tls and not is_loopback(split_address(listen)[0]):
        raise SetupError(
            f"Pages at {listen} would take passwords over the network in the clear. "
            f"Give {option}-cert and {option}-key, or keep them on 127.0.0.1."
        )
    if public_url:
        scheme, _, rest = public_url.rstrip("/").partition("://")
        host = _host(rest)
        if not host or not (scheme == "https" or (scheme == "http" and is_loopback(host) and not tls)):
            raise SetupError(f"{option}-url must look like https://kinhash.example.org, with no path.")


def find(listen: str, port: int, public_url: str | None, certificate: Path | None, option: str) -> Address:
    names = _certified(certificate) if certificate else []
    if public_url:
        url = public_url.rstrip("/").lower()
        return Address(url, (*names, _host(url.partition("://")[2])), option)
    host = split_address(listen)[0].lower()
    if certificate and host not in names:  # a browser takes no other name
        host = next((name for name in names if "*" not in name), host)
    if host in ("0.0.0.0", "::"):
        raise SetupError(f"The certificate does not name one host. Give {option}-url as well.")
    shown = f"[{host}]" if ":" in host else host
    return Address(f"{'https' if certificate else 'http'}://{shown}:{port}", (*names, host), option)


def _host(authority: str) -> str:
    match = _HOST.fullmatch(authority.lower())
    return match[1].strip("[]") if match else ""


def _certified(certificate: Path) -> list[str]:
    leaf = x509.load_pem_x509_certificates(certificate.read_bytes())[0]
    try:
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    found = [*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress)]
    return [str(name).lower() for name in found]
