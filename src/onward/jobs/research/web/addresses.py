"""Tells the public internet from this machine and its networks, to which a page could otherwise send the model."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_ALSO_SPECIAL = [  # Versions of Python differ about most of these.
    ip_network("168.63.129.16/32"),  # Azure's host agent, which only looks public.
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),
    ip_network("2001::/23"),  # Includes Teredo.
    ip_network("2002::/16"),  # 6to4.
    ip_network("3fff::/20"),
]


def is_public(address: str) -> bool:
    """Whether `address`, in numbers, is an ordinary host on the internet. Anything unrecognised is not."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    if isinstance(parsed, IPv6Address):
        if parsed.ipv4_mapped or parsed in _NAT64:
            return is_public(str(IPv4Address(parsed.packed[-4:])))
        if parsed not in _GLOBAL_UNICAST or parsed.scope_id:
            return False
    return parsed.is_global and not parsed.is_multicast and not any(parsed in block for block in _ALSO_SPECIAL)
