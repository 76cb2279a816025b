"""Files are on the same points or not by the spacing of those points, and in whatever order they list them."""

import warnings

import numpy as np
import pytest
import xarray as xr

import multiop

X = np.arange(12) / 12
K = np.linspace(1, 2, 5)


def field(x, k=K):
    return k[:, None] * np.sin(2 * np.pi * np.asarray(x, float)) + 2


@pytest.fixture
def on(tmp_path):
    """Reads one file for each list of points."""

    def on(*grids, values=field, **options):
        for number, x in enumerate(grids):
            np.savez(tmp_path / f"{number}.npz", k=K, x=x, p=values(x))
        return multiop.read(str(tmp_path / "*.npz"), params="k", outputs="p:sample,x", **options).dataset

    return on


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.linspace(-0.3, 0.3, 7), np.arange(-0.3, 0.35, 0.1)),
        (X, X.round(6)),
        (300 + X / 10, (300 + X / 10).astype("f4")),
        (np.arange(8), np.arange(8.0)),
        (1e-9 * X, (1e-9 * X).astype("f4")),
    ],
)
def test_rounding_leaves_points_the_same(on, first, second):
    dataset = on(first, second)
    assert dataset.p.shape == (10, len(first)) and np.array_equal(dataset.x, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1.7e9 + np.arange(8), 1.7e9 + 60 * np.arange(8)),
        (1.7e9 + np.arange(8), 1.7e9 + 0.2 + np.arange(8)),
        (1e-9 * X, 2e-9 * X),
        (X, X + 0.5),
    ],
)
def test_other_points_are_refused_whatever_their_size(on, first, second):
    with pytest.raises(multiop.MultiopError, match=r"'x' differs between .*0\.npz.* and .*1\.npz"):
        on(first, second)


def test_labelled_operators_keep_times_that_a_large_offset_hides(tmp_path):
    for name, step in (("a", 1), ("b", 60)):
        np.savez(tmp_path / name, kind=name, p=np.full((3, 8), step), t=1.7e9 + step * np.arange(8))
    dataset = multiop.read(str(tmp_path / "*.npz"), params="kind", outputs="p:sample,t").dataset
    assert dataset.sizes["t"] == 15 and np.array_equal(dataset.p[-1].dropna("t").t, 1.7e9 + 60 * np.arange(8))


@pytest.mark.parametrize(
    ("grids", "periodic"),
    [
        ((X, X[::-1]), ()),
        ((X, np.roll(X, 5)), ()),
        ((np.roll(X, 5), X), ()),
        ((X, X - 0.5), "x"),
        ((X, X + 1), {"x": 1}),
    ],
)
def test_an_axis_in_another_order_is_aligned(on, grids, periodic):
    dataset = on(*grids, periodic=periodic)
    assert np.array_equal(dataset.x, X) and np.allclose(dataset.p, field(X, np.tile(K, 2)))


def test_longitudes_and_labels_are_aligned_as_they_stream(tmp_path):
    values = np.random.default_rng(0).random((6, 12, 2))
    coords = {"lon": ("lon", 360 * X, {"units": "degrees_east"}), "part": ["u", "v"]}
    whole = xr.Dataset({"k": ("sample", np.arange(6.0)), "p": (("sample", "lon", "part"), values)}, coords)
    whole.isel(sample=slice(3)).to_netcdf(tmp_path / "a.nc")
    other = whole.isel(sample=slice(3, 6), part=[1, 0]).roll(lon=6, roll_coords=True).transpose("lon", "part", "sample")
    other.assign_coords(lon=("lon", 360 * X - 180, whole.lon.attrs)).to_netcdf(tmp_path / "b.nc")
    data = multiop.read(str(tmp_path / "*.nc"), params="k", outputs="p", stream=True)
    assert np.array_equal(data[[1, 4, 5]].dataset.p, values[[1, 4, 5]])


