"""One run of the solver as a process. The same function serves a thread here and a worker of a cluster."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from multiop.data.files.run_folder import DONE, WAITING

TIMED_OUT, NO_RESULT = "timed out", "left no file"
SECONDS_BETWEEN_CHECKS = 0.1
# A solver has this long to end by itself, and to hand back its licence, before it is killed.
SECONDS_TO_END = 2.0


@dataclass(frozen=True)
class Task:
    """All that a worker needs for one run. The paths are absolute."""

    words: list[str]
    working_folder: Path
    folder: Path
    log: Path
    timeout: float | None
    lease: Path
    """The solver is stopped once this file is gone. That reaches every machine that shares the folder."""


class Outcome(NamedTuple):
    """How a run ended. One that was stopped is `waiting` again."""

    status: str
    seconds: float | None = None


def solve(task: Task) -> Outcome:
    """Start the solver on an empty folder, and wait until it ends, times out or is called off."""
    if not task.lease.exists():
        return Outcome(WAITING)
    start = time.monotonic()
    try:
        # What an unfinished attempt left must not pass for this one's result.
        if task.folder.exists():
            shutil.rmtree(task.folder)
        task.folder.mkdir()
        with task.log.open("ab") as log:
            _try_to_lock(log)
            log.write(os.fsencode(f"$ {shlex.join(task.words)}\n"))
            log.flush()
            status = _run_process(task, log)
            if status == DONE and not any(task.folder.iterdir()):
                status = NO_RESULT
            if status != DONE:
                log.write(f"[multiop: {'stopped' if status == WAITING else status}]\n".encode())
    except OSError as error:
        status = f"could not run: {error}"
    return Outcome(status, None if status == WAITING else time.monotonic() - start)


def _run_process(task: Task, log: IO[bytes]) -> str:
    deadline = time.monotonic() + (task.timeout or float("inf"))
    # In a session of its own the solver does not hear Ctrl-C, on which it might end "well" with half a result.
    process = subprocess.Popen(
        task.words,
        cwd=task.working_folder,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        while (code := _wait(process, SECONDS_BETWEEN_CHECKS)) is None:
            if not task.lease.exists():
                return WAITING
            if time.monotonic() > deadline:
                return TIMED_OUT
    finally:
        if process.returncode is None:
            _end_with_children(process)
    if code == 0:
        return DONE
    return f"failed with status {code}" if code > 0 else f"killed by signal {-code}"


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    """End the solver and what it started. MPI's ranks leave its process group, and orphans leave its tree."""
    family = []
    with suppress(psutil.Error):
        solver = psutil.Process(process.pid)
        family = [solver, *solver.children(recursive=True)]
    for member in family:
        with suppress(psutil.Error):
            member.terminate()
    deadline = time.monotonic() + SECONDS_TO_END
    while any(map(_is_working, family)) and time.monotonic() < deadline:
        time.sleep(SECONDS_BETWEEN_CHECKS / 5)
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _is_working(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _try_to_lock(log: IO[bytes]) -> bool:
    """Lock a log, and return False if another has it. A solver inherits the lock, and keeps it while it lives."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            # Some parallel file systems have no locks.
            return True
    return True


def is_still_running(log: Path) -> bool:
    """Return whether a solver still writes to this log, as after the program that started it was killed."""
    try:
        with log.open("rb+") as stream:
            return not _try_to_lock(stream)
    except OSError:
        return False
