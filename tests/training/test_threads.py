import time

import psutil
import pytest
import torch

from multiop.training.threads import ThreadTuner, threads_for_free_cores


@pytest.fixture
def steps_with(monkeypatch):
    """Take steps on a machine of eight cores whose clock follows a formula, and list the threads of each."""
    state = {"now": 0.0, "threads": 8}
    monkeypatch.setattr(time, "perf_counter", lambda: state["now"])
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: state.update(threads=threads))

    def take(seconds_of_step, count=4000, is_on=True):
        tuner, used = ThreadTuner(8 if is_on else None), []
        with tuner.tuning("network"):
            for step in range(count):
                used.append(state["threads"])
                state["now"] += seconds_of_step(state["threads"], step)
                tuner.after_step()
        return used

    return take


def test_an_idle_machine_keeps_all_its_threads(steps_with):
    used = steps_with(lambda threads, step: 0.04 / threads)
    assert max(used) == 8 and used.count(8) > 0.97 * len(used)


def test_threads_give_way_to_a_busy_program_and_come_back_after_it(steps_with):
    used = steps_with(lambda threads, step: 0.04 / threads * (10 if threads > 2 and step < 2000 else 1), count=8000)
    assert used[200:2000].count(2) > 0.9 * 1800 and used[-1000:].count(8) > 900


def test_a_budget_in_steps_never_changes_them(steps_with):
    assert set(steps_with(lambda threads, step: 0.01 * threads, is_on=False)) == {8}


@pytest.mark.parametrize(("cores", "busy", "expected"), [(2, 0.1, 2), (2, 1, 1), (2, 2, 1), (16, 3, 2)])
def test_a_fit_starts_on_the_cores_that_are_free(cores, busy, expected, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda: cores)
    monkeypatch.setattr(psutil, "cpu_percent", lambda seconds: 100 * busy / cores)
    assert threads_for_free_cores(2) == expected
