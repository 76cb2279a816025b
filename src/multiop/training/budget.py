"""The time or the steps that a fit may spend."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from multiop import signals


class Budget:
    """A budget in seconds or in steps, of which each stage gets a share. In steps, no decision reads the clock."""

    def __init__(self, *, seconds: float | None = None, steps: int | None = None) -> None:
        self.seconds = seconds
        self.steps = steps
        self.started = time.monotonic()
        self.steps_taken = 0
        self.owes_checkpoint = False
        """Whether there are steps to store first, so that a signal ends the budget only after the next one."""
        self._request: signals.StopRequest | None = None

    @property
    def interrupted(self) -> bool:
        """Whether a signal has asked the fit to stop."""
        return self._request is not None and bool(self._request.received)

    def restart(self, elapsed: float = 0.0) -> None:
        """Set the clock so that this many seconds have been spent."""
        self.started = time.monotonic() - elapsed

    @property
    def elapsed(self) -> float:
        """The seconds of wall time that have been spent."""
        return time.monotonic() - self.started

    @property
    def spent(self) -> float:
        """The share that has been used. It is infinite once the fit is interrupted."""
        if self.interrupted and not self.owes_checkpoint:
            return float("inf")
        return self.steps_taken / self.steps if self.steps else self.share(self.elapsed)

    @property
    def is_out_of_time(self) -> bool:
        """Whether work that takes no steps must hurry. With a budget in steps, only a signal makes it so."""
        return self.interrupted or self.share(self.elapsed) >= 1

    @property
    def minutes(self) -> float:
        """The length in minutes, but at least 1. Steps count as 1, so that more of them change nothing else."""
        return max(1.0, (self.seconds or 0.0) / 60)

    def share(self, seconds: float) -> float:
        """Return the share that work of this duration uses, which is 0 of a budget in steps."""
        return seconds / self.seconds if self.seconds else 0.0

    @contextmanager
    def ended_by_ctrl_c(self) -> Iterator[None]:
        """Let Ctrl-C, SIGTERM or SIGHUP end the budget between two steps. A second Ctrl-C stops the program."""
        with signals.finishing() as self._request:
            yield
