"""What ends a run early: its budget, or a provider that no longer answers."""

from dataclasses import dataclass, field

from babi_bench.runs.prices import Prices
from babi_bench.runs.records import Contestant, Trial
from babi_common.errors import InputError
from babi_common.events import Usage

MAX_ERRORS_IN_A_ROW = 30


@dataclass
class Budget:
    max_tokens: int | None = None
    max_cost: float | None = None
    prices: Prices = field(default_factory=Prices)

    def begin(self, contestants: list[Contestant]) -> None:
        """Refuses a cost limit that could not be kept."""
        self._providers = {each.name: each.provider for each in contestants}
        self._tokens, self._cost, self._unmetered = 0, 0.0, False
        self._errors, self.last_error = 0, ""
        for each in contestants if self.max_cost is not None else ():
            for model in filter(None, [each.model, each.agent.fallback_model]):
                if self.prices.cost(model, Usage(1, 1), each.provider) is None:
                    raise InputError(
                        f"--max-cost needs the price of {model}, which is unknown. Give it with "
                        "--prices FILE, or use --max-tokens."
                    )

    def spend(self, trial: Trial) -> None:
        provider = self._providers.get(trial.contestant, "")
        self._unmetered = self._unmetered or trial.usage is None
        for model, usage in (trial.usage or {}).items():
            self._tokens += usage.input_tokens + usage.output_tokens
            if self.max_cost is not None:
                cost = self.prices.cost(model, usage, provider, calls=trial.model_calls)
                self._unmetered = self._unmetered or cost is None
                self._cost += cost or 0

    def note_outcome(self, trial: Trial) -> None:
        is_live_error = trial.outcome == "error" and self._providers[trial.contestant]
        self._errors = self._errors + 1 if is_live_error else 0
        self.last_error = trial.reason

    @property
    def broken(self) -> bool:
        return self._errors >= MAX_ERRORS_IN_A_ROW

    def reached(self) -> str:
        """Why no more trials may start, or nothing."""
        if self.broken:
            return f"{self._errors} trials in a row ended in an error. The last: {self.last_error}"
        if self.max_tokens is not None and self._tokens >= self.max_tokens:
            return f"It used {self._tokens:,} tokens, and --max-tokens is {self.max_tokens:,}."
        if self.max_cost is not None and self._cost >= self.max_cost:
            return f"It cost ${self._cost:.4g}, and --max-cost is ${self.max_cost:g}."
        if self._unmetered and (self.max_tokens, self.max_cost) != (None, None):
            return "The provider reported no usage, so the budget could not be kept."
        return ""
