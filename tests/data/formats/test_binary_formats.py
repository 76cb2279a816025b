import argparse
import collections
import gzip
import json
import pickle
import shutil
import struct
import zipfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import problems
import pytest
import scipy.io
import scipy.sparse
import torch
import xarray as xr
import zarr

import multiop
from multiop.data.formats import open_file
from multiop.data.inspect.summary import variables_of

U = np.random.default_rng(0).normal(size=(5, 6))
RECORDS = np.zeros(
    5, [("k", "f4"), ("u", "f8", (2, 3)), ("inner", [("name", "S4"), ("z", [("re", "f8"), ("im", "f8")])])]
)
RECORDS["k"], RECORDS["u"], RECORDS["inner"]["name"] = np.arange(5), U.reshape(5, 2, 3), b"oak"
RECORDS["inner"]["z"]["im"] = 2


def problem_of(path, name):
    return next(variable for variable in variables_of(open_file(path)) if variable["name"] == name)["problem"]


@pytest.mark.parametrize("test_points", [6, 3])
def test_train_and_test_groups_follow_the_split(test_points, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for row, group in enumerate(["train_0", "train_1", "val_0", "Test_0", "Test_1"]):
            file[f"{group}/u"] = U[row, : test_points if row > 2 else 6]
            file[group].attrs["k"] = row
    train, test = (multiop.read(tmp_path / "a.h5", params="k", outputs="u", split=s).dataset for s in ("train", "test"))
    assert np.array_equal(train.u, U[:2]) and np.array_equal(test.u, U[3:, :test_points])
    assert test.k.values.tolist() == [3, 4]


def test_groups_that_are_all_tests_are_all_read_and_keep_the_widest_type(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"test1/u": U[0], "test1/k": 1, "test2/u": U[1], "test2/k": 1.5})
    assert multiop.read(tmp_path / "a.h5", params="k", outputs="u").dataset.k.values.tolist() == [1, 1.5]


def test_links_within_a_file_are_followed_and_loops_end(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"raw/deep/u": U, "out": h5py.ExternalLink("a.h5", "raw")})
        links = {"u": "/latest/deep/u", "latest": "raw", "raw/v": "deep/u", "raw/up": "/raw", "loop": "/loop/loop"}
        file.update({name: h5py.SoftLink(target) for name, target in (links | {"w": "/out/deep/u"}).items()})
        file["same"] = file["raw/deep"]
    contents, names = open_file(tmp_path / "a.h5"), {"u", "raw/deep/u", "raw/v", "latest/deep/u", "latest/v", "same/u"}
    assert set(contents.arrays) == names | {"out"}
    assert all(np.array_equal(contents.load(name), U) for name in names)


@pytest.mark.parametrize(("name", "prefix"), [("a.h5", "runs/"), ("a.npz", "runs/"), ("a.npy", ""), ("a.pt", "runs/")])
def test_each_field_of_a_record_is_a_variable(name, prefix, tmp_path):
    path = tmp_path / name
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file["runs"] = RECORDS
    elif name == "a.pt":
        torch.save({"runs": RECORDS}, path)
    else:
        np.savez(path, runs=RECORDS) if prefix else np.save(path, RECORDS)
    contents = open_file(path)
    assert np.array_equal(contents[f"{prefix}u"][1:4, 1, ::2].read(()), RECORDS["u"][1:4, 1, ::2])
    assert contents[f"{prefix}u"][2, 1, 0].read(()) == U[2, 3]
    assert contents.load(f"{prefix}inner/z").tolist() == [2j] * 5 and len(variables_of(contents)) == 4
    assert np.array_equal(multiop.read(path, params=f"{prefix}k", outputs=f"{prefix}u").dataset[f"{prefix}k"], range(5))


