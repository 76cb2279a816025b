import json

import h5py
import numpy as np
import problems
import pytest
import xarray as xr
from launching import torchrun

import multiop
from multiop.data.files import concatenate
from multiop.equations.family import Family
from multiop.surrogate.inference import request
from multiop.training.dataset.windows import WindowLoader, windows_of
from multiop.training.selection import final_training

# Runs the command, and notes which samples this process reads.
WATCHED = """
import atexit, json, os, pathlib
from multiop.cli import main
from multiop.data.files.file_set import FileSet

rows, some = set(), FileSet.some
FileSet.some = lambda self, wanted, *rest: rows.update(wanted.tolist()) or some(self, wanted, *rest)
FileSet.whole = None
atexit.register(lambda: pathlib.Path(f"rows-{os.environ['RANK']}.json").write_text(json.dumps(sorted(rows))))
main()
"""


@pytest.mark.slow
def test_two_processes_each_read_their_share_and_match_one(run, tmp_path):
    problems.heat(6000).save("data.nc")
    (tmp_path / "watched.py").write_text(WATCHED)
    words = ["train", "data.nc", "--model", "pod-mno", "--steps", 100, "--threads", 1, "--json", "--batch-size"]
    both = torchrun("watched.py", *words, 32, "-o", "two.safetensors")
    assert both.returncode == 0, both.stderr
    two, one = json.loads(both.stdout)["training"], run(*words, 64, "-o", "one.safetensors").json["training"]
    assert two["settings"]["processes"] == 2 and two["samples"] == one["samples"] == 6000
    assert two["validation_error"] == pytest.approx(one["validation_error"], rel=0.35)
    first, second = (set(json.loads((tmp_path / f"rows-{rank}.json").read_text())) for rank in range(2))
    assert len(first | second) == 6000 and len(second) < 3100 and len(first) < 3100 + two["validation_samples"]


@pytest.mark.slow
def test_a_bad_sample_in_the_second_share_stops_both_with_its_cause(run, tmp_path):
    arrays = problems.heat_arrays(640)
    arrays["u"][25, 3] = np.nan
    xr.Dataset({"u": (("sample", "x"), arrays["u"]), "y": (("sample", "t", "x"), arrays["y"])}).to_netcdf("data.nc")
    both = torchrun(
        "-m",
        "multiop",
        "--",
        "train",
        "data.nc",
        "--input",
        "u",
        "--output",
        "y",
        "--steps",
        5,
        "-o",
        "model.safetensors",
    )
    assert both.returncode and both.stderr.count("Counting from sample 20: 'u' has a missing value") == 1
    assert "in sample 5" in both.stderr and not (tmp_path / "model.safetensors").exists()


def test_windows_cover_every_sample_once_from_all_over_the_data():
    windows = windows_of(np.arange(100_000)[::-1], 9000, 10_000, seed=0)
    assert sorted(np.concatenate(windows)) == list(range(100_000)) and max(map(len, windows)) <= 9000
    assert all(len(np.unique(window // 20_000)) == 5 for window in windows)


@pytest.mark.slow
def test_a_streamed_fit_sees_everything_holds_little_and_resumes(tmp_path, monkeypatch):
    arrays = problems.heat_arrays(1200)
    order = np.argsort(arrays["nu"])
    for number, rows in enumerate(np.split(order, [500])):
        with h5py.File(tmp_path / f"part{number}.h5", "w") as file:
            file.update({name: values if name in "xt" else values[rows] for name, values in arrays.items()})
    sizes, read, turns = [], concatenate._rows_of, set()
    monkeypatch.setattr(concatenate, "_rows_of", lambda *given: sizes.append(len(given[3])) or read(*given))
    monkeypatch.setattr(
        WindowLoader, "window", lambda self, turn=0, own=WindowLoader.window: turns.add(turn) or own(self, turn)
    )
    monkeypatch.setattr("multiop.training.dataset.scan.BYTES_PER_PART", 100_000)
    monkeypatch.setattr(final_training, "STEPS_PER_WINDOW", (10, 100))

    data = multiop.read(tmp_path / "part*.h5", **problems.HEAT, stream=True)
    arguments = {"model": "pod-mno", "steps": 120, "memory": 2e-4, "checkpoint": tmp_path / "state"}
    streamed, test = problems.fit(data, checkpoint_every=70, **arguments), problems.heat(50, seed=1)
    assert max(sizes) < 305 and len(turns) >= 5
    whole = problems.fit(problems.heat(1200), "pod-mno", 120)
    assert streamed.describe()["variables"] == whole.describe()["variables"]
    assert streamed.evaluate(test)["relative_l2"] < 1.5 * whole.evaluate(test)["relative_l2"]
    np.testing.assert_array_equal(
        problems.fit(data, resume=True, **arguments).predict(test).y, streamed.predict(test).y
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "roles"),
    [
        (problems.ragged_arrays, problems.RAGGED),
        (problems.labelled_arrays, problems.LABELLED),
        (problems.mesh_arrays, problems.MESH),
    ],
)
def test_streamed_samples_and_predictions_are_those_in_memory(make, roles, tmp_path, monkeypatch):
    data = multiop.OperatorData(make(200), **roles)
    data.save(tmp_path / "data.nc")
    streamed = multiop.read(tmp_path / "data.nc", stream=True)
    for rows in (7, slice(3, 90, 4), [150, 2, 2, 199]):
        xr.testing.assert_identical(streamed[rows].dataset, data[rows].dataset)
    with pytest.warns(multiop.MultiopWarning, match="closed form saw at most"):
        surrogate = problems.fit(streamed, steps=5, memory=1e-6)
    expected = surrogate.predict(data, interval=0.5)
    monkeypatch.setattr(request, "BYTES_PER_PART", 1000)
    monkeypatch.setattr(request, "VALUES_PER_PART", 1500)
    assert surrogate.predict_to(tmp_path / "out.nc", tmp_path / "data.nc", interval=0.5)["samples"] == 200
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc"), expected, rtol=1e-4)


def test_generating_in_chunks_gives_the_same_samples(tmp_path, monkeypatch):
    arguments = {"samples": 11, "per_operator": 3, "progress": False}
    whole = multiop.generate("diffusion-reaction", **arguments)
    monkeypatch.setattr(Family, "samples_per_chunk", 2)
    for save in (None, tmp_path / "data.nc"):
        chunked = multiop.generate("diffusion-reaction", save=save, **arguments)
        xr.testing.assert_allclose(chunked.dataset, whole.dataset, atol=1e-6)
        assert repr(chunked) == repr(whole)
