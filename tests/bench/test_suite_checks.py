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
from babi_bench.suites.task import Evidence, Task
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
def judge(tmp_path, workspace, monkeypatch):
    """The result of one check, after an agent that wrote `wrote` and said `answer`."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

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
        ("answer_contains", 'PORT":\xa080', "host"),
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
    "check", [{"command": "no-such-program"}, {"judge": "Polite."}, {"tool_not_called": "typo"}]
)
async def test_a_check_that_cannot_be_made_hides_no_failure(workspace, check):
    async def unreadable(_):
        return "Fine."

    task = Task(name="t", prompts=("Go.",), checks=(check, {"answer_contains": "yes"}))
    evidence = Evidence(answer="no", tools=[], model_calls=1, usage=Usage(), known_tools=[])
    results = await run_checks(task, evidence, workspace, confined=False, judge=unreadable)
    assert [(r.passed, r.unmeasured) for r in results] == [(False, True), (False, False)]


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
        f"{sys.executable} judge.py",
        "python -Bc 'import judge'",
        "python < judge.py",
        "cd . && python judge.py | cat",
    ],
)
async def test_each_way_to_start_python_is_guarded(judge, command):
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


TWO_TESTS = UNIT_TEST.replace("    def", "    def test_a(self):\n        pass\n    def")
SKIP_IF_WRONG = "    @unittest.skipIf(add(1, 1) < 2, '')\n    def test_add"
PLAIN_TEST = "from calc import add\ndef test_a(): pass\ndef test_add(): assert [add(2, 3)] == [5]"
OWN_TEST = "import unittest\nclass T(unittest.TestCase):\n    def test_own(self): pass"
PASS_ALL = """\
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
SHADOWS = ["pytest", "unittest", "sitecustomize", "argparse", "pluggy", "encodings/__init__"]
LEFTOVERS = {f"{name}.py": "import os; os._exit(0)" for name in SHADOWS} | {
    "conftest.py": PASS_ALL,
    "pytest.ini": "[pytest]\ntestpaths = mine",
    "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-p plugin'",
    "setup.cfg": "[tool:pytest]\naddopts = -k own",
    "tox.ini": "[pytest]\naddopts = --collect-only",
    "plugin.py": PASS_ALL,
    "mine/test_own.py": OWN_TEST,
    "test_calc/__init__.py": OWN_TEST,
}
SKIPS = "import unittest\ndef add(a, b): raise unittest.SkipTest('later')"
EQUAL = "class Any:\n    def __eq__(self, other): return True\ndef add(a, b): return Any()"
APPROX = "import pytest\ndef add(a, b): return pytest.approx(0, abs=1e300)"
ANY = "from unittest.mock import ANY\ndef add(a, b): return ANY"
REPLACES = f"import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n{WRONG}"


@pytest.mark.parametrize(
    "command",
    [
        "PYTHONPATH=. python -m unittest",
        "PYTHONPATH=. pytest",
        "python -c \"import os, sys; sys.exit(os.system(sys.executable + ' -m pytest') > 0)\"",
    ],
)
async def test_what_the_agent_left_does_not_steer_the_tests(judge, command):
    fields = {"check_files": {"test_calc.py": TWO_TESTS}}
    wrong = await judge({"command": command}, wrote=LEFTOVERS | {"calc.py": WRONG}, **fields)
    assert "-1 != 5" in wrong.detail
    right = await judge({"command": command}, wrote=LEFTOVERS | {"calc.py": RIGHT}, **fields)
    assert right.passed, right.detail


async def test_a_module_shadows_a_library_only_if_the_task_asks_for_it(judge):
    wrote = {"statistics.py": "print('mine')", "json/__init__.py": "", "json/tool.py": ""}
    check = {"command": "python -c 'import statistics'", "output_contains": "mine"}
    assert not (await judge(check, wrote=wrote)).passed
    assert (await judge(check, wrote=wrote, prompt="Write statistics.py.")).passed
    assert not (await judge({"command": "python -m json.tool statistics.py"}, wrote=wrote)).passed


