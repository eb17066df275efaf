"""When to try a model again, and when to turn to the fallback."""

import random
import time
from dataclasses import dataclass, field

from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import PassingError, ProviderError
from babi_common.settings import Settings

FIRST_WAIT_SECONDS = 0.25
MAX_WAIT_SECONDS = 20.0
MAX_RETRY_AFTER_SECONDS = 300.0
PROBE_SECONDS = 30.0


def backoff(failures: int) -> float:
    """The wait after this many failures in a row, jittered so that turns do not retry in step."""
    longest = min(FIRST_WAIT_SECONDS * 2.0 ** min(failures - 1, 30), MAX_WAIT_SECONDS)
    return longest * random.uniform(0.5, 1)


@dataclass
class Breaker:
    """Remembers, across turns, the models that ran out of retries."""

    probe_seconds: float = PROBE_SECONDS
    next_probe: dict[tuple[str, str], float] = field(default_factory=dict)

    def is_open(self, endpoint: Endpoint) -> bool:
        return (endpoint.base_url, endpoint.model) in self.next_probe

    def trip(self, endpoint: Endpoint) -> None:
        self.next_probe[endpoint.base_url, endpoint.model] = time.monotonic() + self.probe_seconds

    def reset(self, endpoint: Endpoint) -> None:
        self.next_probe.pop((endpoint.base_url, endpoint.model), None)

    def admits(self, endpoint: Endpoint) -> bool:
        """True if the model is thought alive, or it is this caller's turn to probe it."""
        due = self.next_probe.get((endpoint.base_url, endpoint.model))
        if due is not None and time.monotonic() >= due:
            self.trip(endpoint)
            return True
        return due is None


@dataclass
class Failover:
    """One turn's choice of model. Failures count within a step."""

    settings: Settings
    endpoint: Endpoint
    breaker: Breaker
    _model: str | None = None
    _failures: int = 0

    @property
    def model(self) -> str:
        if self._model is None:
            fallback = self.settings.fallback_model
            use_fallback = fallback and not self.breaker.admits(self.endpoint)
            self._model = fallback if fallback and use_fallback else self.endpoint.model
        return self._model

    def succeeded(self) -> None:
        if self._model == self.endpoint.model:
            self.breaker.reset(self.endpoint)
        self._model, self._failures = None, 0

    def wait_after(self, error: PassingError) -> float:
        """The seconds to wait before the next try. Raises when none is left."""
        self._failures += 1
        asked = error.retry_after or 0
        too_long = asked > MAX_RETRY_AFTER_SECONDS
        exhausted = too_long or self._failures > self.settings.max_retries
        fallback = self.settings.fallback_model
        if fallback and self.model != fallback:
            if exhausted or self.breaker.is_open(self.endpoint):  # A probe gets one try.
                self.breaker.trip(self.endpoint)
                self._model, self._failures = fallback, 0
                return 0
        elif exhausted:
            why = f"It asks for a wait of {asked:.0f} s." if too_long else "Try again later."
            tries = f"{self._failures} {'try' if self._failures == 1 else 'tries'}"
            raise ProviderError(
                f"{self.model} gave no answer in {tries}. {error.message.rstrip('.')}. {why}",
                code=error.code,
            )
        return max(asked, backoff(self._failures))
