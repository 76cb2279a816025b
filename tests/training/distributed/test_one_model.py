"""Two real processes on the loopback interface train one model. programs.py holds what they run."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import problems
import pytest
from launching import torchrun

from multiop.training.distributed.group import suits_nccl


@pytest.fixture
def in_two_processes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path(problems.__file__).parent), *sys.path]))

    def found_by(program):
        both = torchrun(Path(__file__).with_name("programs.py"), program)
        assert both.returncode == 0, both.stderr
        return [json.loads(Path(f"found-{rank}.json").read_text())[program] for rank in range(2)]

    return found_by


def column(found, number):
    return [step[number] for step in found["steps"]]


@pytest.mark.slow
def test_fit_gives_every_process_the_same_surrogate_or_error(in_two_processes):
    first, second = in_two_processes("fits")
    for name in ("auto", "refused", "own", "resumed", "further", "soap", "processes"):
        assert first[name] == second[name], name
    assert first["auto"][0]["settings"]["processes"] == first["processes"] == 2
    assert "the folder 'missing' does not exist" in first["refused"]
    assert first["resumed"][1] == first["own"][1] != first["further"][1]
    assert first["soap resumed"][1] == first["soap"][1]
    assert Path("state-0").exists() and not Path("state-1").exists()
    assert len(first["steps"]) > 150 and column(first, 0) == column(second, 0)


@pytest.mark.slow
def test_every_network_has_the_same_weights_in_both_processes_at_every_step(in_two_processes):
    first, second = in_two_processes("networks")
    assert all(first.values())
    assert [name for name in first if first[name] != second[name]] == []


@pytest.mark.slow
def test_a_worker_follows_runs_in_turn_folds_and_threads_with_no_weights_in_a_step(in_two_processes):
    first, second = in_two_processes("turns")
    assert column(first, 0) == column(second, 0) and len(set(column(first, 0))) == 60
    assert column(first, 1) == column(second, 1) and set(column(second, 1)) == {1, 2}
    assert column(first, 2)[::10] == [30, 40, 30, 40, 30, 30]
    assert column(second, 2)[::10] == [25, 40, 25, 40, 25, 25]
    assert first["orders"].count("model") == 2 and first["orders"].count("sync") == 6
    assert second["held"][::10] == [1, 2, 2, 2, 2, 1]


@pytest.mark.slow
def test_every_process_gets_the_mean_loss_and_gradient(in_two_processes):
    first, second = in_two_processes("mean_gradient")
    assert first["own"] != second["own"] and first["mean"] == second["mean"]
    np.testing.assert_allclose(first["mean"], np.mean([first["own"], second["own"]], axis=0), atol=1e-6)


@pytest.mark.slow
def test_both_recover_from_a_loss_that_is_not_finite_in_one(in_two_processes):
    first, second = in_two_processes("divergence")
    assert first["runs"] == [[1, True], [1, True]]
    assert first["last steps"] == second["last steps"]


@pytest.mark.parametrize(("gpus", "suits"), [(["a", "b"], True), (["a", "a"], False), (["a", None], False)])
def test_nccl_needs_a_gpu_for_each_process(gpus, suits):
    assert suits_nccl(gpus) == suits
