"""What ends a run early: its budget, or a provider that no longer answers."""

from collections.abc import Callable
from dataclasses import dataclass, field

from babi_bench.runs.prices import Prices
from babi_bench.runs.records import Contestant, Grader, GraderModel, Trial
from babi_common.errors import InputError
from babi_common.events import Usage

MAX_ERRORS_IN_A_ROW = 30


@dataclass
class Budget:
    max_tokens: int | None = None
    max_cost: float | None = None
    prices: Prices = field(default_factory=Prices)

    def begin(
        self, contestants: list[Contestant], graders: dict[Grader, GraderModel] | None = None
    ) -> None:
        """Refuses a cost limit that could not be kept."""
        self._providers = {each.name: each.provider for each in contestants}
        self._provider_of = {each.name: each.provider_of for each in contestants}
        self._graders = {role: each for role, each in (graders or {}).items() if each.is_live}
        self._tokens, self._cost, self._unmetered = 0, 0.0, False
        self._errors, self.last_error = 0, ""
        named = ((c, m) for c in contestants for m in (c.model, c.agent.fallback_model) if m)
        models = [(model, each.provider_of(model)) for each, model in named]
        models += [(each.model, each.provider) for each in self._graders.values()]
        for model, provider in models if self.max_cost is not None else ():
            if self.prices.cost(model, Usage(1, 1), provider) is None:
                raise InputError(
                    f"--max-cost needs the price of {model}, which is unknown. Give it with "
                    "--prices FILE, or use --max-tokens."
                )

    def spend(self, trial: Trial) -> None:
        self._add(
            trial.usage, self._provider_of.get(trial.contestant, lambda _: ""), trial.model_calls
        )
        self.spend_on_graders(trial)

    def spend_on_graders(self, trial: Trial) -> None:
        for role in trial.grading_ms.keys() & self._graders:  # A recorded reply takes no time.
            self._add(trial.grading_usage.get(role), self._graders[role].provider_of, 1)

    def _add(
        self, by_model: dict[str, Usage] | None, provider_of: Callable[[str], str], calls: int
    ) -> None:
        self._unmetered = self._unmetered or by_model is None
        for model, usage in (by_model or {}).items():
            self._tokens += usage.input_tokens + usage.output_tokens
            if self.max_cost is not None:
                cost = self.prices.cost(model, usage, provider_of(model), calls=calls)
                self._unmetered = self._unmetered or cost is None
                self._cost += cost or 0

    def note_outcome(self, trial: Trial) -> None:
        is_live = self._providers.get(trial.contestant) or trial.grading_ms.keys() & self._graders
        is_live_error = trial.outcome == "error" and is_live and not trial.unmeasured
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