def test_array_types_complex_numbers_and_plugins_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("vectors", (5,), np.dtype("(6,)f8"))[...] = U
        file["wave"] = U + 1j
        for name, plugin in (("zstd", hdf5plugin.Zstd()), ("blosc", hdf5plugin.Blosc())):
            file.create_dataset(name, data=np.tile(U, 50), **plugin)
        private = file.create_dataset("private", (5,), "f8", chunks=(5,), compression=40000, allow_unknown_filter=True)
        private.id.write_direct_chunk((0,), b"abc")
    contents = open_file(tmp_path / "a.h5")
    assert np.array_equal(contents.load("vectors"), U) and np.array_equal(contents.load("wave"), U + 1j)
    assert np.array_equal(contents.load("zstd"), np.tile(U, 50)) and contents["blosc"][1, 7].read(()) == U[1, 1]
    assert "filter 40000" in problem_of(tmp_path / "a.h5", "private")


def element(kind, content):
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def matrix(class_number, *parts):
    return element(14, element(6, struct.pack("<II", class_number, 0)) + b"".join(parts))


def v5_object(name, class_name):
    handle = matrix(
        13, element(5, struct.pack("<ii", 2, 1)), element(1, b""), element(6, struct.pack("<II", 0xDD000000, 2))
    )
    return matrix(17, *(element(1, text.encode()) for text in (name, "MCOS", class_name)), handle)


def test_objects_in_a_v5_file_are_announced_and_the_rest_is_read(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"u": U, "wave": U + 1j, "K": scipy.sparse.csc_array(U * (U > 0))}, do_compression=True)
    field_names = element(5, struct.pack("<i", 8)) + element(1, b"when\0\0\0\0")
    holder = matrix(2, element(5, struct.pack("<ii", 1, 1)), element(1, b"s"), field_names, v5_object("", "datetime"))
    path.write_bytes(path.read_bytes() + v5_object("material", "string") + v5_object("results", "table") + holder)
    contents = open_file(path)
    assert np.array_equal(contents.load("wave"), U + 1j) and np.array_equal(contents.load("K"), U * (U > 0))
    assert np.array_equal(contents["K"][1::2, 3].read(()), (U * (U > 0))[1::2, 3])
    assert "MATLAB table" in problem_of(path, "results") and "MATLAB datetime" in problem_of(path, "s/when")
    with pytest.raises(multiop.MultiopError, match=r"MATLAB string.*cellstr"):
        multiop.read(path, params="material:sample", outputs="u")


def test_objects_sparse_matrices_and_complex_arrays_in_a_v73_file(tmp_path):
    path, sparse = tmp_path / "a.mat", scipy.sparse.csc_array(U * (U > 0))
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, class_name in (("material", "categorical"), ("#refs#/a", "string"), ("s/when", "datetime")):
            file[name] = np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])
            file[name].attrs.update(MATLAB_class=np.bytes_(class_name), MATLAB_object_decode=3)
        file["names"] = np.array([[file["#refs#/a"].ref]] * 2, h5py.ref_dtype)
        file.update({"K/data": sparse.data, "K/ir": sparse.indices.astype("u8"), "K/jc": sparse.indptr.astype("u8")})
        file["K"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(5))
        file["wave"] = np.ascontiguousarray((U + 1j).T, "c8").view([("real", "f4"), ("imag", "f4")])
    contents = open_file(path)
    assert set(contents.arrays) == {"material", "s/when", "names", "K", "wave"}
    assert np.array_equal(contents.load("K"), sparse.toarray())
    assert contents["wave"].dtype == np.complex64 and np.array_equal(contents.load("wave"), (U + 1j).astype("c8"))
    for name, class_name in (("material", "categorical"), ("names", "string"), ("s/when", "datetime")):
        with pytest.raises(multiop.MultiopError, match=f"MATLAB {class_name}"):
            multiop.read(path, params=name, outputs="K")


def test_dicts_beside_the_arrays_of_an_archive_do_no_harm(tmp_path):
    settings = {"nu": np.float32(0.5), "steps": np.int64(3), "name": np.str_("a"), "sizes": [np.int32(1), 2]}
    np.savez(tmp_path / "a.npz", u=U, settings=settings, where={"folder": tmp_path})
    contents = open_file(tmp_path / "a.npz")
    assert [contents.load(f"settings/{key}").tolist() for key in settings] == [0.5, 3, "a", [1, 2]]
    assert np.array_equal(contents.load("u"), U) and "run code" in problem_of(tmp_path / "a.npz", "where")


