"""Real processes on the loopback interface. They are started as on separate machines, where no torchrun ends them."""

import os
import socket
import subprocess
import sys

import problems
import pytest

import multiop

# Runs the command, and does something to one process at its twentieth step.
SABOTAGED = """
import itertools, os, signal, sys, time
from multiop.cli import main
from multiop.training.selection.baselines import ClosedForms
from multiop.training.distributed.worker import _Worker
from multiop.training.objective import Objective

rank, fault = sys.argv[1:3]
backward, steps = Objective.backward, itertools.count()

def fail(*arguments, **keywords):
    raise RuntimeError("a planted fault")

def sabotaged(*arguments):
    if os.environ["RANK"] == rank and next(steps) == 20:
        signal.raise_signal(signal.SIGTERM) if fault == "signal" else fail()
    return backward(*arguments)

def solve_until_hurried(self, until, solve=ClosedForms.solve):
    while not self.context.budget.interrupted:
        time.sleep(0.05)
    solve(self, until)

Objective.backward = sabotaged
if fault == "early":
    _Worker.on_windows, ClosedForms.solve = fail, solve_until_hurried
main(sys.argv[3:])
"""


def run_pair(folder, rank, fault):
    """Return the exit status and the messages of each of two processes."""
    problems.heat(100).save(folder / "data.nc")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    words = ["train", "data.nc", "--model", "pod-mno", "--steps", "1000000", "--threads", "1", "-o", "m.safetensors"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SABOTAGED, str(rank), fault, *words],
            env=os.environ | meeting | {"RANK": str(number)},
            cwd=folder,
            stderr=subprocess.PIPE,
            text=True,
        )
        for number in range(2)
    ]
    try:
        messages = [process.communicate(timeout=200)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], messages


@pytest.mark.slow
@pytest.mark.parametrize(("rank", "fault"), [(0, "error"), (1, "error"), (1, "early")])
def test_an_error_in_one_process_ends_both_with_its_message(rank, fault, tmp_path):
    statuses, messages = run_pair(tmp_path, rank, fault)
    assert all(statuses), messages
    assert "a planted fault" in messages[rank]
    assert "Traceback" not in messages[1 - rank]


@pytest.mark.slow
def test_a_signal_to_the_second_process_has_the_first_save(tmp_path):
    statuses, messages = run_pair(tmp_path, 1, "signal")
    assert statuses == [143, 0], messages
    assert multiop.load(tmp_path / "m.safetensors").describe()["training"]["steps"] == 22
    assert (tmp_path / "m.safetensors.checkpoint").exists()
