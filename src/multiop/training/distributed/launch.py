"""Joining the processes that torchrun started, and ending them all when one fails."""

import atexit
import datetime
import functools
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from torch import distributed

from multiop import signals
from multiop.errors import MultiopError
from multiop.training.distributed.group import ProcessGroup

# The others wait while the first process solves the closed forms. A process that dies is noticed at once.
PATIENCE = datetime.timedelta(days=7)
SECONDS_BETWEEN_LOOKS = 1.0


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Join the processes that torchrun started, if there are any.

    A process that fails sends nothing, since the others may be in the middle of another exchange. It leaves, which
    ends every exchange with an error.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not {"MASTER_ADDR", "MASTER_PORT", "RANK"} <= set(os.environ):
        yield ProcessGroup()
        return
    process_group = _connected(distributed.group.WORLD or _initialised())
    if process_group.has_failed:
        raise MultiopError("An earlier error has left the processes of this job out of step. Start the job again.")
    with _sharing_failure(process_group):
        yield process_group


@contextmanager
def _connecting() -> Iterator[None]:
    try:
        # A handler in Python would not run until all the others had come.
        with signals.handled_by(signal.SIG_DFL):
            yield
    except RuntimeError as error:
        raise MultiopError(
            f"The processes cannot connect ({str(error).strip().splitlines()[0][:200]}). Check --master-addr, and set "
            "GLOO_SOCKET_IFNAME on each machine to the network interface that reaches the others, such as eth0."
        ) from error


def _initialised() -> distributed.ProcessGroup | None:
    """Start `torch.distributed` for a program that has not done so itself. It stays up for later fits."""
    with _connecting():
        distributed.init_process_group("gloo", timeout=PATIENCE)
    # Leaving makes torchrun end the rest, so it must come after any message has been printed.
    atexit.register(_leave)
    return distributed.group.WORLD


def _leave() -> None:
    _connected.cache_clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()


@functools.lru_cache(maxsize=1)
def _connected(world: distributed.ProcessGroup) -> ProcessGroup:
    """The program's own group may have another backend and less patience, so fits share one of their own."""
    with _connecting():
        gloo = distributed.new_group(backend="gloo", timeout=PATIENCE)
    return ProcessGroup(world.rank(), world.size(), gloo)


@contextmanager
def _sharing_failure(process_group: ProcessGroup) -> Iterator[None]:
    """Send this process SIGTERM when another fails, even if it is busy alone. torchrun does so only on one machine."""
    store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    key = f"multiop/failed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    has_left = threading.Event()

    def watch() -> None:
        # The store goes with the first machine, and the next exchange then fails.
        with suppress(RuntimeError):
            while not has_left.wait(SECONDS_BETWEEN_LOOKS):
                if store.check([key]):
                    signal.raise_signal(signal.SIGTERM)
                    return

    def announce() -> None:
        with suppress(RuntimeError):
            store.set(key, "yes")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except Exception:
        process_group.has_failed = True
        atexit.register(announce)
        raise
    finally:
        has_left.set()
        watcher.join(SECONDS_BETWEEN_LOOKS)
