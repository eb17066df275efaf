"""A workflow's commands and loops. No backend has a part in them."""

import asyncio
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from babi_common import Runner, Stop
from babi_common.errors import InputError
from babi_common.events import Answer, ToolResult, WorkerEvent
from babi_common.flows.events import FlowStep
from babi_common.flows.loading import load_flow
from babi_common.flows.quoting import command_template
from babi_common.flows.running import run_flow
from babi_common.flows.steps import latest_outputs
from babi_common.settings import Rule
from babi_common.undo import undo
from tests.support.agent import Events
from tests.support.provider import Failure

AWKWARD = 'a\'; touch x; echo "$(touch x)" `touch x` \\ *\n# {{ 7 * 7 }} 中'
PLACES = {
    "printf %s. {{ v }}": "V.",
    "printf %s. a{{ v }}b": "aVb.",
    "printf %s. 'a\"{{ v }}' \"it's {{ v }}\"": "a\"V.it's V.",
    '# it\'s\nn={{ v }}; printf %s. "${#HOME}$n" 2>&1': "0V.",
    'if [ {{ v }} = {{ v }} ]; then (printf %s. \\\n "$(echo a)"{{ v }}); fi': "aV.",
    "sh -c 'printf %s. \"$1\"' sh {{ v }}": "V.",
    "cat <<< {{ v }}": "V\n",
    "printf %s. {{ [v, 1] }} {{ [] }} {% raw %}{{x}}{% endraw %}": "V.1.{{x}}.",
}


@settings(max_examples=25)
@given(st.text("'\"\\$`(){}[]#;&|<>*~!= \n-a中", max_size=12) | st.just(AWKWARD))
def test_the_shell_gets_any_value_as_it_is(tmp_path_factory, value):
    folder = tmp_path_factory.mktemp("shell")
    script = command_template("\n".join(PLACES)).render({"v": value})
    ran = subprocess.run(["bash", "-c", script], cwd=folder, env={"HOME": ""}, capture_output=True)
    assert ran.stdout.decode() == "".join(PLACES.values()).replace("V", value)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        *(
            (source, "cannot be quoted safely")
            for source in [
                "echo ${{ v }}",
                "echo $'{{ v }}'",
                "echo \\{{ v }}",
                'echo "$a{{ v }}"',
                "echo `echo {{ v }}`",
                'echo "$(echo {{ v }})"',
                "echo ${a:-{{ v }} }",
                "echo $(( {{ v }} ))",
                "(( {{ v }} ))",
                "[[ {{ v }} -eq 1 ]]",
                "a[{{ v }}]=1",
                "cat <<END\n{{ v }}\nEND",
                "cat <\\\n<END\n{{ v }}\nEND",
                "echo >&{{ v }}",
                "echo # {{ v }}",
                "echo '{{ v }}",
            ]
        ),
        *(
            (source, "cannot name the program")
            for source in ["{{ v }}", "a=1 >b '{{ v }}'", "if a; then {{ v }}; fi", "env ./{{ v }}"]
        ),
        *(
            (source, "could run this value as code")
            for source in [
                "eval echo {{ v }}",
                "let a={{ v }}",
                '/bin/bash -ec "echo {{ v }}"',
                "timeout 5 sh -c {{ v }}",
                "printf {{ v }}",
                "test -v {{ v }}",
            ]
        ),
        ("{% if v %}ls{% endif %}", "takes only"),
        ("docker ps --format '{{.Names}}'", "bad template"),
        (" ", "cannot be empty"),
    ],
)
def test_a_value_is_refused_where_it_could_become_code(source, cause):
    with pytest.raises(InputError, match=cause):
        command_template(source)


def test_a_list_is_one_word_where_more_would_be_a_command():
    command = command_template("a={{ v }}; >{{ v }}; [ {{ v }} ]").render({"v": ["a", "b"]})
    assert command == "a=J; >J; [ J ]".replace("J", shlex.quote('["a", "b"]'))


@pytest.fixture
def flow(settings, tmp_path):
    """Runs a workflow's text, as the run `r`, and gives its events."""

    async def run(source, text="IN", *, hooks=(), approver=None, **changes):
        (tmp_path / "flow.yaml").write_text(source)
        workflow, events = load_flow(tmp_path / "flow.yaml"), Events()
        async with Runner(settings.replace(**changes), hooks=hooks) as runner:
            with runner.bus.listen(lambda _, event: events.append(event), "r"):
                await run_flow(runner, workflow, text, run_id="r", approver=approver)
        return events

    return run


def prompts(provider):
    return [body["messages"][-1]["content"] for body in provider.requests]


