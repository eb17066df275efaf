"""`--contestants`: what may differ, what the report says of it, and what a file cannot do."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from babi_bench.command.prepare import Options, prepare
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.wire import compare_wires
from babi_bench.report.render import render_gate, render_report
from babi_common.errors import InputError
from babi_common.settings import Rule, load_settings
from tests.support.bench import run_bench, step, task
from tests.support.provider import Provider

SUPPORT = Path(__file__).parents[2] / "support"
KEY = "sk-mine-8Hq2Lx94Zp"
EXTRAS = '''
def shout(text: str) -> str:
    """Say it louder."""
    return text.upper()

class Hook:
    def before_tool(self, *_):
        raise __import__("babi_common").Stop("Not today.")
'''


@pytest.fixture
def write(tmp_path):
    (folder := tmp_path / "team").mkdir()
    shutil.copytree(SUPPORT / "own", folder, dirs_exist_ok=True)

    def write(text=None, /, **contestants):
        (folder / "c.yaml").write_text(text or json.dumps({"contestants": contestants}))
        return folder / "c.yaml"

    return write


async def test_each_gets_its_own_extensions_and_the_report_calls_them_chosen(tmp_path, write):
    team = write().parent
    (team / "extras.py").write_text(EXTRAS)
    shutil.copy(SUPPORT / "mcp_stdio.py", team)
    for place in (team / "skills/refunds", Path.home() / ".agents/skills/private"):
        place.mkdir(parents=True)
        (place / "SKILL.md").write_text(f"---\ndescription: On {place.name}.\n---\nBe kind.")
    native, server = {"backend": "native"}, {"command": sys.executable, "args": ["mcp_stdio.py"]}
    path = write(
        plain=native,
        terse=native | {"system_prompt": "Answer in one line.", "temperature": 1},
        more=native | {"tools": "extras.py:shout", "mcp_servers": {"echo": server}},
        skilled=native | {"skills": ["skills"]},
        hooked=native | {"hooks": ["extras.py:Hook"]},
    )
    tasks = [task("t", step("glob_files", pattern="*"))]
    folder = await run_bench(tmp_path, tasks, backends=(), contestants=path)

    sent = {t.contestant: str(folder.detail(t).calls[-1].request) for t in folder.trials()}
    signs = [
        "in one line",
        "Say it louder",
        "Echo with care",
        "On refunds",
        "Not today",
        "private.",
    ]
    having = [[name for name, text in sent.items() if sign in text] for sign in signs]
    assert having == [["terse"], ["more"], ["more"], ["skilled"], ["hooked"], []]
    wires, _ = compare_wires(Run(folder))
    assert [(wire.changes, bool(wire.chosen)) for wire in wires] == [([], True)] * 4
    report = " ".join(render_report(folder).split())
    assert '- terse: system_prompt "Answer in one line.", temperature 1' in report
    assert "- plain: the defaults" in report
    assert "terse only rewrites system messages and makes 1 other change, as you chose" in report


async def test_a_server_that_does_not_start_stops_the_run(tmp_path, write):
    path = write(a={"backend": "native", "mcp_servers": {"shop": {"command": "false"}}})
    with pytest.raises(InputError, match="MCP server shop does not work"):
        await run_bench(tmp_path, [task("t")], backends=(), contestants=path)


async def test_a_prompt_is_added_to_the_users_agent_and_dropping_it_is_no_loss(tmp_path, write):
    own = {"agent": "functions.py:agent"}
    asked = {"backends": (), "settings": load_settings()}
    path = write(ours=own | {"system_prompt": "Be brief."})
    old = await run_bench(tmp_path, [task("t")], contestants=path, **asked)
    new = await run_bench(tmp_path, [task("t")], contestants=write(ours=own), out="new", **asked)
    system, _ = old.detail(next(old.trials())).calls[0].request["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    text, verdict, _ = render_gate(old, new, "md")
    assert (verdict, "drops system messages, as you chose" in text) == ("passed", True)


async def test_a_key_goes_only_to_the_users_own_providers(tmp_path, write, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("WORK_KEY", KEY[::-1])
    async with Provider() as work, Provider() as stranger:
        (home := Path.home() / ".babi").mkdir()
        config = f'[providers.work]\nbase_url = "{work.url}"\nkey_variable = "WORK_KEY"'
        (home / "config.toml").write_text(config)
        own = {"agent": "functions.py:agent"}
        path = write(a=own, b=own | {"model": "n@work"}, c=own | {"base_url": stranger.url})
        asked = {"contestants": path, "backends": ()}
        settings = load_settings(base_url=provider.url)
        for server in (provider, work, stranger):
            server.play("Done.")
        live = await run_bench(tmp_path, [task("t")], settings=settings, models=("m",), **asked)
    keys = [server.headers[0].get("Authorization") for server in (provider, work, stranger)]
    assert keys == [f"Bearer {KEY}", f"Bearer {KEY[::-1]}", None]
    again = await run_bench(tmp_path, settings=settings, replay=live.path, out="again", **asked)
    assert sorted((t.contestant, t.outcome) for t in again.trials()) == [
        (n, "passed") for n in "abc"
    ]

    notices = prepare(Options(settings, suites=("coding",), models=("m",), **asked)).notices
    assert [text.rpartition(", with ")[2] for text in notices] == [
        "OPENAI_API_KEY.",
        "WORK_KEY.",
        "no key.",
    ]
    with pytest.raises(InputError, match="a names none"):
        prepare(Options(settings, **asked))
    with pytest.raises(InputError, match=r"OPENAI_API_KEY is the key for 127\.0\.0\.1"):
        prepare(Options(settings, contestants=write(a=own | {"model": "m@openai"})))


def test_what_a_file_runs_and_gets_is_said_first_and_so_is_what_is_left_out(write, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    server = {"url": "http://127.0.0.1:1/mcp", "headers": {"Key": "${SHOP_KEY}"}}
    rules = [{"action": "allow", "tool": "fetch_url"}]
    entry = {"mcp_servers": {"shop": server}, "permissions": rules}
    path = write(a={"backend": "native", "env": {"SHOP_KEY": None, "LOUD": True}} | entry)
    denied = Rule("deny", "shell_command")
    settings = load_settings(tools=["mine.py:tool"], sandbox="off").replace(permissions=(denied,))
    run = prepare(Options(settings, contestants=path))
    assert run.notices == [
        "a connects to http://127.0.0.1:1/mcp; gets SHOP_KEY, LOUD=true; may call fetch_url:*.",
        "Left out of this run: your own tools. A file for --contestants can add them.",
    ]
    assert denied in run.manifest.contestants[0].agent.permissions


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("{}", "exactly one of"),
        ("native", "exactly one of"),
        ("{backend: native, agent: functions.py:agent}", "exactly one of"),
        ("{backend: native, temprature: 1}", "Did you mean `temperature`"),
        ("{backend: native, temperature: 9}", "temperature: Expected `float` <= 2"),
        ("{backend: native, sandbox: 'off'}", "unknown key `sandbox`"),
        ("{backend: natve}", "Did you mean `native`"),
        ("{backend: native, skills: [absent]}", "neither a folder"),
        ("{backend: native, packages: ['x @ http://127.0.0.1:1/x.whl']}", "and its version"),
        ("{backend: native, env: [ANTHROPIC_API_KEY]}", "cannot be passed on"),
        ("{backend: native, python: sh}", "cannot use `python`"),
        ("{agent: functions.py:agent, hooks: [a.py:b]}", "cannot use `hooks`"),
        ("{command: sh, packages: [a==1]}", "cannot use `packages`"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_line(write, entry, complaint):
    path = write(f"contestants:\n  fine: {{backend: native}}\n  wrong: {entry}")
    with pytest.raises(InputError, match=rf"c\.yaml:3: contestants\.wrong.*{complaint}"):
        prepare(Options(load_settings(), contestants=path))
