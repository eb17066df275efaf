"""`babi doctor`: what works here, and what to do about the rest."""

import sys
from typing import TYPE_CHECKING

import click

from babi_gateway.cli import FAILED
from babi_gateway.cli.options import agent_options

if TYPE_CHECKING:
    from babi_common.settings import Settings

_MARKS = {"ok": "green", "note": "yellow", "fail": "red"}


@click.command()
@click.option("--offline", is_flag=True, help="Contact neither the provider nor MCP servers.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@agent_options(without=("max_steps", "history", "allow"))
def doctor(settings: "Settings", offline: bool, as_json: bool) -> None:
    """Check keys, provider, backends, sandbox and tools.

    It sends the model one short request, and exits with 1 if something that is needed or that you
    have set up does not work.
    """
    import asyncio

    import msgspec

    from babi_common.text import printable
    from babi_gateway.doctor import Finding, examine
    from babi_gateway.terminal.printer import print_json
    from babi_gateway.terminal.screen import echo

    async def report() -> list[Finding]:
        findings = []
        async for finding in examine(settings, offline=offline):
            findings.append(finding)
            if not as_json:
                mark = click.style(f"{finding.status:4}", fg=_MARKS[finding.status])
                text = printable(f"{finding.subject:20}  {finding.detail}")
                echo(f"{mark}  " + text.replace("\n", "\n" + " " * 6))
        return findings

    findings = asyncio.run(report())
    if as_json:
        print_json(msgspec.json.encode(findings))
    if any(finding.status == "fail" for finding in findings):
        sys.exit(FAILED)