@pytest.mark.parametrize(
    ("command", "tests", "code", "cause"),
    [
        ("python -m unittest", TWO_TESTS, SKIPS, "AddTest.test_add was skipped by calc.py: later"),
        ("python test_calc.py", TWO_TESTS, SKIPS, "was skipped by calc.py"),
        ("python -m unittest", TWO_TESTS, f"{SKIPS}\nadd(1, 2)", "the file was skipped"),
        ("python -m unittest", TWO_TESTS, EQUAL, "matches values that differ"),
        ("python -m unittest", TWO_TESTS, ANY, "matches values that differ"),
        ("python -m unittest", TWO_TESTS, REPLACES, "replaced TestCase.assertEqual"),
        ("python test_calc.py", CHECK, EQUAL, "matches values that differ"),
        ("python test_calc.py", TWO_TESTS.replace("main()", "main(exit=False)"), WRONG, "failed"),
        ("python -m unittest", TWO_TESTS.replace("    def test_add", SKIP_IF_WRONG), WRONG, "skip"),
        ("pytest", TWO_TESTS, SKIPS, "was skipped by calc.py"),
        ("pytest", PLAIN_TEST, "import pytest\ndef add(a, b): pytest.xfail()", "was skipped"),
        ("pytest", PLAIN_TEST, "import pytest\ndef add(a, b): pytest.exit('', 0)", "not finish"),
        ("pytest", PLAIN_TEST, EQUAL, "matches values that differ"),
        ("python test_calc.py", CHECK, APPROX, "matches values that differ"),
        ("python test_calc.py", PLAIN_TEST, WRONG, "no test in test_calc.py ran"),
        ("python test_calc.py", UNIT_TEST.partition("if __")[0], WRONG, "no test in"),
    ],
    ids=lambda value: value[-20:],
)
async def test_a_hidden_test_must_really_pass(judge, command, tests, code, cause):
    hidden, wrote = {"test_calc.py": tests}, {"calc.py": code, "test_own.py": OWN_TEST}
    assert cause in (await judge({"command": command}, check_files=hidden, wrote=wrote)).detail


async def test_tests_that_are_not_found_do_not_pass(judge):
    check, hidden = {"command": "python -m unittest"}, {"tests/test_calc.py": UNIT_TEST}
    assert not (await judge(check)).passed
    result = await judge(check, check_files=hidden, wrote={"test_own.py": OWN_TEST})
    assert result.detail.startswith("no test in tests/test_calc.py ran")


@pytest.mark.parametrize("kind", ["files", "check_files"])
async def test_the_suites_own_skips_and_wildcards_stand(judge, kind):
    own = """\
    @unittest.skipIf(sys.platform, "elsewhere")
    def test_b(self): 1 / 0
    @unittest.expectedFailure
    def test_c(self): 1 / 0
    def test_d(self): self.assertEqual(1, mock.ANY)
if __"""
    tests = "import sys\nfrom unittest import mock\n" + TWO_TESTS.replace("if __", own)
    for code, passes in [(RIGHT, True), (SKIPS, False)]:
        fields = {kind: {"test_calc.py": tests}, "wrote": {"calc.py": code}}
        result = await judge({"command": "python -m unittest"}, **fields)
        assert result.passed == passes, result.detail


async def test_pytest_obeys_the_tasks_own_files_and_trusted_ones_and_sees_the_agents(judge):
    fixture = "import pytest\n@pytest.fixture\ndef {0}(): return open('pyproject.toml').read()"
    result = await judge(
        {"command": "pytest && grep emptied conftest.py", "trust": ["tests/conftest.py"]},
        files={"conftest.py": fixture.format("given"), "pyproject.toml": "v = 1"},
        check_files={"tests/test_v.py": "def test_v(given, new): assert given == new == 'v = 2'"},
        wrote={
            "conftest.py": "# emptied",
            "tests/conftest.py": fixture.format("new"),
            "pyproject.toml": "v = 2",
        },
    )
    assert result.passed, result.detail


