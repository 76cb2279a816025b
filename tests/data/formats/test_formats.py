import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import paths
import problems
import pytest
import recipe_files
import scipy.io
import torch
import xarray as xr

import multiop
from multiop.data.formats import open_file
from multiop.data.operator_data import layout_of

ARRAYS = problems.linear_arrays(5)


def write_v73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({name: values.T for name, values in arrays.items()})
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")


def as_dataset(arrays):
    return xr.Dataset({name: (("sample", f"{name}_x"), values) for name, values in arrays.items()})


WRITERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "fortran.npz": lambda path, arrays: np.savez(path, **{n: np.asfortranarray(v) for n, v in arrays.items()}),
    "tensors.pt": lambda path, arrays: torch.save({n: torch.tensor(v.T).T for n, v in arrays.items()}, path),
    "v5.mat": scipy.io.savemat,
    "v73.mat": write_v73,
    "plain.h5": recipe_files.write_h5,
    "big-endian.h5": lambda path, arrays: recipe_files.write_h5(path, {n: v.astype(">f8") for n, v in arrays.items()}),
    "unnamed.nc": recipe_files.write_h5,
    "four.nc": lambda path, arrays: as_dataset(arrays).to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda path, arrays: as_dataset(arrays).to_netcdf(path, engine="scipy"),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    WRITERS[request.param](tmp_path / request.param, ARRAYS)
    return tmp_path / request.param


def test_every_format_gives_the_same_data_and_slices(path):
    dataset = multiop.read(path, inputs="u", outputs="y").dataset
    assert np.array_equal(dataset.u, ARRAYS["u"]) and np.array_equal(dataset.y, ARRAYS["y"])
    for index in ((slice(1, None, 2), 3), (2, slice(None, 4)), (slice(None), slice(None, None, 2))):
        assert np.array_equal(open_file(path)["y"][index].read(()), ARRAYS["y"][index])


@pytest.mark.parametrize("kept", [0.0, 0.02, 0.6])
def test_empty_and_truncated_files_are_refused(path, kept):
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(multiop.MultiopError, match="truncated|damaged" if kept else "empty"):
        multiop.read(path, inputs="u", outputs="y")


@pytest.mark.parametrize("suffix", [".nc", ".npz", ".mat"])
@pytest.mark.parametrize(
    "make",
    [
        problems.advection,
        problems.ragged,
        lambda: multiop.OperatorData(problems.mesh_arrays(), **problems.MESH),
        lambda: multiop.OperatorData(
            ARRAYS | {"file": ["a", "bcd", "a", "é", "a"]}, inputs="u", params="file", outputs="y"
        ),
    ],
)
def test_saved_data_describes_itself(make, suffix, tmp_path):
    data = make()
    data.save(tmp_path / f"data{suffix}")
    again = multiop.read(tmp_path / f"data{suffix}")
    assert again.dataset.equals(data.dataset)
    assert layout_of(again).description.periodic == layout_of(data).description.periodic


def test_several_files_add_samples(tmp_path):
    data = problems.advection(9)
    data[:4].save(tmp_path / "a.nc")
    data[4:].save(tmp_path / "b.nc")
    assert multiop.read([tmp_path / "a.nc", tmp_path / "b.nc"]).dataset.equals(data.dataset)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays | {"x": arrays["x"] * 2}, "coordinate 'x' differs"),
        (lambda arrays: {name: v for name, v in arrays.items() if name != "c"}, "but no 'c'"),
        (lambda arrays: arrays | {"c": np.ones((5, 2))}, "differ only in their number of samples"),
    ],
)
def test_files_that_disagree_are_refused(change, message, tmp_path):
    np.savez(tmp_path / "a.npz", **problems.advection_arrays(5))
    np.savez(tmp_path / "b.npz", **change(problems.advection_arrays(5)))
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.read(tmp_path / "*.npz", **problems.ADVECTION)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["data.npz", "data.npy", "data.pt"])
def test_pickles_are_refused_and_never_run(name, tmp_path):
    path, payload = tmp_path / name, Touches(tmp_path / "ran")
    writers = {".npz": lambda: np.savez(path, u=[payload]), ".npy": lambda: np.save(path, [payload])}
    writers.get(path.suffix, lambda: torch.save({"u": payload}, path))()
    with pytest.raises(multiop.MultiopError, match="run code"):
        open_file(path)
    assert not (tmp_path / "ran").exists()


