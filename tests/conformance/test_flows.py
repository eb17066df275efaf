"""Workflows, with their steps on each backend."""

import asyncio
import shutil
import time
from pathlib import Path

import pytest

from babi_bench.model.scripted import scripted_model
from babi_bench.suites.loading import load_suites
from babi_common.errors import InputError
from babi_common.events import Answer, TurnStart, Usage, WorkerEvent
from babi_common.flows.events import FlowStep
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from tests.support.agent import Events
from tests.support.provider import Failure, Stream, chunk

EXAMPLES = Path(__file__).parents[2] / "examples" / "flows"
STALL = Stream([chunk({"content": "Hm"})], then="stall")


@pytest.fixture
def flow(agent, tmp_path):
    """Runs a workflow's text, as the run `r`, and gives its events."""

    async def run(source, text="IN", **options):
        (tmp_path / "flow.yaml").write_text(source)
        return await events_of(agent, load_flow(tmp_path / "flow.yaml"), text, **options)

    return run


async def events_of(agent, workflow, text, **options):
    events = Events()
    with agent.runner.bus.listen(lambda _, event: events.append(event), "r"):
        await run_flow(agent.runner, workflow, text, run_id="r", **options)
    return events


def answering(**special):
    """Answers a prompt with itself in brackets, unless it is named here."""

    def answer(body):
        prompt = body["messages"][-1]["content"]
        return special.get(prompt, f"<{prompt}>")

    return answer


def prompts(provider):
    return [body["messages"][-1]["content"] for body in provider.requests]


def states(events):
    return {step.name: step.state for step in events.of(FlowStep)}


async def test_steps_run_in_parallel_then_join_and_text_stays_text(flow, provider):
    both_asked = asyncio.Event()

    def answer(body):
        if len(provider.requests) == 2:
            both_asked.set()
        return Stream([both_asked, chunk({"content": f"<{prompts(provider)[-1]}>"}, "stop")])

    provider.play(answer)
    source = """
        steps:
          a: {prompt: "a {{ input }}", role: Be A., tools: [read_file], model: small}
          b-b: {prompt: b, backend: native}
          c: {needs: [a, b-b], prompt: "{{ a }} {{ b_b }}"}
    """
    events = await flow(source, "{{ 7 * 7 }}")
    assert (events.outcome.text, events.outcome.steps) == ("<<a {{ 7 * 7 }}> <b>>", 3)
    first = next(body for body in provider.requests if body["model"] == "small")
    assert "Be A." in first["messages"][0]["content"]
    assert [tool["function"]["name"] for tool in first["tools"]] == ["read_file"]
    starts = {e.agent: e.event for e in events.of(WorkerEvent) if isinstance(e.event, TurnStart)}
    assert starts["b-b"].backend == "native"


async def test_conditions_read_typed_fields_and_an_untaken_branch_is_skipped(flow, provider):
    provider.play(answering(sort='{"items": 3, "tags": ["甲"]}'))
    source = """
        steps:
          sort: {prompt: sort, schema: {properties: {items: {type: integer}, tags: {}}}}
          many: {needs: sort, when: sort.items > 2, prompt: "{{ sort.tags }}"}
          few: {needs: sort, when: "{{ sort.items <= 2 }}", prompt: few}
          after_few: {needs: few, prompt: never}
          join: {needs: [many, after_few], prompt: "{{ many }}{{ after_few }}"}
    """
    events = await flow(source)
    assert events.outcome.text == '<<["甲"]>>'
    assert [name for name, state in states(events).items() if state == "skipped"] == [
        "few",
        "after_few",
    ]


async def test_a_step_times_out_retries_and_then_is_skipped_or_stood_in_for(flow, provider):
    provider.play(answering(slow=STALL, bad=Failure(400)))
    source = """
        steps:
          slow: {prompt: slow, timeout: 0.05, on_failure: skip}
          bad: {needs: slow, prompt: bad, retries: 2, on_failure: spare}
          spare: {prompt: spare}
          last: {needs: bad, prompt: "{{ slow }}|{{ bad }}"}
    """
    events = await flow(source)
    assert events.outcome.text == "<|<spare>>"
    assert prompts(provider).count("bad") == 3
    assert states(events) == {"slow": "skipped", "bad": "failed", "spare": "done", "last": "done"}


