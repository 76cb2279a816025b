import errno
import itertools
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import problems
import pytest
import torch
import xarray as xr

import multiop
from multiop import atomic, signals, terminal
from multiop.equations.families.diffusion_reaction import DiffusionReaction
from multiop.equations.family import Family
from multiop.surrogate.io import container, file
from multiop.training.loop import Run
from multiop.training.selection.baselines import ClosedForms
from multiop.training.selection.candidates import CandidatePool

TRAIN = ["train", "data.nc", "--model", "pod-mno", "--steps", 30, "--option", "width=8", "-o", "m.safetensors"]


@pytest.fixture(autouse=True)
def _usual_handlers():
    """A test run in the background, or under nohup, ignores some signals."""
    usual = dict.fromkeys(signals.TERMINATING, signal.SIG_DFL) | {signal.SIGINT: signal.default_int_handler}
    before = {number: signal.signal(number, handler) for number, handler in usual.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def data(run):
    problems.advection(20).save("data.nc")


@pytest.fixture
def send(monkeypatch):
    def send(numbers, owner, name, call=0):
        """Raise the signals just before that call of a function, counting from 0."""
        original, calls = getattr(owner, name), itertools.count()

        def signalled(*arguments, **keywords):
            if next(calls) == call:
                for number in numbers:
                    signal.raise_signal(number)
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, signalled)

    return send


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("number", signals.TERMINATING)
def test_a_terminated_run_saves_and_resumes_to_the_same_file(number, run, data, send):
    send([number, number], Run, "_step", call=9)
    assert run(*TRAIN, "--json", status=128 + number).json["training"]["steps"] == 10
    assert files() == ["data.nc", "m.safetensors", "m.safetensors.checkpoint"]
    run(*TRAIN, "--resume")
    run(*TRAIN[:-1], "undisturbed.safetensors")
    assert Path("m.safetensors").read_bytes() == Path("undisturbed.safetensors").read_bytes()


def test_a_signal_between_two_stages_still_leaves_a_checkpoint(run, data, send):
    send([signal.SIGTERM], CandidatePool, "train", call=1)
    run("train", "data.nc", "--steps", 200, "-o", "m.safetensors", status=143)
    assert container.read(Path("m.safetensors.checkpoint"))[1]["checkpoint"]["steps"] > 1


@pytest.mark.parametrize("model", ["auto", "pod-mno"])
def test_a_signal_among_the_closed_forms_saves_a_model(model, run, data, send):
    send([signal.SIGTERM], ClosedForms, "solve")
    run("train", "data.nc", "--model", model, "--time", 600, "-o", "m.safetensors", status=143)
    assert multiop.load("m.safetensors").describe()["training"]["interrupted"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_at_the_last_save_waits_for_it(number, run, data, send):
    send([number], file, "write")
    run(*TRAIN, status=128 + number)
    assert files() == ["data.nc", "m.safetensors"]
    assert not multiop.load("m.safetensors").describe()["training"]["interrupted"]


def test_a_second_ctrl_c_stops_at_once(run, data, send):
    send([signal.SIGINT, signal.SIGINT], Run, "_step")
    run(*TRAIN, status=130)
    assert files() == ["data.nc"]


def test_an_ignored_hangup_stays_ignored(run, data, send):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    send([signal.SIGHUP], Run, "_step")
    assert not run(*TRAIN, "--json").json["training"]["interrupted"]


def test_fit_returns_its_best_model_and_then_tells_the_programs_own_handler(send, tmp_path):
    heard = []
    signal.signal(signal.SIGTERM, lambda *_: heard.append((tmp_path / "state").exists()))
    send([signal.SIGTERM], Run, "_step", call=4)
    with pytest.warns(multiop.MultiopWarning, match="interrupted"):
        surrogate = problems.fit(problems.advection(20), "pod-mno", 10**6, checkpoint=tmp_path / "state")
    assert surrogate.describe()["training"]["steps"] == 5 and heard == [True]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "moment", [(xr.Dataset, "to_netcdf", 0), (DiffusionReaction, "solved", 2)], ids=["writing", "solving"]
)
def test_a_signal_stops_a_streamed_write_cleanly(number, moment, run, send, monkeypatch):
    Path("g.nc").write_text("old")
    monkeypatch.setattr(Family, "samples_per_chunk", 2)
    send([number], *moment)
    run("generate", "diffusion-reaction", "--samples", 200, "-o", "g.nc", status=128 + number)
    assert files() == ["g.nc"] and Path("g.nc").read_text() == "old"


def test_a_signal_inside_a_whole_write_arrives_after_it(send, tmp_path):
    send([signal.SIGINT], xr.Dataset, "to_netcdf")
    with pytest.raises(KeyboardInterrupt):
        problems.advection(20).save(tmp_path / "data.nc")
    assert len(multiop.read(tmp_path / "data.nc")) == 20


def test_a_signal_that_a_finaliser_swallows_still_arrives():
    with pytest.raises(KeyboardInterrupt), signals.held(), signals.released():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            swallowed = True
    assert swallowed


@pytest.mark.parametrize(("name", "left"), [("a.nc", ["a.nc"]), ("a.csv", [])])
def test_a_program_without_a_handler_dies_of_sigterm_and_leaves_no_scratch_file(name, left, tmp_path):
    program = f"""
import pathlib, signal
from multiop.atomic import replacing
with replacing(pathlib.Path({name!r})) as scratch:
    scratch.write_text("new")
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == left


def test_a_closed_terminal_does_not_end_the_work(monkeypatch):
    attempts = []

    def fail(text):
        attempts.append(text)
        raise OSError(errno.EIO, "gone")

    monkeypatch.setattr(sys.stderr, "write", fail)
    terminal.say("Training")
    assert attempts == ["Training\n"]


def test_a_full_disk_at_the_last_save_keeps_the_model_elsewhere(run, data, monkeypatch, tmp_path, tmp_path_factory):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("other-disk")))
    replace = Path.replace

    def fill_up(scratch, target):
        if target == tmp_path.resolve() / "m.safetensors":
            raise OSError(errno.ENOSPC, "full")
        return replace(scratch, target)

    monkeypatch.setattr(atomic.Path, "replace", fill_up)
    message = run(*TRAIN, "--checkpoint-every", 10, status=2).err
    assert "No space left" in message and files() == ["data.nc", "m.safetensors.checkpoint"]
    assert multiop.load(re.search("saved as '(.*?)'", message)[1]).describe()["model"] == "pod-mno"


def too_large_for_the_gpu(*arguments):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("step", "message"),
    [(too_large_for_the_gpu, "GPU ran out of memory"), (lambda *_: torch.empty(2**58), "process ran out of memory")],
)
def test_running_out_of_memory_is_explained(step, message, run, data, monkeypatch):
    monkeypatch.setattr(Run, "_step", step)
    assert message in run(*TRAIN, status=2).err
