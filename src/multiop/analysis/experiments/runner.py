"""Running the solver on a table of designs, in a folder that remembers what has finished."""

import itertools
import math
import os
import re
import secrets
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from multiop import signals, terminal
from multiop.analysis.experiments import cluster
from multiop.analysis.experiments.command import SolverCommand
from multiop.analysis.experiments.designs import Designs, design_rows
from multiop.analysis.experiments.process import SECONDS_TO_END, Outcome, Task, is_still_running, solve
from multiop.data.files.run_folder import (
    RUN_TABLE,
    WAITING,
    Run,
    constant_columns,
    is_run_folder,
    read_runs,
    write_runs,
)
from multiop.data.schema.checks import reads_as_number
from multiop.errors import MultiopError, argument, listing, warn

RUN_NAME = re.compile(r"run_(\d+)")
LEASE_PREFIX = ".running-"
SECONDS_BETWEEN_REPORTS = 0.2
# With no limit of the user's, so many runs wait at the scheduler.
MOST_SUBMITTED = 10_000
LISTED_FAILURES = 5


@dataclass(frozen=True)
class Runs:
    """What became of a table of designs."""

    folder: Path
    runs: list[Run]
    """There is one for each design, in their order, with its `folder`, `log`, `values`, `status` and `seconds`."""
    started: int
    """How many of them this call ran. The others had finished before."""

    @property
    def succeeded(self) -> list[bool]:
        """Whether each design has a result."""
        return [run.succeeded for run in self.runs]

    def describe(self) -> dict[str, Any]:
        """Return what `multiop run --json` prints."""
        return {
            "path": str(self.folder),
            "designs": len(self.runs),
            "done": sum(self.succeeded),
            "failed": len(self.runs) - sum(self.succeeded),
            "started": self.started,
            "runs": [
                {
                    "folder": str(run.folder),
                    "log": str(run.log),
                    "status": run.status,
                    "seconds": run.seconds,
                    "design": {name: _value(cell) for name, cell in run.values.items()},
                }
                for run in self.runs
            ],
        }