async def test_an_aborted_run_resumes_without_repeating_a_step(flow, provider, tmp_path):
    (tmp_path / "inner.yaml").write_text(
        "steps: {x: {prompt: 'x {{ input }}'}, y: {needs: x, prompt: y},"
        " z: {needs: y, prompt: '{{ x }}'}}"
    )
    source = "steps: {a: {prompt: a}, sub: {needs: a, flow: inner.yaml, prompt: '{{ a }}'}}"
    provider.play(answering(y=Failure(400, "No good")))
    error = (await flow(source)).outcome
    assert error.code == "step_failed"
    assert "`sub/y` failed" in error.message

    with pytest.raises(InputError, match="`a` has changed"):
        await flow(source.replace("prompt: a", "prompt: other"), None)
    provider.play(answering())
    assert (await flow(source, None)).outcome.text == "<<x <a>>>"
    assert prompts(provider) == ["a", "x <a>", "y", "y", "<x <a>>"]


async def test_an_interrupt_reaches_every_step(agent, flow, provider):
    provider.play(STALL)
    running = asyncio.create_task(flow("steps: {a: {prompt: a}, b: {prompt: b}}"))
    while len(provider.requests) < 2 and not running.done():
        await asyncio.sleep(0.01)
    running.cancel()
    events = await running
    assert events.outcome.code == "interrupted"
    assert states(events) == {"a": "interrupted", "b": "interrupted"}
    assert agent.runner.running == {}


async def test_a_step_waits_for_a_person(flow, provider):
    provider.play(answering())
    source = "steps: {a: {prompt: 'pay {{ input }}', approval: true}}"
    asked = []

    def saying(answer):
        async def approver(request):
            asked.append(request.detail)
            return answer

        return approver

    assert (await flow(source)).outcome.code == "approval_needed"
    assert (
        "Too much"
        in (await flow(source, approver=saying(Answer("no", "Too much")))).outcome.message
    )
    assert provider.requests == []
    assert (await flow(source, approver=saying(Answer("once")))).outcome.text == "<pay IN>"
    assert asked == ["pay IN"] * 2


@pytest.mark.parametrize(("until", "turns"), [("never", 4), ("third", 3)])
async def test_agents_share_a_conversation_for_bounded_rounds(flow, provider, until, turns):
    provider.play("first", "second", "third", "fourth")
    source = f"""
        agents: {{ann: {{role: Be Ann.}}, bob: {{role: Be Bob.}}}}
        steps:
          talk: {{prompt: Tabs?, conversation: {{agents: [ann, bob], rounds: 2, until: {until}}}}}
    """
    done = (await flow(source)).outcome
    said = ["ann: first", "bob: second", "ann: third", "bob: fourth"]
    assert done.text.split("\n\n") == said[:turns]
    assert done.usage == Usage(10 * turns, 5 * turns)
    system, topic, *rest = (message["content"] for message in provider.requests[2]["messages"])
    assert "Be Ann." in system
    assert "Tabs?" in topic
    assert rest == ["first", "bob: second"]


@pytest.mark.parametrize(
    ("name", "calls", "not_done"),
    [
        ("travel", 6, {}),
        ("support", 3, {"billing": "skipped", "technical": "skipped"}),
        ("interview", 9, {"questions": "failed"}),
        ("fix", 4, {}),
    ],
)
async def test_an_example(agent, workspace, name, calls, not_done):
    (task,) = load_suites([str(EXAMPLES / "suite.yaml")], only=[name])
    if task.workspace:
        shutil.copytree(task.workspace, workspace, dirs_exist_ok=True)
    async with scripted_model(task.script) as url:
        options = {"settings": agent.runner.settings.served_by(url), "uniform": True}
        workflow = load_flow(Path(task.flow))
        events = await events_of(agent, workflow, task.prompts[0], approve_steps=True, **options)
    assert events.outcome.text.endswith(task.script[-1].text)
    assert events.outcome.steps == calls
    assert {step: state for step, state in states(events).items() if state != "done"} == not_done
    if name == "travel":
        assert all(reply.text in str(events.of(WorkerEvent)) for reply in task.script[2:4])


async def test_a_steps_seconds_leave_out_its_wait_for_a_slot(flow, provider):
    provider.play(Stream([0.05, chunk({"content": "ok"}, "stop")]))
    started = time.perf_counter()
    events = await flow("max_parallel: 1\nsteps: {a: {prompt: a}, b: {prompt: b}, c: {prompt: c}}")
    seconds = [step.seconds for step in events.of(FlowStep) if step.state == "done"]
    assert 0.1 < sum(seconds) <= time.perf_counter() - started


async def test_a_run_ends_with_an_event_even_if_its_approver_breaks(flow):
    async def broken(request):
        raise EOFError("Gone")

    events = await flow("steps: {a: {prompt: a, approval: true}}", approver=broken)
    assert (events.outcome.code, events.outcome.message) == ("internal", "EOFError: Gone")
