"""What each kind of contestant can do. Other code asks this, and never looks at the kind."""

from dataclasses import dataclass

from babi_bench.runs.records import Contestant


@dataclass(frozen=True, kw_only=True)
class Abilities:
    driver: str
    """Its `interface.Driver`, which only its workers import."""
    has_babi_tools: bool = False
    """So its tools' names are known, they obey the sandbox and the permission rules, and a
    scripted turn can safely warm it up."""
    has_babi_recovery: bool = False
    """Babi stores its transcript, repairs its replies and retries for it."""
    runs_workflows: bool = False
    takes_probes: bool = False
    """It can be built with a probe's tools."""
    stays_warm: bool = True
    """It lives in its worker, whose start-up time and packages are therefore its own."""
    is_users_code: bool = False
    """It is imported into the user's own Python, with the user's consent. Its clients are built
    once, so all its trials share one address on the model server."""


_ABILITIES = {
    "backend": Abilities(
        driver="babi_bench.contestants.backend:Backend",
        has_babi_tools=True,
        has_babi_recovery=True,
        runs_workflows=True,
        takes_probes=True,
    ),
    "stock": Abilities(
        driver="babi_bench.contestants.stock_driver:Stock",
        has_babi_tools=True,
        runs_workflows=True,
        takes_probes=True,
    ),
    "agent": Abilities(driver="babi_bench.contestants.own.driver:OwnAgent", is_users_code=True),
    "command": Abilities(driver="babi_bench.contestants.program:Program", stays_warm=False),
}


def abilities(contestant: Contestant) -> Abilities:
    return _ABILITIES[contestant.kind]
