"""What a command inherits from Babi's environment, and which programs Babi itself may run."""

import os
import re
import shutil
from pathlib import Path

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
    r"|XDG_CONFIG_HOME|UV_PYTHON_INSTALL_DIR|LD_LIBRARY_PATH|PYTHON(PATH|UTF8|HASHSEED|DONTWRITEBYTECODE)"
)
_FOR_THE_NETWORK = re.compile(
    r"\w+_PROXY|SSL_CERT_\w+|\w+_CA_(BUNDLE|CERTS)|(PIP|UV)_\w*INDEX\w*|NPM_CONFIG_REGISTRY|GOPROXY",
    re.IGNORECASE,
)
_NO_TERMINAL = {"TERM": "dumb", "NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true"}


def environment(*, confined: bool, network: bool) -> dict[str, str]:
    """No secrets in either case. In the sandbox, only the variables known to be needed."""

    def passes(name: str, value: str) -> bool:
        needed = _FOR_TOOLCHAINS.fullmatch(name) or (network and _FOR_THE_NETWORK.fullmatch(name))
        if (confined and not needed) or name in withheld_variables:
            return False
        return not (_SECRET_NAME.search(name) or _URL_WITH_PASSWORD.search(value))

    inherited = {name: value for name, value in os.environ.items() if passes(name, value)}
    return {"PATH": os.defpath, "HOME": str(Path.home())} | inherited | _NO_TERMINAL


def find_program(name: str, workspace: Path) -> str | None:
    """A program on PATH that the agent cannot have put there, as it can in `.venv/bin`."""
    for folder in os.get_exec_path():
        if os.path.isabs(folder) and (found := shutil.which(name, path=folder)):
            places = (Path(found), Path(folder).resolve(), Path(found).resolve())
            in_workspace = any(place.is_relative_to(workspace) for place in places)
            if workspace == workspace.parent or not in_workspace:
                return found
    return None
