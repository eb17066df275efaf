import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from babi_gateway.terminal.completion import ChatCompleter
from babi_gateway.terminal.mentions import mentioned_files
from tests.support.workspace import lay_out

pytestmark = pytest.mark.usefixtures("configured")


@pytest.fixture(autouse=True)
def files(workspace):
    names = [
        "main",
        "main.py",
        "src/domain.py",
        "my docs/a b.md",
        "说明.md",
        "icon@2x.svg",
        "x.log",
    ]
    lay_out(workspace, dict.fromkeys(names, "text") | {".gitignore": "*.log"})
    lay_out(workspace.parent, {"secret.txt": "text", "shot.png": b"\x89PNG\r\n\x1a\n" + bytes(20)})


@pytest.mark.parametrize(
    ("text", "paths", "problems"),
    [
        ("Is @main.py, or (@src/domain.py:12), like @./main.py?", ["main.py", "src/domain.py"], 0),
        ("看看@说明.md和@main.py。", ["说明.md", "main.py"], 0),
        ('@"my docs/a b.md" @icon@2x.svg @x.log', ["my docs/a b.md", "icon@2x.svg", "x.log"], 0),
        ("me@main.py `@main.py` @property @app.route('/') @types/node @src/", [], 0),
        ("@main.rs @缺失.md", [], 2),
        ("curl -d @../secret.txt @../shot.png", ["../shot.png"], 1),
    ],
)
def test_what_is_attached(settings, text, paths, problems):
    found = mentioned_files(settings, text)
    assert (found[0], len(found[1])) == (paths, problems)


@hypothesis_settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*'@"~/. \0`\n\udc80字', "main", "x" * 300])).map("".join))
def test_any_text_is_a_message(settings, text):
    mentioned_files(settings, text)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("see @MAIN", ["@main", "@main.py", "@src/domain.py"]),
        ("看@a", ['@"my docs/a b.md"', "@main", "@main.py", "@src/domain.py"]),
        ("@../s", ["@../secret.txt", "@../shot.png"]),
        ("@x.l", []),
        ("me@ma", []),
    ],
)
async def test_completion(settings, typed, offered):
    found = ChatCompleter(settings).get_completions_async(Document(typed), CompleteEvent())
    assert [completion.text async for completion in found] == offered
