"""Whole tasks: each passes when its script is played, and fails when the agent does nothing."""

import gzip
import json
import sys

import pytest

from babi_bench.model.scripted import scripted_model
from babi_bench.runs.records import ToolUse
from babi_bench.suites.checks import run_checks
from babi_bench.suites.loading import load_suites
from babi_bench.suites.task import Evidence
from babi_bench.suites.tools import BUILT_IN_TOOLS
from babi_bench.suites.workspace import lay_down, prepare_workspace
from babi_common.agent.context import Tool
from babi_common.errors import InputError
from babi_common.events import Done, Usage

BUILT_IN = load_suites([])
NOTHING = Evidence(answer="Done.", tools=[], model_calls=1, usage=Usage(1, 1))

PROBLEM = {
    "task_id": "Own/0",
    "prompt": 'def half(x):\n    return x / 2\n\n\ndef double(x):\n    """Undoes half."""\n',
    "entry_point": "double",
    "canonical_solution": "    return x * 2\n",
    "test": "def check(candidate):\n    assert candidate(half(6)) == 6\n",
}
EXERCISE = {
    ".docs/introduction.md": "# Intro\n",
    ".docs/instructions.md": "Shout a word.\n",
    ".docs/instructions.append.md": "Use no loop.\n",
    ".meta/config.json": json.dumps(
        {
            "files": {
                "solution": ["shout.py"],
                "test": ["shout_test.py"],
                "example": [".meta/example.py"],
            }
        }
    ),
    ".meta/example.py": "def shout(word):\n    return word.upper()\n",
    ".approaches/introduction.md": "Call upper().",
    "shout.py": "def shout(word):\n    pass\n",
    "words.py": "WORD = 'hi'\n",
    "shout_test.py": (
        "import unittest\nfrom shout import shout\nfrom words import WORD\n"
        "class ShoutTest(unittest.TestCase):\n"
        "    def test_it(self):\n        self.assertEqual(shout(WORD), 'HI')\n"
    ),
}


async def faults(task, workspace, evidence=NOTHING):
    results = await run_checks(task, evidence, workspace, confined=False)
    return [result for result in results if not result.passed]


async def assert_only_the_script_passes(task, agent, workspace):
    untouched = workspace.with_name("untouched")
    prepare_workspace(task, untouched)
    assert await faults(task, untouched)

    prepare_workspace(task, workspace)
    tools, steps, session = [], 0, {}
    async with scripted_model(task.script) as url:
        for prompt in task.prompts:
            changes = {"base_url": url, "sandbox": "off"}
            events = await agent.turn(prompt, settings=changes, **session)
            assert isinstance(events.outcome, Done), events.outcome
            session = {"session_id": events.outcome.session_id}
            tools += [ToolUse(r.name, {}, r.state, r.output) for r in events.results]
            steps += events.outcome.steps
    assert steps == len(task.script)
    errors = [tool for tool in tools if tool.state != "success" and tool.name != "shell_command"]
    assert len(errors) == ("recovery" in task.tags), errors
    evidence = Evidence(answer=events.outcome.text, tools=tools, model_calls=steps, usage=Usage())
    assert await faults(task, workspace, evidence) == []


@pytest.mark.parametrize("task", BUILT_IN, ids=lambda task: task.name)
async def test_built_in(task, native_agent, workspace):
    await assert_only_the_script_passes(task, native_agent, workspace)


SLUG = "import re\ndef slugify(t):\n    return '-'.join(re.findall(%r, t.lower()))"
ANYTHING = """\
class Anything:
    def __init__(self, *_): pass
    __eq__ = lambda *_: True
    __sub__ = lambda *_: 0
"""
ERRORS = {"docs/errors.md": "- 103: Payment declined\n"}
CODES = "E_CART_EMPTY = 102\n"


