"""A process that is killed, interrupted, doubled or out of disk loses nothing that was done."""

import resource
import signal

import pytest

from babi_common.errors import SessionBusyError
from babi_common.sandbox import sandbox_problem
from tests.support.agent import babi
from tests.support.crashes import SESSION, Job
from tests.support.provider import Stream, call, chunk


def another(backend):
    return "langgraph" if backend == "native" else "native"


async def in_second_command(job, **options):
    job.release(0)
    await job.start(**options)
    await job.command_started(1)
    assert any("go1" in " ".join(command) for command in job.children())


async def test_after_kill_9_in_a_tool_another_backend_goes_on(provider, settings, backend):
    job = Job(provider, settings.replace(backend=backend, sandbox="off"))
    await in_second_command(job)
    assert await job.stop(signal.SIGKILL) == -signal.SIGKILL
    await job.check_recovery(another(backend))
    assert job.log() == ["0", "1", "2"]
    assert not (job.workspace / "file1").exists()
    assert "outcome is unknown" in provider.requests[-1]["messages"][6]["content"]


async def test_kill_9_leaves_nothing_running_in_the_sandbox(provider, settings):
    if problem := sandbox_problem():
        pytest.skip(problem)
    job = Job(provider, settings)
    await in_second_command(job)
    await job.stop(signal.SIGKILL)
    await job.check_recovery("native")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_a_stop_signal_closes_the_turn(provider, settings, number):
    job = Job(provider, settings.replace(sandbox="off"))
    # Under `nohup`, the child would inherit an ignored SIGHUP, which Babi respects.
    await in_second_command(job, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert await job.stop(number) == 130
    assert [event["type"] for event in job.events].count("error") == 1
    assert job.events[-1]["code"] == "interrupted"
    assert await job.process.stderr.read() == b""
    await job.check_recovery("native")


async def test_a_session_is_one_process_s_until_it_dies_in_a_stream(
    native_agent, provider, settings
):
    job = Job(provider, settings.replace(sandbox="off"))
    provider.play(Stream([chunk({"content": "Half an"})], then="stall"), job.next_reply)
    await job.start()
    await job.read_until("token")
    with pytest.raises(SessionBusyError):
        await native_agent.turn("Me too.", session_id=SESSION)
    await job.stop(signal.SIGKILL)
    session = await native_agent.runner.store.load(SESSION)
    assert [m.content for m in session.messages] == ["Do the job."]
    await job.check_recovery("native")


async def test_a_full_disk_is_named_and_what_was_saved_is_kept(native_agent, provider, settings):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    provider.play(call("glob_files", pattern="*"), "x" * 1_000_000, "There is room again.")
    flags = ["--base-url", provider.url, "--workspace", settings.workspace, "--session", SESSION]
    finished = await babi("run", "Go.", *flags, preexec_fn=little_room)
    assert (finished.status, finished.stdout) == (1, "")
    assert "Free some disk space" in finished.stderr
    assert "Traceback" not in finished.stderr

    events = await native_agent.turn("Go on.", session_id=SESSION)
    assert events.outcome.text == "There is room again."
    roles = [message["role"] for message in provider.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "user"]
