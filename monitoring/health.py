"""What a process knows of its own state."""

import time
from typing import Any

STUCK_SECONDS = 600
"""A trainer takes a batch, if only an empty one, several times a second. Evicting may take minutes."""


class Health:
    def __init__(self) -> None:
        self.learning = False
        self.lag, self.connected = 0, True
        self.current = True
        """Whether the server could load the store's latest commit and index."""
        self._heard_at: float | None = None

    def beat(self, lag: int, connected: bool) -> None:
        self.lag, self.connected, self._heard_at = lag, connected, time.monotonic()

    def set_learning(self, learning: bool) -> None:
        self.learning, self.lag, self.connected, self._heard_at = learning, 0, True, None

    @property
    def silence(self) -> float:
        """Since the last batch, if there has been one."""
        heard_at = self._heard_at
        return 0 if heard_at is None else time.monotonic() - heard_at

    def report(self) -> tuple[dict[str, Any], int]:
        """A body and an HTTP status, which is 503 only for what a restart can mend."""
        stuck = self.silence > STUCK_SECONDS
        checks = {
            "the trainer is stuck": stuck,
            "Kafka does not answer": not self.connected,
            "the latest commit or index cannot be loaded": not self.current,
        }
        if not (problems := [problem for problem, found in checks.items() if found]):
            return {"status": "ok"}, 200
        return {"status": "stuck" if stuck else "degraded", "problems": problems}, 503 if stuck else 200
