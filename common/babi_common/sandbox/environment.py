"""What a command inherits from Babi's environment, and which programs Babi itself may run."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from babi_common import envfiles
from babi_common.sandbox.paths import within
from babi_common.settings import withheld_variables

_SECRET_NAME = re.compile(
    r"^BABI_|KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|HEADERS"
    r"|(^|_)(PASS|PAT|DSN|AUTH)$|_PWD$",
    re.IGNORECASE,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]*@|https?://[^/@\s]+@")
_FOR_TOOLCHAINS = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TZ|CC|CXX|VIRTUAL_ENV|CONDA_PREFIX|JAVA_HOME"
    r"|(PYENV|RBENV)_(ROOT|VERSION)|CARGO_HOME|RUSTUP_(HOME|TOOLCHAIN)|GOROOT|GOPATH|NVM_DIR"
    r"|XDG_(CONFIG|DATA|STATE)_HOME|UV_PYTHON_INSTALL_DIR|LD_LIBRARY_PATH"
    r"|PYTHON(PATH|UTF8|HASHSEED|DONTWRITEBYTECODE)"
)
# These are free text, so one is left out if its value holds a secret.
_BUILD_OPTIONS = re.compile(
    r"(MISE|ASDF|VOLTA|COREPACK)_\w+|(NODENV|GOENV|JENV)_(ROOT|VERSION)|(GEM|PNPM|MAVEN)_HOME"
    r"|(C|CXX|CPP|LD|RUST|MAKE|GO)FLAGS|GO(TOOLCHAIN|PRIVATE|NOSUMDB|SUMDB|OS|ARCH|PROXY)|CGO_\w+"
    r"|(NODE|JAVA_TOOL)_OPTIONS|(MAVEN|GRADLE)_OPTS|(PKG_CONFIG|CMAKE_PREFIX|LIBRARY|NODE|GEM)_PATH"
    r"|CPATH|DOTNET_(ROOT|CLI_TELEMETRY_OPTOUT)|DO_NOT_TRACK|UV_(PYTHON\w*|OFFLINE|NO_SYNC|FROZEN)"
    r"|(PIP|UV)_CONFIG_FILE|NPM_CONFIG_USERCONFIG|UV_(DEFAULT_INDEX|INDEX|INDEX_URL)"
)
_FOR_THE_NETWORK = re.compile(
    r"\w+_PROXY|SSL_CERT_\w+|\w+_CA_(BUNDLE|CERTS)|(PIP|UV)_\w*INDEX\w*|NPM_CONFIG_REGISTRY|GOPROXY"
    r"|PIP_(CERT|TRUSTED_HOST|DISABLE_PIP_VERSION_CHECK)|GIT_SSL_CAINFO|UV_NATIVE_TLS",
    re.IGNORECASE,
)
_NO_TERMINAL = {"TERM": "dumb", "NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true"}


def environment(*, confined: bool, network: bool, chosen: Collection[str] = ()) -> dict[str, str]:
    """No secrets but the `chosen` ones. In the sandbox, only the variables known to be needed."""

    def passes(name: str, value: str) -> bool:
        needed = (
            _FOR_TOOLCHAINS.fullmatch(name)
            or (network and _FOR_THE_NETWORK.fullmatch(name))
            or (_BUILD_OPTIONS.fullmatch(name) and not _holds_a_secret(value))
        )
        if not needed and (confined or envfiles.is_token(name, value)):
            return False
        if name in withheld_variables:
            return False
        return not (_SECRET_NAME.search(name) or _URL_WITH_PASSWORD.search(value))

    inherited = {name: value for name, value in os.environ.items() if passes(name, value)}
    named = {name: os.environ[name] for name in chosen if name in os.environ}
    return {"PATH": os.defpath, "HOME": str(Path.home())} | inherited | _NO_TERMINAL | named


def _holds_a_secret(options: str) -> bool:
    return any(envfiles.secrets_in("", options, random=False))


def find_program(name: str, workspace: Path) -> str | None:
    """A program on PATH that the agent cannot have put there, as it can in `.venv/bin`."""
    for folder in os.get_exec_path():
        found = os.path.join(folder, name)
        if os.path.isabs(folder) and os.access(found, os.X_OK) and not os.path.isdir(found):
            places = (found, os.path.realpath(folder), os.path.realpath(found))
            in_workspace = any(within(place, workspace) for place in places)
            if workspace == workspace.parent or not in_workspace:
                return found
    return None
