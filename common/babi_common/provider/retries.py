"""How long to wait before another try, and which models are down."""

import random
import time
from dataclasses import dataclass, field

from babi_common.provider.endpoint import Endpoint

FIRST_WAIT_SECONDS = 0.25
MAX_WAIT_SECONDS = 20.0
MAX_RETRY_AFTER_SECONDS = 300.0
PROBE_SECONDS = 30.0


def backoff(failures: int) -> float:
    """The wait after this many failures in a row, jittered so that turns do not retry in step."""
    longest = min(FIRST_WAIT_SECONDS * 2.0 ** min(failures - 1, 30), MAX_WAIT_SECONDS)
    return longest * random.uniform(0.5, 1)


def throttle_backoff(failures: int) -> float:
    """The same for a limit per minute: 2, 6, 18, 45 and 45 s, so that five retries outlast it."""
    shortest = min(8 * 3.0 ** min(failures - 1, 30), 180) * FIRST_WAIT_SECONDS
    return shortest * random.uniform(1, 1.2)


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
