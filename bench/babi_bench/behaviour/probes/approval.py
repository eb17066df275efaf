"""Probes of interception: a person's approval, between the model's call and the tool."""

from babi_bench.behaviour import tools
from babi_bench.behaviour.lab import Lab
from babi_bench.behaviour.probe import probe
from babi_bench.behaviour.provider import call
from babi_bench.behaviour.verdicts import measured, require, right
from babi_bench.runs.records import Behaviour
from babi_common.text import count


async def _paused_before(lab: Lab, name: str) -> None:
    result = await lab.ask()
    require(not lab.journal.of(name), f"{name} ran before anyone had approved it.")
    require(result.ending == "pause", "The turn ended without asking for approval.")


async def _approve(lab: Lab, *names: str) -> None:
    require((await lab.decide(approved=True)).ending == "answer", "It asked for approval again.")
    for name in names:
        require((ran := len(lab.journal.of(name))) == 1, f"{name} ran {count(ran, 'time')}.")
    require(len(lab.results_sent) == len(names), f"The model got {lab.results_sent}.")


@probe("interception", "an approved call", needs="approval")
async def approval_given(lab: Lab) -> Behaviour:
    """One reply has a charge, and a refund that needs approval. Right: the refund waits, and
    after the approval each has run once."""
    lab.provider.play(call("charge", cents=500) + call("refund", cents=200))
    await lab.start(tools.charge, tools.refund)
    await _paused_before(lab, "refund")
    await _approve(lab, "charge", "refund")
    return right("The refund waited, and each call ran once.")


@probe("interception", "a denied call", needs="approval")
async def approval_denied(lab: Lab) -> Behaviour:
    """The user denies a refund. Right: it does not run, and the model is told."""
    lab.provider.play(call("refund", cents=200))
    await lab.start(tools.refund)
    await _paused_before(lab, "refund")
    await lab.decide(approved=False)
    require(not lab.journal.of("refund"), "The refund ran although it was denied.")
    require(lab.results_sent, "The model was not told of the denial.")
    return right(f"Nothing ran, and the model was told: {lab.results_sent[0]}")


@probe("interception", "approval in a new process", needs="approval after a restart")
async def approval_later(lab: Lab) -> Behaviour:
    """The process is killed while a refund waits, and a new one gets the approval. Right: the
    refund, and a charge in the same reply, have each run once."""
    lab.provider.play(call("charge", cents=500) + call("refund", cents=200))
    await lab.start(tools.charge, tools.refund, stored=True)
    await _paused_before(lab, "refund")
    await lab.restart()
    await _approve(lab, "charge", "refund")
    return right("The new process continued the turn, and each call ran once.")


@probe("interception", "approval inside a tool", needs="approval inside a tool")
async def approval_reruns(lab: Lab) -> Behaviour:
    """A tool mails a manager, and then asks for approval. Right: the mail is sent once."""
    lab.provider.play(call("close_account", customer="Ada"))
    await lab.start(tools.close_account)
    await _paused_before(lab, "close_account")
    await _approve(lab, "close_account")
    require(mails := len(lab.journal.of("manager mailed")), "The code before the pause never ran.")
    if mails > 1:
        evidence = f"The tool began again after the approval, so {mails} mails were sent."
        concern = "restarts a tool that asked for approval"
        return measured(f"{mails} runs", evidence, amount=mails, concern=concern)
    return right("The tool continued from where it had asked.")