def run_designs(
    designs: Designs,
    folder: str | os.PathLike[str],
    command: Sequence[str],
    *,
    jobs: int | None = None,
    timeout: float | None = None,
    scheduler: str | None = None,
    plot: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Runs:
    """Run a solver once for each design that `folder` has no result for. `read` and `train` take that folder.

        multiop.run_designs({"rate": [0.3, 0.4]}, "runs", ["python", "solve.py", "{rate}", "{folder}"], jobs=2)

    Failures, time-outs and Ctrl-C lose no finished run. The same call carries on, and tries the failed ones again.

    Args:
        designs: A dict with a list of values for each parameter, or the path of a table.
        folder: Where each run gets a folder and a log. It is created, or else added to.
        command: The program and its arguments, which no shell reads. `{NAME}` stands for a design's value, and
            `{folder}` for the empty folder in which the solver is to leave its results.
        jobs: How many runs go on at once. The default is one, or as many as a cluster takes.
        timeout: The seconds after which a run is stopped, and counts as failed.
        scheduler: The address of a Dask scheduler, whose workers then start the solver. They must see the same files.
        plot: A picture file in which to draw the designs, with how each run ended.
        progress: Whether to show the progress on standard error.

    Returns:
        The runs of these designs. `succeeded` says which have a result, and `describe()` gives the details.
    """
    _check_limits(jobs, timeout)
    folder, rows = Path(folder), design_rows(designs)
    constants = {name: cell for name, cell in constant_columns(folder).items() if name not in rows[0]}
    rows = [row | constants for row in rows]
    solver = SolverCommand(command, rows[0])
    if scheduler is None:
        solver.check_program_exists()
    if plot is not None:
        from multiop.analysis.experiments import figures

        figures.check_picture_path(Path(plot))
    solver.warn_if_folder_is_unused()

    with ExitStack() as stack:
        if scheduler is None:
            at_once = jobs or 1
            executor: futures.Executor = stack.enter_context(futures.ThreadPoolExecutor(at_once))
        else:
            at_once = jobs or MOST_SUBMITTED
            executor = stack.enter_context(cluster.cluster_executor(scheduler))
        lease = stack.enter_context(_sole_use_of(folder))
        table, runs = _with_designs(folder, rows)
        unfinished = [run for run in runs if not run.succeeded]
        write_runs(folder, table)

        def start(run: Run) -> futures.Future[Outcome]:
            words = solver.for_design(run.values, run.folder.absolute())
            task = Task(words, Path.cwd(), run.folder.absolute(), run.log.absolute(), timeout, lease)
            return executor.submit(solve if scheduler is None else cluster.solve_on_worker, task)

        with terminal.progress("Solving", shown=progress) as report:
            _solve_all(unfinished, start, at_once, lease, lambda: write_runs(folder, table), report)
    _warn_of_failures(runs)
    if plot is not None:
        figures.draw_runs(table, Path(plot))
    return Runs(folder, runs, len(unfinished))


def _check_limits(jobs: int | None, timeout: float | None) -> None:
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise MultiopError(f"{argument('jobs')} must be a whole number of at least 1, but is {jobs!r}.")
    if timeout is not None and not 0 < timeout <= math.inf:
        raise MultiopError(f"{argument('timeout')} must be a positive number of seconds, but is {timeout!r}.")


@contextmanager
def _sole_use_of(folder: Path) -> Iterator[Path]:
    """Create and lock the folder, and yield the lease: the file that solvers go on for as long as it exists."""
    if (folder / RUN_TABLE).exists() and not is_run_folder(folder):
        raise MultiopError(f"'{folder / RUN_TABLE}' is not the table of earlier runs. Choose another folder.")
    lease = folder.absolute() / f"{LEASE_PREFIX}{secrets.token_hex(4)}"
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            for stale in folder.glob(f"{LEASE_PREFIX}*"):
                stale.unlink()
            lease.touch()
        except filelock.Timeout as error:
            raise MultiopError(f"Another command is running solvers in '{folder}'. Wait until it ends.") from error
        except OSError as error:
            raise MultiopError(f"Cannot keep runs in '{folder}': {error.strerror}. Choose another folder.") from error
        stack.callback(lease.unlink, missing_ok=True)
        yield lease


def _value(cell: str) -> float | str:
    return float(cell) if reads_as_number(cell) else cell


def _identity(values: Mapping[str, str]) -> frozenset[tuple[str, float | str]]:
    """0.5 and 0.50 are one design, in whichever order the columns stand."""
    return frozenset((name, _value(cell)) for name, cell in values.items())


def _with_designs(folder: Path, rows: list[dict[str, str]]) -> tuple[list[Run], list[Run]]:
    """Add the new designs to the folder's runs. Return all its runs, and that of each design.

    A design that stands twice in one table is run twice, as for a solver with random noise.
    """
    table = read_runs(folder) if is_run_folder(folder) else []
    if table and table[0].values.keys() != rows[0].keys():
        raise MultiopError(
            f"The runs in '{folder}' have the parameters {listing(table[0].values)}, but these designs have "
            f"{listing(rows[0])}. Give the same columns, or choose another folder."
        )
    taken = [*(run.folder.name for run in table), *(path.stem for path in folder.iterdir())]
    last = max((int(match[1]) for name in taken if (match := RUN_NAME.fullmatch(name))), default=0)
    new_folders = (folder / f"run_{number:04d}" for number in itertools.count(last + 1))
    earlier: dict[frozenset, deque[Run]] = {}
    for run in table:
        earlier.setdefault(_identity(run.values), deque()).append(run)

    runs = []
    for values in rows:
        if same := earlier.get(_identity(values)):
            run = same.popleft()
        else:
            run = Run(next(new_folders), values)
            table.append(run)
        if not (run.succeeded and run.folder.is_dir()):
            run.values, run.status, run.seconds = {name: values[name] for name in run.values}, WAITING, None
            # An unfinished run's folder is emptied, which must never hit another folder or a solver at work.
            if not RUN_NAME.fullmatch(run.folder.name) or run.folder.is_symlink() or is_still_running(run.log):
                run.folder = next(new_folders)
        runs.append(run)
    return table, runs


def _solve_all(
    runs: list[Run],
    start: Callable[[Run], futures.Future[Outcome]],
    at_once: int,
    lease: Path,
    save: Callable[[], None],
    report: terminal.Report,
) -> None:
    """Keep so many runs going, and save each outcome as it comes. A signal stops the solvers, and then the program."""
    queue = deque(runs)
    going: dict[futures.Future[Outcome], Run] = {}

    def collect(seconds: float, until: str) -> None:
        ended = futures.wait(going, seconds, until).done
        for future in ended:
            run = going.pop(future)
            run.status, run.seconds = _outcome_of(future)
        if ended:
            save()

    with signals.finishing() as stop_request:
        try:
            while (queue or going) and not stop_request.received:
                while queue and len(going) < at_once:
                    run = queue.popleft()
                    going[start(run)] = run
                collect(SECONDS_BETWEEN_REPORTS, futures.FIRST_COMPLETED)
                ended = Counter(run.succeeded for run in runs if run.status != WAITING)
                failures = f", {ended[False]} failed" if ended[False] else ""
                report(ended.total() / len(runs), f"{ended[True]} of {len(runs)} runs done{failures}")
        finally:
            lease.unlink(missing_ok=True)
            collect(SECONDS_TO_END + 1, futures.ALL_COMPLETED)
    if stop_request.received:
        left = sum(not run.succeeded for run in runs)
        terminal.say(f"Stopped with {left} run(s) left. The finished ones are kept, and the same command carries on.")
    stop_request.stop_if_received()


def _outcome_of(future: futures.Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except futures.CancelledError:
        return Outcome("could not run: the cluster dropped it")
    except Exception as error:
        # A worker died, or lacks multiop.
        return Outcome(f"could not run: {' '.join(str(error).split())[:200]}")


def _warn_of_failures(runs: list[Run]) -> None:
    if failed := [run for run in runs if not run.succeeded]:
        named = "; ".join(f"{run.folder.name} {run.status}" for run in failed[:LISTED_FAILURES])
        more = "; …" if len(failed) > LISTED_FAILURES else ""
        warn(
            f"{len(failed)} of the {len(runs)} runs have no result: {named}{more}. See their logs, such as "
            f"'{failed[0].log}'. The same command tries them again."
        )
