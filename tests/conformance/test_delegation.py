"""A supervisor and its workers."""

import asyncio

import pytest

from babi_common.events import Answer, ApprovalRequest, Done, Error, Notice, Usage, WorkerEvent
from babi_common.settings import Role, Rule
from babi_common.tools.definition import tool
from tests.support.definitions import answering, define, offered, system_prompt
from tests.support.provider import Failure, Stream, call, chunk


@pytest.fixture(autouse=True)
def agents(workspace):
    return define(workspace / ".agents/agents/helper.md", "You help.", "Helps out.").parent


def delegate(*tasks, agent="helper"):
    return call("delegate", tasks=[{"agent": agent, "task": task} for task in tasks])


def by_prompt(**scripts):
    """Plays each agent the script named by its prompt. The top agent's is `top`."""

    def play(body):
        messages = body["messages"]
        script = [*scripts[messages[1]["content"]], "Done."]
        return script[sum(message["role"] == "assistant" for message in messages)]

    return play


def requests(provider, prompt):
    return [body for body in provider.requests if body["messages"][1]["content"] == prompt]


def from_workers(events, kind):
    return [worker.event for worker in events.of(WorkerEvent) if isinstance(worker.event, kind)]


@pytest.fixture
def meet():
    """A tool that returns only once two workers are inside it."""
    barrier = asyncio.Barrier(2)

    @tool(read_only=True)
    async def meet() -> str:
        await barrier.wait()
        return "met"

    return meet


async def test_workers_run_in_parallel_with_their_own_histories(agent, provider, meet):
    agent.runner.tools = [meet]
    provider.play(
        by_prompt(top=[delegate("a", "b")], a=[call("meet"), "A."], b=[call("meet"), "B."])
    )
    events = await agent.turn("top")
    assert "- helper: Helps out." in system_prompt(provider.requests[0])
    assert events.results[0].output == "## Task 1: helper\nA.\n\n## Task 2: helper\nB."
    assert "You help." in system_prompt(requests(provider, "a")[0])
    assert len(requests(provider, "a")[0]["messages"]) == 2
    assert sorted(done.text for done in from_workers(events, Done)) == ["A.", "B."]
    assert events.outcome.usage == Usage(60, 30)
    assert len(await agent.runner.store.sessions()) == 1


async def test_an_interrupt_reaches_every_worker(agent, provider):
    stalled = Stream([chunk({"content": "..."})], then="stall")
    provider.play(by_prompt(top=[delegate("a", "b")], a=[delegate("b")], b=[stalled]))
    seen = []

    def watch(session_id, event):
        seen.append(event)
        if sum(getattr(earlier, "text", "") == "..." for earlier in seen) == 2:
            agent.runner.interrupt("s")

    with agent.runner.bus.listen(watch):
        events = await agent.turn("top", session_id="s")
    assert events.outcome.code == "interrupted"
    assert [event.code for event in seen if isinstance(event, Error)] == ["interrupted"] * 4
    assert agent.runner.running == {}


async def test_a_worker_has_its_own_model_and_backend(native_agent, provider, agents, backend):
    define(agents / "helper.md", model="small", backend=backend)
    provider.play(by_prompt(top=[delegate("a")], a=[]))
    started = (await native_agent.turn("top")).of(WorkerEvent)[0].event
    assert (started.backend, requests(provider, "a")[0]["model"]) == (backend, "small")


async def test_a_worker_has_no_more_than_its_parent(native_agent, provider, agents, workspace):
    define(agents / "helper.md", tools="read_file, write_file, reed_file", skills="x, y")
    for name in "xyz":
        define(workspace / f".agents/skills/{name}.md")
    provider.play(by_prompt(top=[delegate("a")], a=[]))
    tools = frozenset({"delegate", "read_file", "use_skill", "glob_files"})
    events = await native_agent.turn("top", role=Role(tools=tools, skills=frozenset("yz")))
    (request,) = requests(provider, "a")
    assert offered(request) == {"read_file", "use_skill"}
    assert [name for name in "xyz" if f"- {name}:" in system_prompt(request)] == ["y"]
    assert "Did you mean `read_file`" in from_workers(events, Notice)[0].message


async def test_a_worker_cannot_leave_plan_mode(native_agent, provider):
    provider.play(by_prompt(top=[delegate("a")], a=[]))
    await native_agent.turn("top", plan=True)
    assert not offered(requests(provider, "a")[0]) & {"submit_plan", "write_file"}


async def test_a_workers_approval_goes_to_the_user(native_agent, provider, workspace):
    provider.play(by_prompt(top=[delegate("a")], a=[call("write_file", file_path="f", content="")]))
    rules = {"permissions": (Rule("ask", "write_file"),)}
    events = await native_agent.turn("top", settings=rules, approver=answering(Answer("no")))
    assert [request.name for request in events.of(ApprovalRequest)] == ["write_file"]
    assert not (workspace / "f").exists()


async def test_depth_is_limited_and_no_agents_means_no_tool(native_agent, provider, agents):
    provider.play(by_prompt(top=[delegate("a")], a=[delegate("b")], b=[], alone=[]))
    await native_agent.turn("top")
    (agents / "helper.md").unlink()
    await native_agent.turn("alone")
    firsts = [requests(provider, prompt)[0] for prompt in ("top", "a", "b", "alone")]
    assert ["delegate" in offered(request) for request in firsts] == [True, True, False, False]


async def test_a_roles_workers_stand_in_for_the_files(native_agent, provider):
    provider.play(by_prompt(top=[delegate("a"), delegate("a", agent="inline")], a=[]))
    events = await native_agent.turn("top", role=Role(workers=(Role("inline"),)))
    assert [result.state for result in events.results] == ["error", "success"]
    assert "The agents are: inline." in events.results[0].output


async def test_a_failed_or_wordy_worker_costs_no_other_its_answer(native_agent, provider):
    top = [delegate("bad", "long", " ", "short"), delegate("bad"), delegate(*["short"] * 33)]
    provider.play(by_prompt(top=top, bad=[Failure(400, "No.")], long=["x" * 70_000], short=["Hi."]))
    mixed, failed, too_many = (await native_agent.turn("top")).results
    assert (mixed.state, failed.state, too_many.state) == ("success", "error", "error")
    assert (mixed.output.count("Failed ("), mixed.output.count("[Cut:")) == (2, 1)
    assert mixed.output.endswith("Hi.")


async def test_a_worker_cannot_overwrite_work_that_it_has_not_read(
    native_agent, provider, workspace, meet
):
    def save(content):
        return call("write_file", file_path="f.txt", content=content)

    native_agent.runner.tools = [meet]
    late = [call("meet"), save("b"), call("read_file", file_path="./f.txt"), save("ab")]
    provider.play(by_prompt(top=[delegate("a", "b")], a=[save("a"), call("meet")], b=late))
    await native_agent.turn("top")
    assert "another worker" in requests(provider, "b")[2]["messages"][-1]["content"]
    assert (workspace / "f.txt").read_text() == "ab"


async def test_workers_commands_take_turns(native_agent, provider, workspace):
    (workspace / "count").write_text("0")
    add = call("shell_command", command="n=$(cat count); sleep 0.05; echo $((n + 1)) > count")
    provider.play(by_prompt(top=[delegate("a", "a", "a")], a=[add]))
    await native_agent.turn("top", settings={"permissions": (Rule("allow", "shell_command"),)})
    assert (workspace / "count").read_text() == "3\n"
