"""Which addresses the web tools may reach. Nothing here touches the network."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from babi_common.errors import ToolError

MAX_URL = 16_384
# IPv4-mapped and NAT64 addresses lead to the IPv4 address in their last 32 bits.
_IPV4_CARRIERS = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))
_GLOBAL_UNICAST = ip_network("2000::/3")


def parse_url(text: str) -> URL:
    """An http or https URL. A bare `example.com/page` means https."""
    text = text.strip()
    if len(text) > MAX_URL:
        raise ToolError(f"The URL is over the limit of {MAX_URL:,} characters.")
    with suppress(ValueError, IndexError):  # yarl raises the latter for `[]@`.
        url = URL(text if "://" in text else f"https://{text}")
        if is_web_url(url):
            return url.with_fragment(None)
    raise ToolError(f"{text[:200]!r} is not an http or https URL.")


def is_web_url(url: URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.port) and " " not in (url.host or " ")


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def is_listed(url: URL, allowed_hosts: Iterable[str]) -> bool:
    """Whether the user lists this URL's host, as `host`, `host:port` or `*.domain`."""
    host = (url.host or "").rstrip(".")
    names = {host, f"[{host}]"} if ":" in host else {host}
    names |= {f"*{host[at:]}" for at, character in enumerate(host) if character == "."}
    names |= {f"{name}:{url.port}" for name in names if ":" not in name or name[0] == "["}
    # People paste an origin, such as `http://localhost:3000/`.
    entries = (entry.strip().lower().rpartition("://")[2].rstrip("/.") for entry in allowed_hosts)
    return not names.isdisjoint(entries)


def blocked_kind(address: str, allowed_hosts: Iterable[str] = ()) -> str | None:
    """What makes an IP address off limits, or None if it is public or in a listed network."""
    ip = _destination(ip_address(address))
    for entry in allowed_hosts:
        with suppress(ValueError):
            if "/" in entry and ip in ip_network(entry.strip(), strict=False):
                return None
    if ip.is_loopback or ip.is_unspecified:
        return "loopback"
    if ip.is_link_local:
        return "link-local"
    if ip.is_multicast:
        return "multicast"
    return None if ip.is_global and (ip.version == 4 or ip in _GLOBAL_UNICAST) else "private"


def _destination(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address):
        return ip
    if any(ip in carrier for carrier in _IPV4_CARRIERS):
        return IPv4Address(ip.packed[-4:])
    return ip.sixtofour or ip