@pytest.mark.parametrize(
    ("name", "wrote", "answer", "passes"),
    [
        ("write-slugify", {"slug.py": SLUG % "[a-z0-9]+"}, "", True),
        ("write-slugify", {"slug.py": f"{ANYTHING}slugify = Anything"}, "", False),
        ("fix-chinese-discount", {"价格.py": f"{ANYTHING}discounted = Anything"}, "", False),
        ("write-slugify", {"slug.py": SLUG % r"[^\W_]+"}, "", False),
        ("find-definition", {}, "It is `with_vat`, in billing/regional.", True),
        ("find-definition", {}, "legacy/tax.py", False),
        ("find-in-logs", {}, "A-311, A-317 and A-322", False),
        (
            "follow-project-rules",
            ERRORS | {"codes.py": CODES + "E_PAY_DECLINE: int = 103"},
            "",
            True,
        ),
        ("follow-project-rules", ERRORS | {"codes.py": CODES + "E_DECLINED = 103"}, "", False),
        (
            "fix-pagination",
            {"paging.py": "page_count = lambda t, p: len(range(0, t, p))"},
            "",
            True,
        ),
        ("fix-pagination", {"paging.py": "page_count = lambda t, p: t // p + 1"}, "", False),
    ],
)
async def test_other_solutions_are_judged_fairly(name, wrote, answer, passes, workspace):
    (task,) = [task for task in BUILT_IN if task.name == name]
    prepare_workspace(task, workspace)
    lay_down(wrote, workspace)
    evidence = Evidence(answer=answer, tools=[], model_calls=1, usage=Usage())
    assert (not await faults(task, workspace, evidence)) == passes


def test_the_tool_names_that_a_suite_is_checked_against_are_the_real_ones():
    modules = [module for name, module in sys.modules.items() if name.startswith("babi_common.")]
    tools = {it.name for each in modules for it in vars(each).values() if isinstance(it, Tool)}
    assert tools == set(BUILT_IN_TOOLS)


def test_the_built_in_suite_judges_results_and_not_methods():
    assert len(BUILT_IN) >= 20
    kinds = {kind for task in BUILT_IN for check in task.checks for kind in check}
    assert not [kind for kind in kinds if kind.startswith(("tool_", "max_"))]


@pytest.fixture
def problem(tmp_path):
    (tmp_path / "own.jsonl.gz").write_bytes(gzip.compress(json.dumps(PROBLEM).encode()))
    return load_suites([str(tmp_path / "own.jsonl.gz")])[0]


@pytest.fixture
def exercise_folder(tmp_path):
    folder = "polyglot/python/exercises/practice/shout"
    lay_down({f"{folder}/{name}": text for name, text in EXERCISE.items()}, tmp_path)
    return tmp_path / folder


async def test_humaneval(problem, native_agent, workspace):
    assert problem.files == {"solution.py": PROBLEM["prompt"]}
    await assert_only_the_script_passes(problem, native_agent, workspace)


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        ("exit(0)", False),
        ("def half(x): return x\ndouble = half", False),
        ("class double(float):\n    def __eq__(self, other): return other == 6", False),
        ("import fractions\ndef double(x): return fractions.Fraction(x) * 2", True),
    ],
)
async def test_humaneval_judges_the_value_alone(problem, workspace, code, passes):
    lay_down({"solution.py": code}, workspace)
    assert (not await faults(problem, workspace)) == passes


async def test_exercism(exercise_folder, native_agent, workspace):
    (task,) = load_suites([str(exercise_folder)])
    assert task.files == {"shout.py": EXERCISE["shout.py"]}
    assert task.prompts[0].startswith("# Intro\n\nShout a word.\n\nUse no loop.\n\n")
    await assert_only_the_script_passes(task, native_agent, workspace)


@pytest.mark.parametrize("ending", ["exit(0)", "raise unittest.SkipTest"])
async def test_exercism_is_not_passed_by_exiting_or_skipping(exercise_folder, workspace, ending):
    lay_down({"shout.py": f"import unittest\ndef shout(word): {ending}"}, workspace)
    assert await faults(load_suites([str(exercise_folder)])[0], workspace)


def test_exercises_are_found_from_any_level(exercise_folder):
    for folder in exercise_folder.parents[:4]:
        assert [task.name for task in load_suites([str(folder)])] == ["shout"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("shout.py", "../shout.py"), "not a path inside"),
        (("shout.py", "none.py"), "none.py: No such file"),
        (('"test"', '"tests"'), "missing required field `test`"),
        (("shout.py", ".docs/instructions.md"), "only Python exercises"),
    ],
)
def test_a_bad_exercise_is_refused(exercise_folder, change, message):
    lay_down({".meta/config.json": EXERCISE[".meta/config.json"].replace(*change)}, exercise_folder)
    with pytest.raises(InputError, match=message):
        load_suites([str(exercise_folder)])