async def test_commands_give_text_fields_or_their_status_and_need_no_model(
    flow, native_agent, workspace
):
    source = """
        steps:
          text: {run: "printf '%s\\\\n' {{ input }} | tee made"}
          quiet: {run: "true"}
          typed: {run: 'echo ''{"files": ["a b", "c"]}''', schema: {properties: {files: {}}}}
          status: {run: echo no; exit 3, allow_failure: true}
          last:
            needs: [text, quiet, typed, status]
            when: not status.passed
            run: printf '%s|' {{ text }} {{ quiet }} {{ typed.files }} {{ status }}
    """
    done = (await flow(source, AWKWARD, base_url=None, model=None)).outcome
    assert done.text == f'{AWKWARD}||a b|c|{{"passed": false, "exit_code": 3, "output": "no"}}|'
    assert [path.name for path in workspace.iterdir()] == ["made"]
    await undo(native_agent.runner, "r")
    assert not list(workspace.iterdir())


async def test_a_command_is_confined_and_fails_by_its_status_or_its_timeout(flow, tmp_path):
    source = f"""
        steps:
          slow: {{run: echo begun; sleep 60, timeout: 0.3, allow_failure: true, on_failure: skip}}
          out: {{needs: slow, run: echo try >> tries; echo a > {tmp_path}/out; exit 4, retries: 1}}
    """
    events = await flow(source)
    assert "`out` failed. The command failed with exit code 4." in events.outcome.message
    assert "timed out after 0.3 s" in events.of(FlowStep)[1].reason
    assert (tmp_path / "workspace/tries").read_text() == "try\ntry\n"
    assert not (tmp_path / "out").exists()


class NoPushing:
    def before_tool(self, context, call, arguments):
        if "push" in arguments["command"]:
            raise Stop("No pushing.")


@pytest.mark.parametrize(
    "step",
    [
        "run: 'touch {{ input }}', allow_failure: true, retries: 2",
        "run: 'true', until: {run: 'touch {{ input }}'}, max_rounds: 2",
    ],
)
async def test_rules_and_hooks_see_a_command_with_its_values(flow, workspace, step):
    source, asked = f"steps: {{a: {{{step}}}}}", []

    async def refusing(request):
        asked.append(request.detail)
        return Answer("no", "Not now.")

    for cause, options in {
        "rules deny": {"permissions": (Rule("deny", "shell_command", "touch push"),)},
        "nobody to ask": {"permissions": (Rule("ask", "shell_command", "touch *"),)},
        "Not now.": {"permissions": (Rule("ask", "*", "touch *"),), "approver": refusing},
        "No pushing.": {"hooks": [NoPushing()]},
    }.items():
        assert cause in (await flow(source, "push", **options)).outcome.message
    assert asked == ["touch push"]
    assert not list(workspace.iterdir())


async def test_an_interrupt_ends_a_command(flow, workspace):
    running = asyncio.create_task(flow("steps: {a: {run: touch begun; sleep 60}}"))
    while not ((workspace / "begun").exists() or running.done()):
        await asyncio.sleep(0.01)
    running.cancel()
    events = await running
    assert events.outcome.code == "interrupted"
    results = [e.event for e in events.of(WorkerEvent) if isinstance(e.event, ToolResult)]
    assert [result.state for result in results] == ["interrupted"]


async def test_a_loop_reads_its_last_round_and_resumes_after_its_limit(flow, provider):
    source = """
        steps:
          draft: {prompt: "{{ round }}:{{ draft }}", until: draft == "good", max_rounds: 2}
    """
    provider.play("bad", "poor", "good")
    assert "not met in 2 rounds" in (await flow(source)).outcome.message
    assert "not met in 2 rounds" in (await flow(source, None)).outcome.message
    events = await flow(source.replace("rounds: 2", "rounds: 5"), None)
    assert (events.outcome.text, events.of(FlowStep)[-1].round) == ("good", 3)
    assert prompts(provider) == ["1:", "2:bad", "3:poor"]
    assert len(provider.requests[-1]["messages"]) == 6  # One session for all rounds.
    with pytest.raises(InputError, match="`draft` has changed"):
        await flow(source.replace("good", "fine"), None)


async def test_a_loop_resumes_inside_its_round(flow, provider, native_agent, tmp_path, workspace):
    inner = "steps: {work: {run: echo w >> log}, note: {needs: work, prompt: '{{ input }}'}}"
    (tmp_path / "inner.yaml").write_text(inner)
    source = """
        steps:
          loop:
            flow: inner.yaml
            until: {run: echo c >> log; echo Too few; test $(grep -c w log) = 2}
            max_rounds: 3
    """
    provider.play("first", Failure(400), "second")
    assert "`loop/note` failed" in (await flow(source)).outcome.message

    (tmp_path / "inner.yaml").write_text(inner.replace("echo w", "echo ww"))
    with pytest.raises(InputError, match="`loop/work` has changed"):
        await flow(source, None)
    (tmp_path / "inner.yaml").write_text(inner.replace("{{ input }}", "{{ input }}!"))
    assert (await flow(source, None)).outcome.text == "second"
    assert (workspace / "log").read_text().split() == ["w", "c", "w", "c"]
    assert prompts(provider)[-1].endswith("failed with exit code 1.\nToo few!")
    outputs = latest_outputs(await native_agent.runner.store.flow_steps("r"))
    assert outputs == {"loop": "second", "loop/work": "", "loop/note": "second"}
