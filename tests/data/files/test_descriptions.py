import h5py
import numpy as np
import pytest
import xarray as xr

import multiop

U = np.arange(120.0).reshape(4, 5, 6)
START = 'files = "data/u.nc"\n'
SLICES = START + '[inputs.a]\nfrom = "u[:, 0, ::2]"\n[outputs.b]\nfrom = "u[:, 1:, ::2]"\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "data").mkdir()
    dataset = xr.Dataset({"u": (("sample", "t", "x"), U)}, {"t": np.arange(5) / 10, "x": np.arange(6.0)})
    dataset.to_netcdf(tmp_path / "data" / "u.nc")

    def read(text, split="train"):
        (tmp_path / "task.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return multiop.read(tmp_path / "task.toml", split=split).dataset

    return read


@pytest.mark.parametrize(
    "text",
    [
        SLICES,
        b"\xef\xbb\xbf" + SLICES.replace("\n", "\r\n").encode(),
        SLICES.encode("utf-16"),
        SLICES.replace('"data/u.nc"', r"'data\u.nc'"),
    ],
    ids=["clean", "Notepad", "PowerShell", "backslashes"],
)
def test_coordinates_follow_their_slices(read, text):
    dataset = read(text)
    assert np.array_equal(dataset.a, U[:, 0, ::2]) and np.array_equal(dataset.b, U[:, 1:, ::2])
    assert dataset.x.values.tolist() == [0, 2, 4] and np.allclose(dataset.t, [0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("samples", "train", "test"),
    [
        ('test = "1::2"', [0, 2], [1, 3]),
        ("test = [-1, 0]", [1, 2], [0, 3]),
        ('train = ":2, 3"', [0, 1, 3], [2]),
        ('train = ":1"\ntest = "3:"', [0], [3]),
    ],
)
def test_selecting_samples(read, samples, train, test):
    for split, rows in (("train", train), ("test", test)):
        assert np.array_equal(read(f"{SLICES}[samples]\n{samples}", split).a, U[rows, 0, ::2])


def test_pairs_never_cross_from_one_trajectory_to_the_next(read):
    dataset = read(START + 'pairs = "t"\ninputs.a.from = "u"\noutputs.b.from = "u"')
    assert np.array_equal(dataset.a, U[:, :-1].reshape(16, 6)) and np.array_equal(dataset.b, U[:, 1:].reshape(16, 6))
    assert dataset.trajectory.values.tolist() == np.repeat(range(4), 4).tolist()


def test_runs_of_different_lengths_are_matched_by_file_name_and_padded(read, tmp_path):
    (tmp_path / "table.csv").write_text("file;a\nrun_10.npz;0,5\nrun_9.npz;1,5\n")
    for number, count in ((9, 3), (10, 2)):
        np.savez(tmp_path / f"run_{number}.npz", x=np.arange(count), y=np.full(count, number))
    dataset = read(
        'files = "run_*.npz"\none_sample_per_file = true\nparams = "a"\ncoords = "x:node"\noutputs = "y:node"\n'
        'table = { file = "table.csv", key = "file" }'
    )
    assert dataset.a.values.tolist() == [1.5, 0.5]
    assert np.array_equal(dataset.y, [[9, 9, 9], [10, 10, np.nan]], equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLICES.replace("[outputs", "[ouputs"), "Did you mean 'outputs'"),
        (SLICES.replace("from", "form"), "Did you mean 'from'"),
        (SLICES + 'periodic = "x"', "belongs above"),
        (SLICES.replace('"u[:, 0', '"U[:, 0'), "Did you mean 'u'"),
        (SLICES.replace(":, 0,", ":, 9,"), "selects nothing"),
        (SLICES.replace(":, 0,", ":, 0, 0,"), "4 indices"),
        (SLICES.replace(":, 0,", ":, __import__('os'),"), "Cannot read"),
        (SLICES.replace(":, 0,", ":, :1,"), "different parts of the dimension 't'"),
        (SLICES.replace("u.nc", "*.npz"), "No file matches"),
        (SLICES.replace(START, ""), "lacks the key 'files'"),
        (SLICES.replace('"data/u.nc"', "“data/u.nc”"), "straight quotes"),
        (SLICES + '[params.nu]\nattribute = "Nu"', "no attribute 'Nu'"),
        (SLICES + '[params.nu]\nfilename = "Nu{}"', "does not match"),
        (SLICES + '[samples]\ntest = ":"', "leaves none"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("#" * 2_000_000, "past the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(read, text, message):
    with pytest.raises(multiop.MultiopError, match=message):
        read(text)


def test_a_number_that_all_names_share_matches_no_row(read, tmp_path):
    (tmp_path / "table.csv").write_text("run,a\n1,10\n2,20\n3,30\n")
    (tmp_path / "2").mkdir()
    for number in (1, 2, 3):
        np.savez(tmp_path / "2" / f"run_{number}_v2.npz", y=np.ones(4))
    text = 'files = "2/*.npz"\none_sample_per_file = true\nparams = "a"\noutputs = "y"\n'
    assert read(text + 'table = { file = "table.csv", key = "run" }').a.values.tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("name", "pattern", "value"),
    [
        ("10_steel", "{}", "10_steel"),
        ("Sols_Nu0.01", "Nu{}", 0.01),
        ("Nu0.5_Rho1e-3", "Nu{}", 0.5),
        ("Nu0.5_Rho1e-3", "Rho{}", 1e-3),
        ("Re100_3", "Re{}_", 100),
        ("steel_E4", "{}_E", "steel"),
        ("nu0_01", "nu{}", None),
    ],
)
def test_values_in_file_names(read, tmp_path, name, pattern, value):
    np.savez(tmp_path / f"{name}.npz", y=np.ones((3, 4)))
    text = f'files = "*.npz"\noutputs = "y"\nparams.a.filename = "{pattern}"'
    if value is None:
        with pytest.raises(multiop.MultiopError, match="decimal point"):
            read(text)
    else:
        assert read(text).a.values.tolist() == [value] * 3


def test_series_of_files_with_gaps_are_not_paired(read, tmp_path):
    for series, variable, numbers in (("in", "u", (1, 2, 4)), ("out", "y", (1, 3, 4))):
        for number in numbers:
            np.savez(tmp_path / f"{series}_{number}.npz", **{variable: np.ones((3, 4))})
    with pytest.raises(multiop.MultiopError, match="would be paired"):
        read('files = "*.npz"\ninputs = "u"\noutputs = "y"')


@pytest.mark.slow
def test_pairs_read_only_what_is_selected(read, tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("u", (10**5, 100, 10**5), "f4", chunks=(1, 1, 1000))
    entries = "".join(f'{key} = {{ from = "u", dims = ["sample", "t", "x"] }}\n' for key in ("inputs.a", "outputs.b"))
    assert read(f'files = "huge.h5"\npairs = "t"\n{entries}samples.train = "95:105"').b.shape == (10, 10**5)


def test_slices_of_a_recognised_layout_keep_their_times(read, tmp_path):
    with h5py.File(tmp_path / "bench.hdf5", "w") as file:
        file.update({"tensor": U, "x-coordinate": np.arange(6.0), "t-coordinate": np.arange(6.0)})
    text = 'files = "bench.hdf5"\ninputs.a.from = "tensor[:, 0]"\n[outputs.b]\ndims = ["sample", "t", "x"]\n'
    assert read(text + 'from = "tensor[:, :4]"').t.values.tolist() == [0, 1, 2, 3]
