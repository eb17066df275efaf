"""`@path` in a chat's message attaches that file."""

import os
import re
from contextlib import suppress
from pathlib import Path

from babi_common.attachments import is_media
from babi_common.errors import ToolError
from babi_common.features.files.paths import open_file, resolve
from babi_common.provider.markup import in_quotation
from babi_common.settings import Settings
from babi_gateway.terminal.activity import one_line, warning

MAX_PROBLEMS = 5
AT = r"(?<![A-Za-z0-9_@/\\.-])@"
"""Not that of an e-mail address or of `icon@2x.png`."""

_MENTION = re.compile(rf'{AT}(?=(?:"(?P<quoted>[^"\n\0]{{1,500}})"|(?P<word>[^\s\0]{{1,500}})))')
# Punctuation may follow a name, and so may Chinese, which has no spaces.
_END_OF_NAME = re.compile(r"(?![A-Za-z0-9_/-]|\.[A-Za-z0-9])")
_LIKE_A_FILE = re.compile(r"[\w~./-]*\.[A-Za-z][A-Za-z0-9]{0,4}(?![A-Za-z0-9_(/]|\.\w)")


def as_mention(path: str) -> str:
    return f'@"{path}"' if " " in path else f"@{path}"


def mentioned_files(settings: Settings, text: str) -> tuple[list[str], list[str]]:
    """The paths to attach, from the current folder, and a line on each mention that is not one."""
    paths, problems, is_quoted = dict[str, None](), dict[str, None](), in_quotation(text)
    for found in _MENTION.finditer(text):
        if is_quoted(found.start()):
            continue
        word = found["word"] or ""
        ends = reversed([end.start() for end in _END_OF_NAME.finditer(word, 1)])
        names = [found["quoted"]] if found["quoted"] else [word[:end] for end in ends]
        name = next((n for n in names if os.path.isfile(_path(settings, n))), None)
        if name is None:
            if meant := found["quoted"] or ((like := _LIKE_A_FILE.match(word)) and like[0]):
                problems[f"@{one_line(meant)} is not attached: there is no such file."] = None
        elif refusal := _refusal(settings, path := _path(settings, name)):
            problems[f"@{one_line(name)} is not attached: {refusal}"] = None
        else:
            is_here = os.path.realpath(os.curdir) == str(settings.workspace)
            paths[os.path.normpath(name) if is_here else path] = None
    return list(paths), [warning(f"! {problem}") for problem in list(problems)[:MAX_PROBLEMS]]


def _path(settings: Settings, name: str) -> str:
    return os.path.join(settings.workspace, os.path.expanduser(name) if name[:2] == "~/" else name)


def _refusal(settings: Settings, path: str) -> str | None:
    """Pasted text can hold a mention, as in `curl -d @~/.netrc`. So the agent's limits apply."""
    try:
        resolve(settings, path)
    except ToolError:
        with suppress(OSError), open_file(Path(path).resolve()) as file:
            if is_media(path, file.read(1024)):
                return None
        return "the agent may not read it, and it is not an image or a document."
    return None
