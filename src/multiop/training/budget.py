"""The time or the steps that a fit may spend."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Budget:
    """Counts in seconds or in steps. In steps, nothing here reads the clock for a decision."""

    def __init__(self, *, seconds: float | None = None, steps: int | None = None) -> None:
        self.seconds, self.steps = seconds, steps
        self.started = time.monotonic()
        self.steps_taken = 0
        self.interrupted = False

    def restart(self, elapsed: float = 0.0) -> None:
        self.started = time.monotonic() - elapsed

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def spent(self) -> float:
        """The fraction used. An interrupted budget is all used."""
        if self.interrupted:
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
        """The first Ctrl-C ends the budget between two steps. A second stops the program as usual."""
        previous = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or previous is None:
            yield
            return

        def interrupt(*_: Any) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, previous)

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
