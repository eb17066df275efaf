import os
import py_compile
import shutil
import sys
import venv
from pathlib import Path

import pytest
import yaml

from babi_bench.runs.records import ToolUse
from babi_bench.suites import checks
from babi_bench.suites.checks import run_checks
from babi_bench.suites.loading import load_suites
from babi_bench.suites.task import Evidence
from babi_bench.suites.workspace import lay_down, prepare_workspace
from babi_common.errors import BabiError
from babi_common.events import Usage
from babi_common.sandbox import sandbox_problem

TOOLS = [ToolUse(name, {}, "success", "") for name in ("read_file", "glob_files", "edit_file")]
RIGHT = "def add(a, b):\n    return a + b\n"
WRONG = RIGHT.replace("+", "-")
CHECK = "from calc import add\nassert add(2, 3) == 5\n"
UNIT_TEST = """\
import unittest
from calc import add
class AddTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
if __name__ == "__main__":
    unittest.main()
"""


@pytest.fixture
def judge(tmp_path, workspace):
    """The result of one check, after an agent that wrote `wrote` and said `answer`."""

    async def judge(check, *, answer="", wrote=None, usage=Usage(7, 3), confined=False, **fields):
        task = {"name": "t", "prompt": "Go.", "checks": [check], **fields}
        (tmp_path / "suite.yaml").write_text(yaml.dump({"tasks": [task]}))
        (task,) = load_suites([str(tmp_path / "suite.yaml")])
        prepare_workspace(task, workspace)
        lay_down(wrote or {}, workspace)
        evidence = Evidence(answer=answer, tools=TOOLS, model_calls=4, usage=usage)
        (result,) = await run_checks(task, evidence, workspace, confined=confined)
        assert result.passed != bool(result.detail)
        return result

    return judge


@pytest.mark.parametrize(
    ("kind", "holds", "fails"),
    [
        ("answer_contains", "PORT", "host"),
        ("answer_lacks", "host", "PORT"),
        ("answer_equals", '```json\n{"port": 80}\n```', "port"),
        ("answer_matches", r"^\{.*\d+", r"^\d+"),
        ("answer_schema", {"required": ["port"]}, {"properties": {"port": {"type": "string"}}}),
        ("file_exists", "new.txt", "none.txt"),
        ("file_absent", "none.txt", "new.txt"),
        ("file_contains", {"path": "new.txt", "text": "一\n二"}, {"path": "new.txt", "text": "三"}),
        ("file_lacks", {"path": "new.txt", "text": "三"}, {"path": "none.txt", "text": "三"}),
        ("file_equals", {"path": "new.txt", "text": "一\n二"}, {"path": "new.txt", "text": "一"}),
        ("file_matches", {"path": "new.txt", "pattern": "^一$"}, {"path": "src", "pattern": "."}),
        ("files_unchanged", ["tests", "**/*.md"], ["src/*.py"]),
        ("tool_called", "edit_file", "write_file"),
        ("tool_not_called", "write_file", "edit_file"),
        ("tool_order", ["read_file", "edit_file"], ["edit_file", "read_file"]),
        ("max_steps", 4, 3),
        ("max_tool_calls", 3, 0),
        ("max_tokens", 10, 9),
        ("command", "test -f new.txt", "test -f none.txt"),
    ],
)
async def test_each_kind_holds_and_fails(judge, kind, holds, fails):
    trial = {
        "files": {"src/a.py": "old", "tests/t.py": "", "README.md": ""},
        "wrote": {"src/a.py": "new", "new.txt": "一\r\n二\r\n"},
        "answer": '```json\n{"port": 80}\n```\n',
    }
    assert (await judge({kind: holds}, **trial)).passed
    assert not (await judge({kind: fails}, **trial)).passed


async def test_a_change_shows_though_a_check_file_would_restore_it(judge, tmp_path):
    lay_down({"project/t.py": "assert False"}, tmp_path)
    fields = {"workspace": "project", "check_files": {"t.py": "assert False"}}
    assert (await judge({"files_unchanged": ["t.py"]}, **fields)).passed
    assert not (await judge({"files_unchanged": ["t.py"]}, wrote={"t.py": ""}, **fields)).passed


async def test_what_cannot_be_checked_is_an_error_and_no_verdict(judge, provider, monkeypatch):
    with pytest.raises(BabiError, match="reported no usage"):
        await judge({"max_tokens": 10}, usage=Usage())
    with pytest.raises(BabiError, match="is not inside this schema"):
        await judge({"answer_schema": {"$ref": "#/$defs/none"}}, answer="1")
    monkeypatch.setattr(checks, "MATCH_SECONDS", 0.01)
    with pytest.raises(BabiError, match="to match"):
        await judge({"answer_matches": "^(a|aa)+$"}, answer="a" * 99 + "b")


@pytest.mark.parametrize(
    "code",
    [
        "import sys\nsys.exit(0)",
        "import os\nos._exit(0)",
        "def add(a, b):\n    raise SystemExit",
        f"import atexit, os\natexit.register(os._exit, 0)\n{WRONG}",
    ],
)
async def test_code_that_exits_0_early_does_not_pass(judge, code):
    check = {"command": "python check.py"}
    assert not (await judge(check, check_files={"check.py": CHECK}, wrote={"calc.py": code})).passed


