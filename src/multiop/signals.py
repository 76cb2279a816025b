"""Signals that ask the program to stop: Ctrl-C, a scheduler's SIGTERM, and the SIGHUP of a closed terminal.

Python runs handlers in the main thread only, so in any other thread these blocks change nothing.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn

TERMINATING = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name))
STOPPING = (signal.SIGINT, *TERMINATING)

Handler = Callable[[int, FrameType | None], Any]


class Terminated(SystemExit):
    """What KeyboardInterrupt is to Ctrl-C. It exits with the status that a shell gives to death by the signal."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


def stop(number: int, frame: FrameType | None = None) -> NoReturn:
    """Unwind the program because of this signal."""
    raise KeyboardInterrupt if number == signal.SIGINT else Terminated(number)


@contextmanager
def handled_by(
    handler: Handler | signal.Handlers, numbers: tuple[int, ...] = STOPPING, *, even_if_ignored: tuple[int, ...] = ()
) -> Iterator[None]:
    """Handle these signals within the block. One that is ignored, as SIGHUP is under nohup, stays so."""
    previous = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                earlier = signal.getsignal(number)
                if earlier is not None and (earlier is not signal.SIG_IGN or number in even_if_ignored):
                    previous[number] = earlier
                    signal.signal(number, handler)
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@dataclass
class _Interception:
    """The signals that arrived in a block, and the handlers that the block displaced."""

    is_waiting: bool
    received: list[int] = field(default_factory=list)
    displaced: dict[int, Any] = field(default_factory=lambda: {n: signal.getsignal(n) for n in STOPPING})

    def pass_on(self, number: int, frame: FrameType | None) -> None:
        """Call the displaced handler. The default one would end the process at once, so unwind in its place."""
        handler = self.displaced[number]
        if callable(handler):
            handler(number, frame)
        elif handler is not signal.SIG_IGN:
            stop(number)


class _Hold(_Interception):
    """Signals that wait for the end of a `held` block."""

    def handle(self, number: int, frame: FrameType | None) -> None:
        """Note the signal, and deliver it at once within a `released` block."""
        self.received.append(number)
        if not self.is_waiting:
            self.release()

    def release(self) -> None:
        """A signal stays noted if its handler raises, because a finaliser that was running would swallow that."""
        was_waiting = self.is_waiting
        self.is_waiting = True
        while self.received:
            self.pass_on(self.received[0], None)
            del self.received[0]
        self.is_waiting = was_waiting


class StopRequest(_Interception):
    """Signals that work which can be saved takes as a request to finish."""

    def handle(self, number: int, frame: FrameType | None) -> None:
        """Note the signal, or pass it on if there is nothing to save yet or the user insists."""
        # Launchers and schedulers often send SIGTERM twice, so only a person's second Ctrl-C means "now".
        is_insistent = number == signal.SIGINT and number in self.received
        if self.is_waiting and not is_insistent:
            self.received.append(number)
        else:
            self.pass_on(number, frame)

    def stop_if_received(self) -> None:
        """Unwind the program for the first signal that was noted, if there was one."""
        if self.received:
            stop(self.received[0])


class _Active(threading.local):
    hold: _Hold | None = None
    request: StopRequest | None = None


_active = _Active()


@contextmanager
def held() -> Iterator[None]:
    """Keep signals until the block has ended, and then deliver them."""
    if _active.hold is not None:
        with _waiting(_active.hold, True):
            yield
        return
    hold = _Hold(is_waiting=True)
    is_unwinding = False
    try:
        _active.hold = hold
        with handled_by(hold.handle):
            yield
    except (KeyboardInterrupt, SystemExit):
        is_unwinding = True
        raise
    finally:
        _active.hold = None
        for number in hold.received:
            if not is_unwinding or hold.displaced[number] is signal.SIG_DFL:
                signal.raise_signal(number)


@contextmanager
def released() -> Iterator[None]:
    """Within `held`, mark a stretch that is safe to interrupt. Signals that were waiting act at its start."""
    assert _active.hold is not None
    with _waiting(_active.hold, False):
        yield


@contextmanager
def _waiting(hold: _Hold, is_waiting: bool) -> Iterator[None]:
    was_waiting = hold.is_waiting
    try:
        hold.is_waiting = is_waiting
        if not is_waiting:
            hold.release()
        yield
    finally:
        hold.is_waiting = was_waiting


@contextmanager
def finishing(*, at_once: bool = True) -> Iterator[StopRequest]:
    """Note signals, for the work in the block to end itself. A second Ctrl-C stops the program as usual.

    With `at_once=False`, signals act as usual until an inner `finishing` block begins, and are noted from then to
    the end of this one. So nothing comes between the end of training and the saving of its result.
    """
    if (outer := _active.request) is not None:
        outer.is_waiting |= at_once
        yield outer
        return
    request = StopRequest(is_waiting=at_once)
    try:
        _active.request = request
        # A script's background job ignores SIGINT, and yet `kill -INT` should have it save.
        with handled_by(request.handle, even_if_ignored=(signal.SIGINT,)):
            yield request
    finally:
        _active.request = None
    # A program with a handler of its own must still hear that it is to end.
    for number in set(request.received) & set(TERMINATING):
        handler = request.displaced[number]
        if callable(handler) and handler is not stop:
            handler(number, None)


def is_stop_requested() -> bool:
    """Tell whether a signal has arrived in the `finishing` block that is now running."""
    return _active.request is not None and bool(_active.request.received)
