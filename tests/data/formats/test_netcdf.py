import errno
import resource
import signal
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr

import multiop
from multiop.data.formats import netcdf, open_file, write_file

X = np.array([0.0, 0.1, 0.3, 0.6, 1.0, 1.5])
U = np.random.default_rng(0).normal(size=(4, 6))
VERSIONS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]


def add(group, name, dims, values, dtype="f8", options=None, **attributes):
    """Store values as they are. Fewer rows than the first dimension has leave the rest unwritten."""
    for dim, length in zip(dims, np.shape(values), strict=True):
        if dim not in group.dimensions and dim not in (group.parent or group).dimensions:
            group.createDimension(dim, length)
    variable = group.createVariable(name, dtype, dims, **(options or {}))
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes)
    variable[slice(len(values)) if dims else ...] = values


@pytest.mark.parametrize("name", ["a.nc", "a.h5", "a.out"])
@pytest.mark.parametrize("version", VERSIONS)
def test_values_are_masked_and_unpacked_as_netcdf4_does(version, name, tmp_path):
    counts = np.arange(24).reshape(4, 6) * 10 - 100
    with netCDF4.Dataset(tmp_path / name, "w", format=version) as file:
        file.createDimension("sample", None)
        add(file, "whole", ("sample", "x"), counts, "i4")
        add(file, "packed", ("sample", "x"), counts[:3], "i2", scale_factor=np.float32(0.5), add_offset=np.float32(7))
        add(file, "short", ("sample", "x"), counts[:2], "i4")
        add(file, "floats", ("sample", "x"), U[:1], "f4")
        add(file, "ranged", ("sample", "x"), counts, "i2", valid_range=np.int16([0, 90]), scale_factor=0.1)
        add(file, "least", ("sample", "x"), U, valid_min=0.0)
        add(file, "most", ("sample", "x"), U, valid_max=0.0)
        add(file, "marked", ("sample", "x"), counts, "i2", {"fill_value": 10}, missing_value=np.int16([20, 30]))
        add(file, "unsigned", ("sample", "x"), counts // 2, "i1", {"fill_value": -5}, _Unsigned="true")
        add(file, "x", ("x",), X, units="hours since 2020-01-01", calendar="noleap")
    contents = open_file(tmp_path / name)
    with netCDF4.Dataset(tmp_path / name) as file:
        assert set(contents.arrays) == set(file.variables)
        for key, variable in file.variables.items():
            expected = variable[:].astype(float).filled(np.nan)
            assert contents[key].dims == variable.dimensions and contents.load(key).dtype == contents[key].dtype
            assert np.array_equal(contents.load(key), expected, equal_nan=True)
            for index in ((slice(1, None, 2),), (slice(None), slice(1, None, 3)), (3, 2))[: 2 * variable.ndim - 1]:
                assert np.array_equal(contents[key][index].read(()), expected[index], equal_nan=True)
    assert contents["whole"].dtype.kind == "i" and np.isnan(contents.load("packed")[3]).all()
    assert (contents["x"].units, contents["x"].attributes["calendar"]) == ("hours since 2020-01-01", "noleap")


def test_ranges_of_another_type_and_on_coordinates_lose_no_sound_values(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        add(file, "x", ("x",), [0, 120, 240], valid_range=[-180.0, 180.0])
        packing = {"scale_factor": 0.01, "add_offset": 477.0, "valid_range": [150.0, 400.0]}
        add(file, "air", ("x",), [-20000, -10000, 0], "i2", **packing)
        add(file, "salt", ("x",), [0.1, 0.2, 1e20], "f4", valid_max=0.1, missing_value=1e20)
    contents = open_file(tmp_path / "a.nc")
    assert contents.load("x").tolist() == [0, 120, 240]
    assert np.allclose(contents.load("air"), [277, 377, np.nan], equal_nan=True)
    assert np.isnan(contents.load("salt")).tolist() == [False, True, True]


@pytest.mark.parametrize("version", VERSIONS[:3])
@pytest.mark.parametrize("records", [None, 4])
def test_a_classic_file_that_lacks_its_last_bytes_is_damaged(version, records, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=version) as file:
        file.createDimension("sample", records)
        add(file, "flag", ("sample",), [1, 2, 3, 4], "i1", units="odd")
        add(file, "u", ("sample", "x"), U)
    assert np.array_equal(open_file(tmp_path / "a.nc").load("u"), U)
    (tmp_path / "a.nc").write_bytes((tmp_path / "a.nc").read_bytes()[:-4])
    with pytest.raises(multiop.MultiopError, match="truncated"):
        open_file(tmp_path / "a.nc")


@pytest.mark.parametrize("compression", ["zstd", "blosc_lz4", "bzip2", "zlib"])
def test_compressed_variables_are_read(compression, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        add(file, "u", ("sample", "x"), np.tile(U, 100), options={"compression": compression})
    assert np.array_equal(open_file(tmp_path / "a.nc").load("u"), np.tile(U, 100))


@pytest.mark.parametrize("version", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_padded_labels_are_their_words(version, tmp_path):
    words = np.array([b"steel   ", b"cast al ", b"steel\0xx", "é".encode()]).view("S1").reshape(4, 8)
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=version) as file:
        add(file, "material", ("sample", "letters"), words, "S1")
        add(file, "probe", ("probe", "letters"), words[:2], "S1")
        add(file, "u", ("sample", "probe"), U[:, :2])
    dataset = multiop.read(tmp_path / "a.nc", params="material", outputs="u").dataset
    assert dataset.material.values.tolist() == ["steel", "cast al", "steel", "é"]
    assert dataset.probe.values.tolist() == ["steel", "cast al"]


def test_each_group_has_the_nearest_coordinate(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, points in (("first", X), ("same", X), ("other", 2 * X)):
            add(file.createGroup(name), "x", ("x",), points, units="m")
            add(file[name], "u", ("sample", "x"), U)
        add(file[name].createGroup("inner"), "v", ("sample", "x"), U)
    dataset = multiop.read(tmp_path / "a.nc", inputs="first/u", outputs=["same/u", "other/inner/v"]).dataset
    first, same, other = (dataset[name].dims[1] for name in ("first/u", "same/u", "other/inner/v"))
    assert first == same and np.array_equal(dataset[first], X) and np.array_equal(dataset[other], 2 * X)
    assert dataset[first].units == "m"


@pytest.mark.parametrize("stretch", [0, 1])
def test_numbered_groups_are_samples(stretch, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for row, number in enumerate((1, 2, 9, 10)):
            run = file.createGroup(f"run{number}")
            run.speed = float(number)
            add(run, "x", ("x",), X + stretch * row)
            add(run, "u", ("x",), U[row])
    if stretch:
        with pytest.warns(multiop.MultiopWarning, match="coords='x_points'"):
            dataset = multiop.read(tmp_path / "a.nc", params="speed", outputs="u", coords="x_points").dataset
        assert np.array_equal(dataset.x_points, X + np.arange(4)[:, None])
    else:
        dataset = multiop.read(tmp_path / "a.nc", params="speed", outputs="u").dataset
        assert np.array_equal(dataset.x, X)
    assert np.array_equal(dataset.u, U) and dataset.speed.values.tolist() == [1, 2, 9, 10]


def test_numbered_groups_of_several_samples_lie_end_to_end(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for number in (0, 1):
            add(file.createGroup(f"batch{number}"), "u", ("x", "sample"), U[2 * number : 2 * number + 2].T)
            file[f"batch{number}"].speed = 1.0 + number
    dataset = multiop.read(tmp_path / "a.nc", params="speed", outputs="u").dataset
    assert np.array_equal(dataset.u, U) and dataset.speed.values.tolist() == [1, 1, 2, 2]


def test_files_that_would_crash_the_netcdf_library_are_read(tmp_path):
    dataset = xr.Dataset({"u": (("sample", "x"), U), "label": ("sample", list("abca")), "note": "text"})
    dataset.to_netcdf(tmp_path / "open.nc", engine="netcdf4")
    with netCDF4.Dataset(tmp_path / "open.nc"):
        for _ in range(3):
            assert multiop.read(tmp_path / "open.nc", params="label", outputs="u").dataset.u.equals(dataset.u)
    odd = dataset.assign(half=dataset.u.astype("f2"), wave=1j * dataset.u)
    odd.to_netcdf(tmp_path / "odd.nc", engine="h5netcdf", encoding={"u": dict(hdf5plugin.LZ4())})
    with h5py.File(tmp_path / "odd.nc", "a") as file:
        file["outside"] = h5py.ExternalLink(tmp_path / "open.nc", "u")
    contents = open_file(tmp_path / "odd.nc")
    assert set(contents.arrays) == {*odd, "outside"} and all(np.array_equal(contents.load(n), odd[n]) for n in odd)


def test_a_path_that_looks_like_a_url_is_a_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file:").mkdir()
    xr.Dataset({"u": (("sample", "x"), U)}).to_netcdf(tmp_path / "file:" / "a.nc", engine="scipy")
    assert np.array_equal(open_file(Path("file://a.nc")).load("u"), U)


NAMES = ["U:0", "T (K)", "a/b", "a_b", "results/flow/p", "Cd (m/s)", "-x", "2nd ", "ε", "T (K)/x", "n" * 300]


def awkward_dataset():
    variables = {name: (("sample", "g/x"), U + 1j * number) for number, name in enumerate(NAMES)}
    tags = {"run/name": ("sample", list("abcd")), "ok": ("sample", [True, False, True, True])}
    return xr.Dataset(variables, {"g/x": X, **tags})


@pytest.mark.parametrize("suffix", [".nc", ".npz", ".mat"])
def test_any_name_and_complex_values_are_written_and_read_back(suffix, tmp_path):
    dataset = awkward_dataset()
    dataset["a/b"] = dataset["a/b"].astype(np.complex64)
    write_file(dataset, tmp_path / f"a{suffix}")
    contents = open_file(tmp_path / f"a{suffix}")
    for name, variable in dataset.variables.items():
        assert np.array_equal(contents.load(name).reshape(variable.shape), variable.values)


def test_parts_are_appended_and_a_path_is_a_group(tmp_path):
    dataset = awkward_dataset()
    netcdf.write_parts((dataset.isel(sample=rows) for rows in ([0], [1, 2], [3])), tmp_path / "a.nc", None)
    contents = open_file(tmp_path / "a.nc")
    for name, variable in dataset.variables.items():
        assert np.array_equal(contents.load(name), variable.values) and contents[name].dims == variable.dims
    with netCDF4.Dataset(tmp_path / "a.nc", auto_complex=True) as file:
        assert np.array_equal(file["results/flow/p"][:], dataset["results/flow/p"])


def test_a_write_that_runs_out_of_room_names_the_cause(tmp_path):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(multiop.MultiopError) as refusal:
            write_file(xr.Dataset({"u": ("sample", np.ones(2 * 10**6))}), tmp_path / "a.nc")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert refusal.value.__cause__.errno == errno.EFBIG and not list(tmp_path.iterdir())
