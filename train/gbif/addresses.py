"""Decides which addresses a download's links may lead to: only public ones, since strangers wrote the links."""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

_NAT64 = IPv6Network("64:ff9b::/96")
_MAX_PORT = 65535


class AllowedAddress(NamedTuple):
    """A private address that the user allows."""

    address: IPv4Address | IPv6Address
    port: int | None
    """None allows any port."""

    @classmethod
    def parse(cls, text: str) -> AllowedAddress:
        """Read `10.0.0.5`, `10.0.0.5:8080`, `fd00::5` or `[fd00::5]:8080`. Raises ValueError."""
        has_port = text.count(":") == 1 or "]:" in text
        if not has_port:
            return cls(ip_address(text.strip("[]")), port=None)
        host, _, port = text.rpartition(":")
        if not 1 <= int(port) <= _MAX_PORT:
            raise ValueError(f"{port} is not a port")
        return cls(ip_address(host.strip("[]")), port=int(port))


def may_connect(host: str, port: int, allowed: Iterable[AllowedAddress]) -> bool:
    """Say whether a numeric address is public or allowed. Text that is no address is neither."""
    try:
        address = ip_address(host)
    except ValueError:
        return False
    if _is_public(address):
        return True
    return any(one.address == address and one.port in (None, port) for one in allowed)


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        # These forms lead to the IPv4 address inside them.
        if address in _NAT64:
            return _is_public(IPv4Address(address.packed[-4:]))
        if inner := address.ipv4_mapped or address.sixtofour:
            return _is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved
