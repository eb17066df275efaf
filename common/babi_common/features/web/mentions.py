"""Whether a text holds a URL, or names a host, however people and programs spell them."""

import re
from urllib.parse import unquote

from yarl import URL

_START = r"(?<![A-Za-z0-9_.@-])"
_URL_END = r"""(?=[.,;:!?*_]*(?:[^A-Za-z0-9._~:/?@!$&*+,;=%-]|\Z))"""
_HOST_END = r"(?![A-Za-z0-9_@(-]|[.:][A-Za-z0-9])"
# Anyone can register `setup.py` or `user.name`, but a user who writes them means no host.
_ENDS_LIKE_CODE = re.compile(
    r"\.(py|md|sh|rs|pl|pm|cc|so|ml|mk|am|ac|in|tf|ps|pub|zip|mov|java|properties"
    r"|id|is|to|at|name|info|email|data|run|save|map|new|next|call|open|read|show|date|host|link)$"
)


def holds_url(text: str, url: URL) -> bool:
    """Whether the complete URL appears in the text, apart from its scheme and fragment."""
    if not any(host in text.lower() for host in _hosts(url)):
        return False
    login = re.escape(f"{url.user or ''}:{url.password}@" if url.password else f"{url.user}@")
    port = f"(?::{url.port})?" if url.is_default_port() else f":{url.port}"
    path = re.escape(unquote(url.raw_path).removesuffix("/"))
    query = re.escape(f"?{unquote(url.raw_query_string)}") if url.raw_query_string else ""
    hosts = "|".join(map(re.escape, _hosts(url)))
    origin = f"{login if url.user or url.password else ''}(?i:{hosts}){port}"
    return bool(re.search(f"{_START}{origin}{path}/?{query}{_URL_END}", _plain(text)))


def names_host(text: str, url: URL) -> bool:
    """Whether the text has this very host, apart from `www.`, with the same port or with none."""
    host = (url.host or "").removeprefix("www.")
    names = "|".join(re.escape(name.removeprefix("www.")) for name in _hosts(url))
    pattern = rf"(://|{_START}(?<!/))(?:www\.)?(?:{names})(:{url.port})?{_HOST_END}(/?)"
    for found in re.finditer(pattern, text, re.IGNORECASE):
        scheme, port, path = found.groups()
        is_clear = (path or not _ENDS_LIKE_CODE.search(host)) if "." in host else port
        if scheme or is_clear or host == "localhost":
            return True
    return False


def has_every_word(text: str, url: URL) -> bool:
    """Whether the URL could have been put together from the text."""
    text = _plain(text).lower()
    return any(all(word in text for word in _words(host, url)) for host in _hosts(url))


def has_letters(text: str, url: URL) -> bool:
    """Whether the text has the URL's letters and digits in a row, whatever signs lie between."""
    letters = re.sub(r"[\W_]+", "", _plain(text).lower())
    return any("".join(_words(host, url)) in letters for host in _hosts(url))


def _words(host: str, url: URL) -> list[str]:
    return re.findall(r"[^\W_]+", f"{host} {unquote(url.raw_path_qs)}".lower())


def _hosts(url: URL) -> set[str]:
    return {url.host or "", url.host_subcomponent or ""}


def _plain(text: str) -> str:
    """Without the escapes of URLs, HTML and JSON."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), text)
    return unquote(text.replace("&amp;", "&").replace("\\/", "/"))
