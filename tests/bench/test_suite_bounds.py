"""What a suite may reach of the user's, what an agent may see of the suite, and tools' names."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from babi_bench.suites.checks import run_checks
from babi_bench.suites.loading import load_suites
from babi_bench.suites.task import Evidence, Task
from babi_bench.suites.tools import tools_offered
from babi_bench.suites.workspace import lay_down
from babi_common.errors import BabiError, InputError
from babi_common.events import Usage
from babi_common.sandbox import run_command, sandbox_problem
from babi_common.settings import load_settings
from tests.support.bench import run_bench, step, task, write_suite

needs_sandbox = pytest.mark.skipif(bool(sandbox_problem()), reason="there is no sandbox")
FLOW = "steps: {a: {prompt: a}}"


@pytest.mark.parametrize(
    ("folder", "fields", "cause"),
    [
        ("suite", {"workspace": "~/.ssh"}, "outside the suite's folder"),
        ("suite", {"workspace": "../notes"}, "outside the suite's folder"),
        ("suite", {"workspace": "link"}, "outside the suite's folder"),
        ("suite", {"flow": "link/flow.yaml"}, "outside the suite's folder"),
        ("suite", {"flow": "nests.yaml"}, "steps.a.flow: .* is outside"),
        ("suite", {"flow": "typed.yaml"}, "steps.a.schema: .* is outside"),
        ("suite", {"checks": [{"function": "../notes/rules.py:f"}]}, "outside the suite's folder"),
        ("suite", {"workspace": "own", "checks": [{"function": "own/rules.py:f"}]}, "would see"),
        (".", {"workspace": ".ssh"}, "is private"),
        (".", {"workspace": "notes"}, "a folder of its own"),
        (".config", {"workspace": "gh"}, "is private"),
    ],
)
def test_a_suite_reaches_nothing_outside_its_folder(folder, fields, cause):
    home = Path.home()
    files = dict.fromkeys([".ssh/id", ".config/gh/hosts.yml"], "secret")
    files |= dict.fromkeys(["notes/rules.py", "suite/own/rules.py"], "def f(trial): pass")
    files |= {"notes/flow.yaml": FLOW, "notes/schema.json": "{}"}
    files["suite/nests.yaml"] = "steps: {a: {flow: ../notes/flow.yaml}}"
    files["suite/typed.yaml"] = "steps: {a: {prompt: a, schema: ../notes/schema.json}}"
    lay_down(files, home)
    (home / "suite/link").symlink_to(home / "notes")
    with pytest.raises(InputError, match=cause):
        load_suites([write_suite(home / folder, [task("t", **fields)])])


def test_a_file_of_prompts_cannot_be_a_link_to_the_users_file(tmp_path):
    lay_down({".ssh/id": "secret"}, Path.home())
    (tmp_path / "prompts.txt").symlink_to(Path.home() / ".ssh/id")
    with pytest.raises(InputError, match="a link out of its folder"):
        load_suites([str(tmp_path / "prompts.txt")])


@needs_sandbox
async def test_a_repositorys_config_cannot_bring_a_file_into_the_sandbox(workspace):
    lay_down({"notes.txt": "private"}, Path.home())
    subprocess.run(["git", "init", "-q", workspace], check=True)
    lay_down({".git/config": "[core]\nexcludesfile = ~/notes.txt\n"}, workspace)
    result = await run_command("cat ~/notes.txt", workspace=workspace, timeout=30, confined=True)
    assert "No such file" in result.output


@needs_sandbox
async def test_the_agent_and_its_code_see_no_suite_among_the_toolchains(tmp_path, monkeypatch):
    lib = tmp_path / "env/lib"
    files = {"bin/tool": "", "lib/shown": "needle", "lib/.git/history": "needle"}
    files["lib/python3.11/site-packages/babi_bench/suites/coding/a.yaml"] = "needle"
    files["lib/rules.py"] = "def f(trial): return 'needle' > ''"
    (tmp_path / "env").mkdir()
    lay_down(files, tmp_path / "env")
    folders = [f"{tmp_path}/env/bin", os.path.dirname(sys.executable), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    search = f"grep -rls needle {lib} || true"
    checks = [{"function": "rules.py:f"}, {"command": f'test "$({search})" = {lib}/shown'}]
    tasks = [task("t", step("shell_command", command=search), checks=checks)]
    run = await run_bench(lib, tasks, settings=load_settings(), out="../../run")
    (trial,) = run.trials()
    assert trial.outcome == "passed", trial.reason
    assert run.detail(trial).tools[0].output == f"{lib}/shown"


async def test_a_tool_that_babi_lacks_is_refused_before_the_run(tmp_path):
    with pytest.raises(InputError, match=r"`t` cannot be judged.*`shell`.*shell_command"):
        await run_bench(tmp_path, [task("t", checks=[{"tool_not_called": "shell"}])])


async def test_a_programs_tools_are_those_that_it_offers_the_model(workspace):
    tools = [{"function": {"name": "bash"}}, "odd"]

    async def holds(check, is_babi=False):
        known = tools_offered(tools, is_babi=is_babi)
        evidence = Evidence(answer="", tools=[], model_calls=1, usage=Usage(), known_tools=known)
        checked = Task(name="t", prompts=(), checks=(check,))
        return (await run_checks(checked, evidence, workspace, confined=False))[0].passed

    assert await holds({"tool_not_called": "bash"})
    assert await holds({"tool_not_called": "web_search"}, is_babi=True)
    for check in [
        {"tool_not_called": "shell_command"},
        {"tool_called": "sh"},
        {"tool_order": ["bash", "edit"]},
    ]:
        with pytest.raises(BabiError, match="which the agent does not have"):
            await holds(check)
