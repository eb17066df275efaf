"""The config files of version managers and build tools, which commands get without credentials."""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from babi_common import envfiles
from babi_common.sandbox.paths import user_folder

MAX_BYTES = 2**20

# Tools look for these in the current folder and each one above it.
_UPWARDS = (
    *(".tool-versions", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml"),
    *(".python-version", ".node-version", ".nvmrc", ".ruby-version", ".java-version"),
    *(".go-version", "rust-toolchain", "rust-toolchain.toml", ".cargo/config.toml"),
)
_IN_HOME = (
    *(".asdfrc", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pip/pip.conf", ".condarc", ".gemrc"),
    *(".bundle/config", ".m2/settings.xml", ".m2/toolchains.xml", ".gradle/gradle.properties"),
    ".cargo/config",
)
_IN_CONFIG = (
    *("pip/pip.conf", "uv/uv.toml", "uv/.python-version", "pypoetry/config.toml", "go/env"),
    *("pnpm/rc", "mise.toml"),
)
_NAMED_BY = (
    "MISE_GLOBAL_CONFIG_FILE",
    "PIP_CONFIG_FILE",
    "UV_CONFIG_FILE",
    "NPM_CONFIG_USERCONFIG",
)

_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_SETTING = re.compile(r"""([\w.-]{1,100})["']?\s*[=:\s]\s*["']?(?=([^\s"']{1,500}))""")
_CREDENTIAL = re.compile(r"auth(?!or)|passw|^BUNDLE_\w+__(COM|ORG|NET|IO|DEV)$", re.IGNORECASE)
_XML_PRIVATE = re.compile(r"<!--.*?-->|<(servers|proxies)\b[^>/]*>.*?</\1>", re.DOTALL)
_XML_SETTING = re.compile(r"<([\w.-]+)>([^<]*)</\1>")


def config_files(top: Path) -> Iterator[tuple[Path, bytes | None]]:
    """Each file outside the project, with what to show in its place if it holds a credential."""
    home, config = Path.home(), user_folder("XDG_CONFIG_HOME", ".config")
    paths = [f"{folder}/{name}" for folder in {home, *top.parents[:-1]} for name in _UPWARDS]
    paths += [f"{home}/{name}" for name in _IN_HOME] + [f"{config}/{name}" for name in _IN_CONFIG]
    paths += [os.environ.get(name, "") for name in _NAMED_BY]
    paths.append(f"{user_folder('CARGO_HOME', '.cargo')}/config.toml")
    mise = Path(os.environ.get("MISE_CONFIG_DIR") or config / "mise")
    if os.path.isdir(mise):  # Not the complete folder, which holds the key to mise's secrets.
        patterns = ("*.toml", "*.lock", "conf.d/*.toml")
        paths += [str(path) for pattern in patterns for path in mise.glob(pattern)]
    for path in set(paths):
        if path.startswith("/") and os.access(path, os.R_OK):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES:
                    yield Path(path), _replacement(path, status.st_ctime_ns, status.st_size)


@functools.lru_cache(maxsize=256)
def _replacement(path: str, _changed: int, _size: int) -> bytes | None:
    text = Path(path).read_bytes().decode(errors="surrogateescape")
    cleaned = without_credentials(text, is_xml=path.endswith(".xml"))
    return None if cleaned == text else cleaned.encode(errors="surrogateescape")


def without_credentials(text: str, *, is_xml: bool = False) -> str:
    if "\0" in text:
        return ""
    text = _LOGIN.sub("", text)  # Without its mirror's address, a tool would use the public one.
    if is_xml:
        text = _XML_PRIVATE.sub("", text)
        return _XML_SETTING.sub(lambda tag: "" if _is_secret(tag[1], tag[2]) else tag[0], text)
    return "".join(
        line
        for line in text.splitlines(keepends=True)
        if not any(_is_secret(*pair) for pair in [("", line), *_SETTING.findall(line)])
    )


def _is_secret(name: str, value: str) -> bool:
    return bool(_CREDENTIAL.search(name)) or any(envfiles.secrets_in(name, value.strip()))
