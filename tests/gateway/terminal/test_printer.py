import json

import pytest

from babi_common import events
from babi_common.events import Done, Error, Retry, Step, Token, ToolCall, ToolResult, Usage
from babi_common.text import printable
from babi_gateway.terminal.activity import live_lines
from babi_gateway.terminal.printer import JsonPrinter, Printer

STEP = Step(1, "model", "stop", Usage(), 0.1)
HOSTILE = "a\x1b]0;title\x07\x9b2J\r\u202eb"


@pytest.fixture
def show(capsys):
    def show(*happened, printer=None):
        printer = printer or Printer()
        for event in happened:
            printer(event)
        return capsys.readouterr()

    return show


def tool(name, output="", state="success", display=None, **arguments):
    return ToolCall("1", name, arguments), ToolResult("1", name, state, output, 0, display or {})


def test_piped_output_is_the_answer_alone(show):
    out, err = show(
        *(Token("Let me look."), STEP, *tool("read_file", "a\nb\nc", file_path="x.py")),
        *(Token("Void"), Retry("Cut off.", "model"), Token("**Yes**"), STEP),
        Done("**Yes**", 2, Usage()),
    )
    assert out == "**Yes**\n"
    assert err.splitlines() == [
        "Let me look.",
        "→ read_file x.py",
        "✓ read_file x.py (3 lines)",
        "↻ Cut off. Trying model again.",
    ]


def test_a_failed_turn_pipes_nothing(show):
    assert show(Token("Half an"), Error("provider", "It broke.")) == ("", "Error: It broke.\n")


def test_quiet_shows_no_activity(show):
    happened = Token("Looking."), STEP, *tool("read_file"), Done("Yes", 2, Usage())
    assert show(*happened, printer=Printer("quiet")) == ("Yes\n", "")


def test_long_output_is_cut_unless_verbose(show):
    output = "Error: exit code 1.\n" + "\n".join(map(str, range(100)))
    happened = events.Reasoning("Hmm."), STEP, *tool("shell_command", output, "error")
    lines = [line.strip() for line in show(*happened).err.splitlines()]
    assert lines[2:] == ["Error: exit code 1.", "… 96 more lines", "96", "97", "98", "99"]
    whole = show(*happened, printer=Printer("verbose")).err
    assert whole.startswith("Hmm.\n")
    assert "    50\n" in whole


def test_diffs_images_repositories_and_todos_are_shown(show):
    display = {"diff": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-old\n+new\n", "image": "images/cat.png"}
    display["repositories"] = [{"name": "me/babi", "stars": 7}]
    todos = events.Todos([events.Todo("Read", "completed"), events.Todo("Fix", "in_progress")])
    err = show(*tool("edit_file", display=display), todos).err
    for text in ("-old\n    +new", "images/cat.png", "me/babi", "[x] Read", "[>] Fix"):
        assert text in err


def test_a_worker_s_events_are_named_and_are_never_the_answer(show):
    inner = Token("Mine"), *tool("glob_files", pattern="*.py"), Done("Mine", 2, Usage())
    nested = [events.WorkerEvent("a", "1", events.WorkerEvent("b", "2", event)) for event in inner]
    out, err = show(*nested)
    assert out == ""
    assert err.splitlines()[1:] == ["✓ [a] [b] glob_files *.py", "[a] [b] done in 2 steps"]


def test_an_unknown_event_is_ignored(show):
    class Novel(events.Event, tag="novel"):
        pass

    assert show(Novel()) == ("", "")


@pytest.mark.parametrize("kind", [Printer, lambda: Printer("verbose"), JsonPrinter])
def test_no_control_character_gets_through(show, kind):
    text = HOSTILE
    display = {"diff": text, "image": text, "repositories": [{"name": text}]}
    out, err = show(
        *(events.TurnStart(text, text, text, text, text), events.Reasoning(text), Token(text)),
        *(*tool(text, text, command=text), *tool(text, text, "error", other=[text])),
        *(*tool(text, display=display), events.Todos([events.Todo(text)]), Retry(text, text)),
        events.WorkerEvent(text, text, events.Notice(text)),
        *(Error(text, text), Done(text, 1, Usage(), text, text)),
        printer=kind(),
    )
    assert printable(out + err) == out + err
    if kind is JsonPrinter:
        assert json.loads(out.splitlines()[-1])["text"] == text


def test_a_running_command_shows_its_last_lines_and_one_bar():
    lines = []
    for text, line in [("1\n2\n3\n", "10%"), ("", "50%"), ("done\n4\n5\n", "60%")]:
        lines = live_lines(lines, events.CommandOutput("1", text, line))
    assert lines == ["3", "done", "4", "5", "60%"]
