"""Handing runs to the workers of a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from multiop.analysis.experiments.process import Outcome, Task, solve
from multiop.errors import MultiopError, argument

SECONDS_TO_CONNECT = 15


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """Connect to the scheduler at this address, and yield what submits tasks to it."""
    try:
        from distributed import Client
    except ImportError as error:
        raise MultiopError(f"{argument('scheduler')} needs Dask. Run: pip install 'multiop[cluster]'") from error
    if not address.strip():
        raise MultiopError(f"{argument('scheduler')} needs the address of a Dask scheduler, such as tcp://head:8786.")
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MultiopError(
            f"No Dask scheduler answers at '{address}': {error}. Start one with `dask scheduler`, and give the address "
            "that it prints."
        ) from error
    with client:
        yield client.get_executor(pure=False)


def solve_on_worker(task: Task) -> Outcome:
    """Run the solver on a worker, which must see the folder of runs under the same path."""
    if not task.folder.parent.is_dir():
        return Outcome(f"could not run: the worker does not see '{task.folder.parent}'")
    return solve(task)