@pytest.mark.parametrize("count", [2, 5, 12])
def test_lists_of_samples_and_numpy_arrays_in_a_torch_file(count, tmp_path):
    u = np.random.default_rng(0).normal(size=(count, 3))
    torch.save({"u": list(torch.tensor(u)), "v": list(u), "w": u, "nu": np.float64(2)}, tmp_path / "a.pt")
    dataset = multiop.read(tmp_path / "a.pt", inputs=["u", "v"], params="nu", outputs="w").dataset
    assert all(np.array_equal(dataset[name], u) for name in "uvw") and (dataset.nu == 2).all()
    torch.save([{"u": torch.tensor(row), "k": float(row[0])} for row in u], tmp_path / "b.pt")
    dataset = multiop.read(tmp_path / "b.pt", params="k", outputs="u").dataset
    assert np.array_equal(dataset.u, u) and np.array_equal(dataset.k, u[:, 0])


def test_the_entries_of_a_short_list_keep_their_names(tmp_path):
    torch.save([torch.tensor(U), torch.tensor(2 * U)], tmp_path / "pair.pt")
    assert np.array_equal(open_file(tmp_path / "pair.pt").load("pair[1]"), 2 * U)


def zipped(folder, *, with_folder):
    return Path(shutil.make_archive(str(folder), "zip", *((folder.parent, folder.name) if with_folder else [folder])))


@pytest.mark.filterwarnings("ignore::Warning:zarr", "ignore::Warning:xarray")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("packaging", ["a.zarr", "results", "zip", "zip of the folder"])
def test_zarr_stores_follow_xarray(version, packaging, tmp_path):
    u = np.where(U > 1, np.nan, U.round(2))
    variables = {
        "u": (("sample", "x"), u, {"units": "K"}),
        "v": (("sample", "x"), u),
        "kind": ("sample", list("abcab")),
    }
    dataset = xr.Dataset(variables | {"k": ("sample", np.arange(5))}, {"x": np.arange(6.0) ** 2}, {"Re": 3.0})
    encoding = {
        "u": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -999},
        "v": {"_FillValue": 1e20, "chunks": (2, 6)},
    }
    path = tmp_path / packaging.split()[0]
    dataset.to_zarr(path, zarr_format=version, encoding=encoding)
    if packaging.startswith("zip"):
        path = zipped(path, with_folder=packaging != "zip")
    data = multiop.read(path, params=["kind", "k", "Re"], outputs=["u", "v"], stream=True)
    assert np.array_equal(data[[1, 3]].dataset.v, u[[1, 3]], equal_nan=True)
    xr.testing.assert_allclose(data.dataset[list(dataset)], dataset)
    assert data.dataset.u.units == "K" and (data.dataset.Re == 3).all()


def test_plain_zarr_arrays_and_groups(tmp_path):
    zarr.create_array(tmp_path / "u.zarr", data=U, chunks=(1, 6), shards=(5, 6))
    assert np.array_equal(open_file(tmp_path / "u.zarr")["u"][1::2, 2].read(()), U[1::2, 2])
    root = zarr.create_group(tmp_path / "runs.zarr", zarr_format=2)
    for row in range(5):
        root.create_group(f"run{row}", attributes={"k": row}).create_array("u", data=U[row] * row)
    dataset = multiop.read(tmp_path / "runs.zarr", params="k", outputs="u").dataset
    assert np.array_equal(dataset.u, U * dataset.k.values[:, None])


def test_a_zarr_store_of_another_writer(shared):
    path = shared.parent / "meshes/solver-files/zarr-v2/zarr.zr"
    assert np.array_equal(open_file(path).load("zlib"), zarr.open_array(path / "zlib", mode="r")[:])