def test_files_side_by_side_are_aligned(tmp_path):
    xr.Dataset({"u": (("sample", "x"), field(X))}, {"x": X}).to_netcdf(tmp_path / "in.nc")
    xr.Dataset({"y": (("sample", "x"), 2 * field(X[::-1]))}, {"x": X[::-1]}).to_netcdf(tmp_path / "out.nc")
    dataset = multiop.read(str(tmp_path / "*.nc"), inputs="u", outputs="y").dataset
    assert np.array_equal(dataset.u, field(X)) and np.array_equal(dataset.y, 2 * field(X))


NODES = np.random.default_rng(1).random((30, 2))
ORDER = np.random.default_rng(2).permutation(30)


def on_mesh(nodes, k=K):
    return {"k": k, "X": nodes, "p": 1 + k[:, None] * (nodes @ [1, 2])}


def test_mesh_nodes_in_another_order_are_aligned(tmp_path):
    np.savez(tmp_path / "a.npz", **on_mesh(NODES))
    np.savez(tmp_path / "b.npz", **on_mesh(NODES[ORDER].astype("f4")))
    dataset = multiop.read(str(tmp_path / "*.npz"), params="k", outputs="p", coords="X").dataset
    assert np.array_equal(dataset.X, NODES) and np.allclose(dataset.p, on_mesh(NODES, np.tile(K, 2))["p"])


def test_coincident_nodes_are_not_matched_by_guesswork(tmp_path):
    cracked = np.vstack([NODES, NODES[:3]])
    np.savez(tmp_path / "a.npz", **on_mesh(cracked))
    np.savez(tmp_path / "b.npz", **on_mesh(cracked[::-1]))
    with pytest.raises(multiop.MultiopError, match="'X' differs"):
        multiop.read(str(tmp_path / "*.npz"), params="k", outputs="p", coords="X")


def test_a_run_that_stopped_early_is_padded_and_named(on):
    with pytest.warns(multiop.MultiopWarning, match=r"all 12 values of 'x': .*0\.npz' has 7"):
        dataset = on(X[:7], X, X)
    expected = field(X, np.tile(K, 3))
    expected[:5, 7:] = np.nan
    assert np.array_equal(dataset.p, expected, equal_nan=True) and np.array_equal(dataset.x, X)


@pytest.mark.parametrize(
    ("grid", "message"), [(True, r"0\.npz' has 7 of the 12 values .* needs 'u'"), (False, r"but \(5, 7\) in .*0\.npz")]
)
def test_a_short_run_that_cannot_be_padded_is_named(tmp_path, grid, message):
    for number, x in enumerate((X[:7], X, X)):
        np.savez(tmp_path / f"{number}.npz", u=field(x), p=field(x), **({"x": x} if grid else {}))
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.read(str(tmp_path / "*.npz"), inputs="u:sample,x", outputs="p:sample,x")


@pytest.mark.parametrize("x", [X[::-1], np.roll(X, 5), X - 0.5])
def test_new_data_in_another_order_is_not_interpolated(x):
    def arrays(x, k):
        return {"u": field(x, k), "y": 3 * field(x, k), "x": x}

    k = np.linspace(1, 2, 30)
    data = multiop.OperatorData(arrays(X, k), inputs="u:sample,x", outputs="y:sample,x", periodic="x")
    surrogate, new = multiop.fit(data, model="ridge", steps=1, progress=False), np.array([1.3, 1.7])
    with warnings.catch_warnings(action="error", category=multiop.MultiopWarning):
        prediction = surrogate.predict(arrays(x, new))
        assert surrogate.evaluate(arrays(x, new))["relative_l2"] < 1e-4
    assert np.array_equal(prediction.x, x) and np.allclose(prediction.y, 3 * field(x, new), atol=1e-3)


def test_training_samples_are_recognised_on_a_renumbered_mesh():
    k = np.linspace(1, 2, 30)
    data = multiop.OperatorData(on_mesh(NODES, k), params="k", outputs="p", coords="X")
    surrogate = multiop.fit(data, model="ridge", steps=1, progress=False)
    with pytest.warns(multiop.MultiopWarning, match="trained on 30 of these 30"):
        assert surrogate.evaluate(on_mesh(NODES[ORDER], k))["relative_l2"] < 1e-4
