import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import paths
import problems
import pytest
import torch

import multiop
from multiop.models import MLP, MNO
from multiop.surrogate.io import container

FIXTURES = paths.FIXTURES


class Killed(BaseException):
    pass


def fit_until_killed(monkeypatch, writes, data, **arguments):
    """Dies just after that many checkpoints. Gives the surrogate if it gets to the end."""
    write, written = container.write, []

    def write_and_die(*content):
        written.append(write(*content))
        if len(written) == writes:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(container, "write", write_and_die)
        try:
            return problems.fit(data, resume=True, **arguments)
        except Killed:
            return None


def rough(make, roles):
    """So that no closed form ends the search before it has begun."""
    arrays = make(40)
    return multiop.OperatorData(arrays | {"y": np.abs(arrays["y"] - 2.8) + np.sign(arrays["y"] - 2.8)}, **roles)


def own_module():
    torch.manual_seed(0)
    return MNO(
        parameter_network=MLP(1, 2), branch=torch.nn.Sequential(torch.nn.Dropout(0.2), MLP(16, 8)), trunk=MLP(2, 8)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "arguments", "every"),
    [
        (lambda: rough(problems.advection_arrays, problems.ADVECTION), {"steps": 60}, 4),
        (lambda: rough(problems.ragged_arrays, problems.RAGGED), {"steps": 40}, 7),
        (lambda: problems.heat(4200), {"steps": 40, "model": "local-mno"}, 17),
        (problems.advection, {"steps": 30, "model": own_module(), "optimizer": "adamw"}, 11),
    ],
    ids=["auto", "own points", "large", "own module"],
)
def test_killed_again_and_again_it_ends_with_the_same_file(make, arguments, every, tmp_path, monkeypatch):
    data, resumed, lives = make(), None, 0
    while resumed is None:
        resumed = fit_until_killed(
            monkeypatch, 1, data, checkpoint=tmp_path / "state", checkpoint_every=every, **arguments
        )
        lives += 1
    resumed.save(tmp_path / "resumed")
    problems.fit(data, **arguments).save(tmp_path / "undisturbed")
    assert lives > 2 and (tmp_path / "resumed").read_bytes() == (tmp_path / "undisturbed").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "had seed = 0, but this one has 1"),
        ({"steps": 30}, "had steps = 20"),
        ({"options": {"width": 8}}, "had options"),
        ({"learning_rate": 0.1}, "had learning_rate"),
        ({}, "The data, or the roles of its variables, changed"),
    ],
)
def test_other_options_or_data_are_refused(change, message, tmp_path):
    arrays, arguments = (
        problems.advection_arrays(20),
        {"model": "pod-mno", "steps": 20, "checkpoint": tmp_path / "state"},
    )
    problems.fit(multiop.OperatorData(arrays, **problems.ADVECTION), checkpoint_every=10, **arguments)
    before = (tmp_path / "state").read_bytes()
    arrays["y"][7, 1, 2] += 0 if change else 1e-9
    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(multiop.OperatorData(arrays, **problems.ADVECTION), resume=True, **arguments | change)
    assert (tmp_path / "state").read_bytes() == before


def test_a_budget_in_seconds_goes_on_from_the_time_spent(tmp_path, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "monotonic", lambda: 0.1 * next(ticks))
    arguments = {"model": "pod-mno", "steps": None, "time": 40, "checkpoint": tmp_path / "state"}
    assert fit_until_killed(monkeypatch, 2, problems.advection(20), **arguments) is None
    spent, started = container.read(tmp_path / "state")[1]["checkpoint"]["seconds"], time.monotonic()
    training = problems.fit(problems.advection(20), resume=True, **arguments).describe()["training"]
    assert spent > 15 and time.monotonic() - started < 43 - spent and 30 < training["seconds"] < 41


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path, monkeypatch):
    write_bytes, arguments = Path.write_bytes, {"model": "pod-mno", "steps": 30, "checkpoint": tmp_path / "state"}

    def fill_up(path, content):
        if not (tmp_path / "state").exists():
            return write_bytes(path, content)
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.warns(multiop.MultiopWarning, match="No space left on device.*Training goes on"):
        surrogate = problems.fit(problems.advection(20), checkpoint_every=10, **arguments)
    assert surrogate.describe()["training"]["steps"] > 20 and [path.name for path in tmp_path.iterdir()] == ["state"]
    assert container.read(tmp_path / "state")[1]["checkpoint"]["steps"] == 10


@pytest.mark.slow
@pytest.mark.parametrize("samples", [64, 2048])
def test_a_full_disk_leaves_the_last_good_data_file(samples, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "a.nc").write_text("good")
    # A limit on the size of files fails a write as a full disk does: here in the first part, or in a later one.
    limit = (samples * 6000,) * 2
    ended = subprocess.run(
        [sys.executable, "-m", "multiop", "generate", "wave", "--samples", str(samples), "-o", tmp_path / "a.nc"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 2 and "Cannot write" in ended.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]


@pytest.mark.slow
def test_after_a_real_kill_the_same_command_resumes(run, tmp_path):
    problems.advection().save("data.nc")
    words = [
        "train",
        "data.nc",
        "--model",
        "pod-mno",
        "--steps",
        "300",
        "--threads",
        "1",
        "--checkpoint-every",
        "5",
        "-o",
    ]
    process = subprocess.Popen([sys.executable, "-m", "multiop", *words, "a.safetensors"], stderr=subprocess.DEVNULL)
    while not (tmp_path / "a.safetensors.checkpoint").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert "is a checkpoint" in run("inspect", "a.safetensors.checkpoint", status=2).err
    assert "afresh" not in run(*words, "a.safetensors", "--resume").err
    assert "afresh" in run(*words, "b.safetensors", "--resume").err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.safetensors", "b.safetensors", "data.nc"]
    assert (tmp_path / "a.safetensors").read_bytes() == (tmp_path / "b.safetensors").read_bytes()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("checkpoints-v*/*.checkpoint")), ids=lambda path: path.name)
def test_stored_checkpoints_still_resume(path, tmp_path):
    stored, options = container.read(path)[1]["checkpoint"], {"width": 8, "depth": 1}
    data, copy = multiop.read(path.with_name("data.nc")), shutil.copy(path, tmp_path)
    training = problems.fit(data, "point-mno", 100, options=options, checkpoint=copy, resume=True).describe()[
        "training"
    ]
    curve = stored["runs"]["0"]["curve"]
    assert training["curve"][: len(curve)] == curve and stored["steps"] < training["steps"] <= 100
