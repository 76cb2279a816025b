"""Finding the number of threads that takes the quickest steps.

Threads wait for each other after every operation. So when another program holds a core, or a network is tiny, fewer
threads are quicker, often by several times.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

import psutil
import torch

# Another number of threads is timed over this many steps, or for this long if that comes first.
TRIAL_STEPS = 12
TRIAL_SECONDS = 0.06
# It is kept if its steps take this share of the time or less.
CLEARLY_QUICKER = 0.9
# After a trial that found nothing quicker, the wait for the next grows by this factor, between these seconds.
WAIT_GROWTH = 3.0
SHORTEST_WAIT, LONGEST_WAIT = 0.06, 5.0
# Other programs' use of the cores is measured over this long.
WATCHING_SECONDS = 0.05


def threads_for_free_cores(most: int) -> int:
    """Return `most`, or fewer if other programs are using so many cores that the threads would have to share one."""
    if most == 1:
        return most
    cores = psutil.cpu_count() or most
    own_before = time.process_time()
    used = cores * psutil.cpu_percent(WATCHING_SECONDS) / 100 - (time.process_time() - own_before) / WATCHING_SECONDS
    return max(1, min(most, round(cores - used)))


def use_free_cores() -> int:
    """Set PyTorch's threads to `threads_for_free_cores`, and return how many there were."""
    most = torch.get_num_threads()
    torch.set_num_threads(threads_for_free_cores(most))
    return most


@dataclass
class _Pace:
    """What is known of one network's steps."""

    threads: int
    wait: float = SHORTEST_WAIT
    trials: int = 0
    trying: int | None = None
    usual_seconds: float = 0.0
    """The mean time of a step before the trial."""
    durations: list[float] = field(default_factory=list)
    total: float = 0.0


class ThreadTuner:
    """Now and then times a few steps with another number of threads: the `most`, half of that, a quarter, …."""

    def __init__(self, most: int | None) -> None:
        """With None it does nothing."""
        self._latest = torch.get_num_threads()
        self._most = most or self._latest
        self._is_on = most is not None and most > 1
        self._paces: dict[str, _Pace] = {}
        self._pace = _Pace(self._most)
        self._last_step: float | None = None

    @contextmanager
    def tuning(self, network: str) -> Iterator[None]:
        """Take steps of this network with its best number of threads so far, or else with the last network's."""
        if not self._is_on:
            yield
            return
        self._pace = self._paces.setdefault(network, _Pace(self._latest))
        self._last_step = None
        torch.set_num_threads(self._pace.trying or self._pace.threads)
        try:
            yield
        finally:
            self._latest = self._pace.threads
            torch.set_num_threads(self._latest)

    def after_step(self) -> None:
        """Note how long the step took, and start or end a trial if that is due."""
        if not self._is_on:
            return
        pace, now = self._pace, time.perf_counter()
        if self._last_step is not None:
            pace.durations.append(now - self._last_step)
            pace.total += pace.durations[-1]
        self._last_step = now
        if len(pace.durations) < 3:
            return
        if pace.trying is None and pace.total >= pace.wait:
            pace.usual_seconds, pace.trying = _without_slowest(pace.durations[-4 * TRIAL_STEPS :]), self._other(pace)
        elif pace.trying is not None and (len(pace.durations) >= TRIAL_STEPS or pace.total >= TRIAL_SECONDS):
            if _without_slowest(pace.durations) <= CLEARLY_QUICKER * pace.usual_seconds:
                pace.threads, pace.wait = pace.trying, SHORTEST_WAIT
            pace.trying, pace.wait = None, min(WAIT_GROWTH * pace.wait, LONGEST_WAIT)
        else:
            return
        pace.durations, pace.total = [], 0.0
        torch.set_num_threads(pace.trying or pace.threads)

    def _other(self, pace: _Pace) -> int:
        halvings = [self._most >> count for count in range(self._most.bit_length())]
        others = [threads for threads in halvings if threads != pace.threads]
        pace.trials += 1
        return others[(pace.trials - 1) % len(others)]


def _without_slowest(durations: list[float]) -> float:
    """Return the mean of the steps but the slowest, which may have included a check or new bases for the optimiser."""
    return fmean(sorted(durations)[:-1])
