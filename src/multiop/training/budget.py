"""The time or the steps that a fit may spend."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from multiop import signals


class Budget:
    """Counts in seconds or in steps. In steps, nothing here reads the clock for a decision."""

    def __init__(self, *, seconds: float | None = None, steps: int | None = None) -> None:
        self.seconds, self.steps = seconds, steps
        self.started = time.monotonic()
        self.steps_taken = 0
        self.owes_checkpoint = False
        """Whether there are steps to store first, so that a signal ends the budget only after the next one."""
        self._request: signals.StopRequest | None = None

    @property
    def interrupted(self) -> bool:
        return self._request is not None and bool(self._request.received)

    def restart(self, elapsed: float = 0.0) -> None:
        self.started = time.monotonic() - elapsed

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def spent(self) -> float:
        """The fraction used. An interrupted budget is all used."""
        if self.interrupted and not self.owes_checkpoint:
            return float("inf")
        return self.steps_taken / self.steps if self.steps else self.share(self.elapsed)

    @property
    def minutes(self) -> float:
        """At least 1, which the defaults suit. Steps always count as 1, so that more of them change nothing else."""
        return max(1.0, (self.seconds or 0.0) / 60)

    def share(self, seconds: float) -> float:
        """The fraction that work of this duration, and of no steps, uses."""
        return seconds / self.seconds if self.seconds else 0.0

    @contextmanager
    def ended_by_ctrl_c(self) -> Iterator[None]:
        """Let Ctrl-C, SIGTERM or SIGHUP end the budget between two steps. A second Ctrl-C stops the program."""
        with signals.finishing() as self._request:
            yield