def test_an_object_array_that_holds_itself_is_refused(tmp_path):
    cycle = np.empty(1, dtype=object)
    cycle[0] = cycle
    with (tmp_path / "cycle.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "|O", "fortran_order": False, "shape": (1,)})
        pickle.dump(cycle, stream, protocol=4)
    with pytest.raises(multiop.MultiopError, match="nesting"):
        open_file(tmp_path / "cycle.npy")


def test_arrays_too_large_for_memory_are_refused_but_can_be_sliced(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for name in "uy":
            file.create_dataset(name, (10**8, 10**5), "f4", chunks=(1, 1000), fillvalue=1)
    with pytest.raises(multiop.MultiopError, match="GB"):
        multiop.read(tmp_path / "huge.h5", inputs="u", outputs="y")
    (tmp_path / "few.toml").write_text('files = "huge.h5"\ninputs = "u"\noutputs = "y"\nsamples.train = "5:9"')
    assert multiop.read(tmp_path / "few.toml").dataset.y.shape == (4, 10**5)


def test_an_archive_that_declares_more_than_it_holds_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "false.npz", "w") as archive:
        for name in "uy":
            with archive.open(f"{name}.npy", "w") as stream:
                np.lib.format.write_array_header_1_0(
                    stream, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
                )
    with pytest.raises(multiop.MultiopError, match="GB"):
        multiop.read(tmp_path / "false.npz", inputs="u", outputs="y")


def test_deep_nesting_is_refused_and_links_out_are_not_followed(tmp_path):
    recipe_files.write_h5(tmp_path / "deep.h5", {"g/" * 40 + "u": np.ones(2)})
    with pytest.raises(multiop.MultiopError, match="limit of 32"):
        open_file(tmp_path / "deep.h5")
    recipe_files.write_h5(tmp_path / "link.h5", {"u": np.ones(2), "out": h5py.ExternalLink("deep.h5", "g")})
    assert list(open_file(tmp_path / "link.h5").arrays) == ["out", "u"]
    with pytest.raises(multiop.MultiopError, match="not followed"):
        open_file(tmp_path / "link.h5").load("out")


def test_pdebench_times_groups_and_darcy(tmp_path):
    u = recipe_files.heat(np.random.default_rng(0), 3)
    x, t = recipe_files.X, recipe_files.T
    recipe_files.write_h5(
        tmp_path / "a.hdf5", {"tensor": u, "x-coordinate": x, "t-coordinate": np.append(t, 9)}, Nu=0.1
    )
    dataset = multiop.read(tmp_path / "a.hdf5").dataset
    assert np.array_equal(dataset.u0, u[:, 0]) and np.array_equal(dataset.t, t[1:]) and (dataset.Nu == 0.1).all()

    with h5py.File(tmp_path / "b.h5", "w") as file:
        for number, sample in enumerate(u):
            file.update({f"000{number}/data": sample[..., None], f"000{number}/grid/x": x, f"000{number}/grid/t": t})
            file[f"000{number}"].attrs["config"] = f"sim:\n  Du: {number + 1}e-3\n  seed: {number}\n  name: diff"
    dataset = multiop.read(tmp_path / "b.h5").dataset
    assert set(dataset.data_vars) == {"u0", "Du", "solution"} and np.allclose(dataset.Du, [1e-3, 2e-3, 3e-3])
    assert np.array_equal(dataset.solution[..., 0], u[:, 1:])

    recipe_files.write_h5(
        tmp_path / "c.hdf5", {"nu": u, "tensor": 2 * u[:, None], "x-coordinate": t, "y-coordinate": x}
    )
    dataset = multiop.read(tmp_path / "c.hdf5").dataset
    assert dataset.solution.equals(2 * dataset.coefficient)


def test_the_well_follows_its_attributes(tmp_path):
    recipe_files.write_well(tmp_path / "well.hdf5", np.random.default_rng(0))
    data = multiop.read(tmp_path / "well.hdf5")
    assert data.dataset.later_velocity.sizes == {"sample": 30, "t": 4, "x": 16, "y": 6, "component": 2}
    assert data.dataset.depth.dims == ("sample", "x") and layout_of(data).description.periodic == {"x": 1}


def test_files_that_matlab_wrote(shared):
    arrays, structs = (open_file(shared / "matlab-v73" / f"{name}.mat") for name in ("array", "struct"))
    assert arrays.load("a2x2").tolist() == [[1, 3], [4, 2]] and arrays["a1x2"].shape == (1, 2)
    assert arrays["empty"].size == 0 and arrays.load("string").tolist() == ["string"]
    assert structs.load("s/c").tolist() == [[1, 2, 3]] and structs.load("s2/a").ravel().tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("green", 320, 80),
        ("poisson", 80, 20),
        ("cavity", 8, 2),
        ("elastic", 80, 20),
        ("noise", 85, 21),
        ("sst", 41, 12),
    ],
)
def test_public_sets_are_read_by_their_descriptions(name, train, test, shared, tmp_path):
    text = (paths.ROOT / "benchmarks" / "descriptions" / f"{name}.toml").read_text()
    (tmp_path / "task.toml").write_text(text.replace("DATA", shared.as_posix()))
    assert [len(multiop.read(tmp_path / "task.toml", split=split)) for split in ("train", "test")] == [train, test]


@pytest.mark.slow
def test_darcy_is_read_at_both_resolutions(shared):
    coarse, fine = (multiop.read(shared / f"neuralop/darcy_test_{n}.pt", inputs="x", outputs="y") for n in (16, 32))
    surrogate = problems.fit(multiop.read(shared / "neuralop/darcy_train_16.pt", inputs="x", outputs="y"), "ridge")
    with pytest.warns(multiop.MultiopWarning, match="interpolated"):
        assert np.allclose(surrogate.predict(fine).y[:, ::2, ::2], surrogate.predict(coarse).y)


def test_cells_that_netcdf_left_unwritten_are_masked(tmp_path):
    y = np.ones((3, 4), dtype=np.float32)
    y[1, 2] = 9.96921e36
    as_dataset({"u": y[:, :2], "y": y}).to_netcdf(tmp_path / "a.nc", encoding={"y": {"_FillValue": None}})
    assert np.argwhere(multiop.read(tmp_path / "a.nc", inputs="u", outputs="y").dataset.y.isnull().values).tolist() == [
        [1, 2]
    ]