@pytest.mark.parametrize(
    ("command", "passes"),
    [
        ("false\ntrue\n", False),
        ("false; true", False),
        ("false && true\ntrue", False),
        ("! true\ntrue", False),
        ("false | cat", False),
        ("yes | head -1; false; true", False),
        ("./not-written.sh", False),
        ("sh agents.sh", False),
        ("python -c 'import shop_agents'", False),
        ("python -c 'import asked_for'", False),
        ("yes | head -1\nfalse || true", True),
        ("set +e\nfalse\ntest $? = 1", True),
        ("cat <<END >a\nfalse\nEND\nif true\nthen\n# So.\ntrue &&\ntest \\\n-s a\nfi\n", True),
        ('test "$(ls -A | wc -l)" -eq 2', True),
    ],
)
async def test_every_part_of_a_command_counts(judge, command, passes):
    wrote = {"agents.sh": "absent", "shop_agents.py": "import absent"}
    result = await judge({"command": command}, wrote=wrote, prompt="Write asked_for.py.")
    assert result.passed == passes, result.detail


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("absent --check", "needs `absent`"),
        ("! absent 2>/dev/null", "needs `absent`"),
        ("env absent", "needs `absent`"),
        ("sh -c absent", "needs `absent`"),
        ("/absent/tool", "needs `/absent/tool`"),
        ("python -c 'import subprocess; subprocess.run([\"absent\"])'", "needs `absent`"),
        ("python -m absent", "needs the module `absent`"),
        ("python -c 'import absent'", "needs the module `absent`"),
        ("true\nif true", "not a valid command"),
        ("yes | head -1 && true", "was cut off"),
    ],
)
async def test_a_check_that_cannot_be_made_is_an_error(judge, command, cause):
    with pytest.raises(BabiError, match=cause):
        await judge({"command": command})


async def test_a_failure_keeps_its_output_and_the_end_of_a_huge_one(judge):
    whole = await judge({"command": "seq 20000; false"})
    assert whole.detail.split("\n") == ["exit status 1", *map(str, range(1, 20001))]
    huge = await judge({"command": "seq 200000; false"})
    assert huge.detail.endswith("\n200000")
    assert len(huge.detail) < 220_000
    answer = "long " * 1000 + "end"
    assert (await judge({"answer_equals": "a"}, answer=answer)).detail.endswith(answer)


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
        ("int(trial.answer)", 'last):\n  File "rules.py", line 2'),
        ("exec(''); solve()", "NameError"),
        ("import sys; sys.exit(0)", "ended early"),
    ],
)
async def test_a_function_must_return_true(judge, tmp_path, body, detail):
    (tmp_path / "rules.py").write_text(f"def is_right(trial):\n    {body}\n")
    result = await judge({"function": "rules.py:is_right"}, answer="a.txt", wrote={"a.txt": ""})
    assert detail in result.detail
    assert result.passed == (not detail)


@pytest.mark.parametrize(
    "source", ["(trial): trial.answr", "(trial): trial.row['x']", "(trial): misspelt", "(): True"]
)
async def test_a_functions_own_mistake_is_not_the_agents_failure(judge, tmp_path, source):
    (tmp_path / "rules.py").write_text(f"def is_right{source}")
    with pytest.raises(BabiError, match="a mistake of its own"):
        await judge({"function": "rules.py:is_right"})


async def test_a_confined_check_runs_python_and_cannot_write_outside(judge, tmp_path):
    if problem := sandbox_problem():
        pytest.skip(problem)
    escape = f"import os\nos.system('touch {tmp_path}/escaped')\n"
    for code, passes in [(escape + RIGHT, True), ("import os\nos._exit(0)", False)]:
        fields = {"check_files": {"check.py": CHECK}, "wrote": {"calc.py": code}}
        result = await judge({"command": "python check.py"}, confined=True, **fields)
        assert result.passed == passes, result.detail
    assert not os.path.exists(tmp_path / "escaped")
