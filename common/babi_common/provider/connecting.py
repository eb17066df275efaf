"""What every connection to an outside service goes by."""

import urllib.request
from functools import lru_cache
from urllib.parse import urlsplit

CONNECT_SECONDS = 15
MAX_ERROR_BYTES = 2**16


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """The proxy that the environment names. aiohttp would look it up in a thread, each call."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(parts.scheme)