def test_a_pickle_codec_is_never_run(tmp_path):
    zarr.create_group(tmp_path / "a.zarr", zarr_format=2).create_array("u", data=U, compressors=None)
    metadata = tmp_path / "a.zarr/u/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]}))
    (tmp_path / "a.zarr/u/0.0").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    assert "run code" in problem_of(tmp_path / "a.zarr", "u") and not (tmp_path / "ran").exists()


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["u"] = U


WRITERS = {
    "a.h5": write_hdf5,
    "a.nc": lambda path: xr.Dataset({"u": (("sample", "x"), U)}).to_netcdf(path, engine="scipy"),
    "a.mat": lambda path: scipy.io.savemat(path, {"u": U}),
    "a.npz": lambda path: np.savez(path, u=U),
    "a.pt": lambda path: torch.save({"u": torch.tensor(U)}, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_read_under_any_extension(name, tmp_path):
    WRITERS[name](tmp_path / name)
    # HDF5 under MATLAB's extension is taken for v7.3, whose axes are reversed.
    for other in ("b", "b.dat", "b.csv", "b.h5", "b.nc", "b.npy", "b.npz", "b.pt", *["b.mat"] * (name != "a.h5")):
        assert np.array_equal(open_file(Path(shutil.copy(tmp_path / name, tmp_path / other))).load("u"), U)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_called_truncated(name, tmp_path):
    WRITERS[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    for length in {*range(3, 260, 7), *range(260, len(content), 97), len(content) - 1}:
        (tmp_path / name).write_bytes(content[: min(length, len(content) - 1)])
        with pytest.raises(multiop.MultiopError, match="truncated"):
            open_file(tmp_path / name).load("u")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.h5", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("a.csv", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("a.npz", b"\n<!DOCTYPE html>\n<html>", "web page"),
        ("a.mat", b"   1.0e+00   2.0e+00\n   3.0e+00   4.0e+00\n", "holds text"),
        ("a.mat", b"# Created by Octave 9\n", "save -v7"),
        ("a.nc", gzip.compress(b"CDF\x01", mtime=0), "Unpack"),
        ("a.hdf", b"\x0e\x03\x13\x01" + bytes(99), "HDF4"),
        ("a.npy", pickle.dumps([1.0]), "pickle"),
        ("a.pt", pickle.dumps([1.0]), "pickle"),
    ],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(multiop.MultiopError, match=cause) as refusal:
        open_file(tmp_path / name)
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_locked_file_and_a_lack_of_memory_have_their_own_causes(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", (2**29, 2**29), "f8", chunks=(1, 1000))
    with pytest.raises(multiop.MultiopError, match="not enough memory"):
        open_file(tmp_path / "a.h5")["u"].read(())
    with (tmp_path / "a.h5").open("rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        with pytest.raises(multiop.MultiopError, match="is locked by a program"):
            open_file(tmp_path / "a.h5")


def test_an_unknown_compression_method_is_an_unsupported_feature(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("u.npy", b"Deflate64 stands here")
        archive.getinfo("u.npy").compress_type = 9
    with pytest.raises(multiop.MultiopError, match="uses a feature"):
        open_file(tmp_path / "a.npz")


def test_plot_tells_models_from_data_by_what_they_hold(run, tmp_path):
    data = problems.advection(12)
    problems.fit(data, "ridge").save(tmp_path / "model.bin")
    for name, part in (("first", data[:6]), ("second", data[6:])):
        part.save(tmp_path / "part.nc")
        (tmp_path / "part.nc").rename(tmp_path / f"{name}.out")
    assert run("plot", "model.bin", "first.out", "second.out", "-o", "a.png", "--json").json == {"path": "a.png"}


def read_groups(path, names, split):
    with h5py.File(path, "w") as file:
        for row, group in enumerate(names):
            file.update({f"{group}/u": U[row], f"{group}/k": row})
    return multiop.read(path, params="k", outputs="u", split=split).dataset.k.values.tolist()


@pytest.mark.parametrize(
    "names",
    [
        ("trainsample0", "trainsample1", "testsample0"),
        ("train_0", "train_1", "holdout_0"),
        ("run0", "run1", "dev0"),
        ("train/0", "train/1", "test/0"),
        ("runs/train_9", "runs/train_10", "runs/test_0"),
    ],
)
def test_other_names_of_a_split_are_kept_apart_too(names, tmp_path):
    assert [read_groups(tmp_path / "a.h5", names, split) for split in ("train", "test")] == [[0, 1], [2]]


def test_numbered_groups_may_lie_within_a_group_and_mixed_names_are_announced(tmp_path):
    assert read_groups(tmp_path / "a.h5", ["runs/run2", "runs/run10"], "train") == [0, 1]
    assert "runs/run2/u" in open_file(tmp_path / "a.h5").arrays
    with pytest.warns(multiop.MultiopWarning, match="'te0', 'tr0', … are read as the samples of one set"):
        read_groups(tmp_path / "a.h5", ["tr0", "tr1", "te0"], "train")


def test_packed_integers_in_plain_hdf5_are_unpacked(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["u"] = np.int16([4, -1, 6])
        file["u"].attrs.update(scale_factor=[0.5], add_offset=10.0, _FillValue=np.int16(-1))
    np.testing.assert_array_equal(open_file(tmp_path / "a.h5").load("u"), [12, np.nan, 13])


def test_a_name_in_another_encoding_and_a_link_to_another_file_stop_no_other_variable(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"u": U, b"T_\xb0C": U, "out": h5py.ExternalLink("b.h5", "u")})
        file.attrs[b"\xb5"] = 1
    assert np.array_equal(open_file(tmp_path / "a.h5").load("u"), U)
    assert "not in UTF-8" in problem_of(tmp_path / "a.h5", "T_\ufffdC")
    assert "link to the file 'b.h5'" in problem_of(tmp_path / "a.h5", "out")


def test_a_defaultdict_and_an_empty_array_in_a_torch_file(tmp_path):
    torch.save(collections.defaultdict(list, u=list(torch.tensor(U)), none=np.zeros(0)), tmp_path / "a.pt")
    assert np.array_equal(open_file(tmp_path / "a.pt").load("u"), U)


def test_a_list_of_dicts_in_an_archive_is_samples(tmp_path):
    np.savez(tmp_path / "a.npz", runs=[{"k": k, "u": u, "log": [0.1] * k} for k, u in enumerate(U)])
    dataset = multiop.read(tmp_path / "a.npz", params="runs/k", outputs="runs/u").dataset
    assert np.array_equal(dataset["runs/u"], U) and np.array_equal(dataset["runs/k"], range(5))


def test_inspect_goes_past_a_virtual_dataset(run, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        layout = h5py.VirtualLayout(U.shape, U.dtype)
        layout[:] = h5py.VirtualSource("b.h5", "u", U.shape)
        file.update({"k": U[:, 0], "u": U})
        file.create_virtual_dataset("elsewhere", layout)
    assert "from other files" in problem_of(tmp_path / "a.h5", "elsewhere")
    assert "--param k --output u" in run("inspect", "a.h5").out


def test_a_scripts_settings_beside_its_tensors(tmp_path):
    settings = argparse.Namespace(rate=0.5, folder=Path("runs/a"), device=torch.device("cpu"), resume=None)
    torch.save({"u": torch.tensor(U), "args": settings}, tmp_path / "data.pt")
    contents = open_file(tmp_path / "data.pt")
    np.testing.assert_array_equal(contents.load("u"), U)
    assert contents.load("args/rate") == 0.5


def test_the_type_of_labels_of_any_length(tmp_path):
    labels = xr.Dataset({"material": ("sample", np.array(["steel", "wood"], dtype=object))})
    labels.to_netcdf(tmp_path / "labels.nc")
    assert [variable["dtype"] for variable in variables_of(open_file(tmp_path / "labels.nc"))] == ["text"]
