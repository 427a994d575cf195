"""Network addresses, written as host:port."""

import ipaddress
import re

from kinhash_protocol.errors import SetupError

_ADDRESS = re.compile(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\]):([0-9]{1,5})")


def split_address(address: str) -> tuple[str, int]:
    """The host, without brackets, and the port."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) > 65_535:
        raise SetupError(
            f"{address[:80]!r} is not an address. Write it as host:port, like hub.example.org:7443."
        )
    return match[1].strip("[]"), int(match[2])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