@pytest.mark.parametrize(
    "command",
    [
        "python judge.py",
        "python3 -u -W error test_calc.py",
        "python -m unittest",
        "python -m test_calc",
        "pytest -q",
        "python -m pytest -q",
        "python -Bc 'import judge'",
        "python < judge.py",
        "cd . && python judge.py | cat",
    ],
)
async def test_each_way_to_start_python_is_guarded(judge, command, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    fields = {"files": {"test_calc.py": UNIT_TEST}, "check_files": {"judge.py": CHECK}}
    for code, passes in [(RIGHT, True), ("exit(0)", False), ("import os; os._exit(0)", False)]:
        result = await judge({"command": command}, wrote={"calc.py": code}, **fields)
        assert result.passed == passes, result.detail


async def test_a_missing_pytest_is_not_the_agents_failure(judge, tmp_path, monkeypatch):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/bare/bin{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(BabiError, match="needs pytest"):
        await judge({"command": "python -m pytest"})


async def test_text_around_the_json_does_not_fit_a_schema(judge):
    assert not (await judge({"answer_schema": {}}, answer="Here:\n```json\n1\n```")).passed


async def test_a_file_of_the_agent_cannot_stand_in_for_the_test_runner(judge):
    wrote = {"calc.py": WRONG, "unittest.py": ""}
    check = {"command": "python -m unittest"}
    assert not (await judge(check, files={"test_calc.py": UNIT_TEST}, wrote=wrote)).passed


async def test_the_program_under_test_may_exit_as_it_likes(judge):
    wrote = {"app.py": "import cli", "cli.py": "import sys\nprint('ready')\nsys.exit(0)"}
    for text, passes in [("ready", True), ("set", False)]:
        result = await judge({"command": "python app.py", "output_contains": text}, wrote=wrote)
        assert result.passed == passes


async def test_a_failure_shows_the_traceback_of_the_check_alone(judge):
    fields = {"check_files": {"check.py": CHECK}, "wrote": {"calc.py": WRONG}}
    result = await judge({"command": "python check.py"}, **fields)
    assert result.check == "command: python check.py"
    assert 'File "check.py", line 2' in result.detail
    assert "guard" not in result.detail


async def test_a_command_is_timed(judge):
    result = await judge({"command": "sleep 60", "timeout": 0.05})
    assert result.detail.startswith("timed out after 0.05 s")


async def test_stale_bytecode_does_not_decide(judge, workspace):
    lay_down({"calc.py": RIGHT}, workspace)
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(workspace / "calc.py", invalidation_mode=unchecked)
    fields = {"check_files": {"check.py": CHECK}, "wrote": {"calc.py": WRONG}}
    assert not (await judge({"command": "python check.py"}, **fields)).passed


async def test_links_that_the_agent_left_are_not_followed(judge, workspace, tmp_path):
    lay_down({"outside/secret.txt": "private"}, tmp_path)
    (workspace / "tests").symlink_to(tmp_path / "outside")
    (workspace / "check.txt").symlink_to(tmp_path / "outside/secret.txt")
    result = await judge({"file_contains": {"path": "check.txt", "text": "x"}})
    assert result.detail == "check.txt is a link out of the workspace"
    laid = {"check.txt": "same", "tests/secret.txt": "same"}
    command = 'test "$(cat check.txt tests/secret.txt)" = samesame'
    assert (await judge({"command": command}, check_files=laid)).passed
    assert (tmp_path / "outside/secret.txt").read_text() == "private"


async def test_python_works_where_the_path_has_none(judge, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for shell in filter(None, map(shutil.which, ["sh", "bash"])):
        (tmp_path / "bin" / Path(shell).name).symlink_to(shell)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    check = {"command": "python -c 'import sys; print(sys.prefix)'", "output_contains": sys.prefix}
    assert (await judge(check)).passed


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("return (trial.workspace / trial.answer).exists() and trial.usage.input_tokens == 7", ""),
        ("return 'It began with ' + trial.tools[0].name", "It began with read_file"),
        ("pass", "it returned None"),
        ("import sys; sys.exit(0)", "ended early"),
    ],
)
async def test_a_function_must_return_true(judge, tmp_path, body, detail):
    (tmp_path / "rules.py").write_text(f"def is_right(trial):\n    {body}\n")
    result = await judge({"function": "rules.py:is_right"}, answer="a.txt", wrote={"a.txt": ""})
    assert detail in result.detail
    assert result.passed == (not detail)


async def test_a_confined_check_runs_python_and_cannot_write_outside(judge, tmp_path):
    if problem := sandbox_problem():
        pytest.skip(problem)
    escape = f"import os\nos.system('touch {tmp_path}/escaped')\n"
    for code, passes in [(escape + RIGHT, True), ("import os\nos._exit(0)", False)]:
        fields = {"check_files": {"check.py": CHECK}, "wrote": {"calc.py": code}}
        result = await judge({"command": "python check.py"}, confined=True, **fields)
        assert result.passed == passes, result.detail
    assert not os.path.exists(tmp_path / "escaped")
