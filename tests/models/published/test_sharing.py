"""Operators that a label names, with common and with their own sensors and domains."""

from pathlib import Path

import numpy as np
import problems
import pytest
import xarray as xr

import multiop

SMALL = {"width": 16, "depth": 1, "terms": 8}
SPACES = {
    "short": (np.linspace(0, 1, 9), np.linspace(0, 1, 12)),
    "long": (np.linspace(0, 1, 14), np.linspace(0, 3, 17)),
}


@pytest.mark.slow
def test_sharing_shrinks_the_model_and_each_case_learns():
    sizes = {}
    for share in ("none", "branch", "trunk", "both"):
        surrogate = problems.fit(
            problems.labelled(), "multi-deeponet", 200, options=SMALL | {"share": share}, learning_rate=0.02
        )
        sizes[share] = surrogate.describe()["parameters"]
        assert surrogate.evaluate(problems.labelled(12, seed=1))["relative_l2"] < 0.06
    assert sizes["both"] < min(sizes["branch"], sizes["trunk"])
    assert sizes["none"] == sizes["branch"] + sizes["trunk"] - sizes["both"]


def write_operators(folder, spaces, *, named_like_dims=True):
    """u = a + b·s, and y = 3 + a·sin x + b·cos x."""
    Path(folder).mkdir()
    for seed, (name, (s, x)) in enumerate(spaces.items()):
        a, b = np.random.default_rng([seed, len(folder)]).normal(size=(2, 40, 1))
        arrays = {"u": (("sample", "s"), a + b * s), "y": (("sample", "x"), 3 + a * np.sin(x) + b * np.cos(x))}
        coords = {"s": s, "x": x} if named_like_dims else {"S": ("s", s), "X": ("x", x)}
        xr.Dataset(arrays, coords).to_netcdf(f"{folder}/{name}.nc", engine="h5netcdf")
    coords = "" if named_like_dims else 'coords = ["S", "X"]'
    text = f'files = "{folder}/*.nc"\ninputs = "u"\noutputs = "y"\n{coords}\n[params.kind]\nfilename = "{{}}"\n'
    Path(f"{folder}.toml").write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize("named_like_dims", [True, False])
@pytest.mark.parametrize("model", ["multi-deeponet", "kernel"])
def test_operators_with_their_own_sensors_and_domains(run, model, named_like_dims):
    for folder in ("train", "test"):
        write_operators(folder, SPACES, named_like_dims=named_like_dims)
    options = [word for item in SMALL.items() for word in ("--option", "{}={}".format(*item)) if model != "kernel"]
    facts = run("train", "train.toml", "--model", model, *options, "--steps", 300, "-o", "m.safetensors", "--json").json
    assert facts["settings"].get("share", "none") == "none"
    for files in (["test/long.nc"], ["test/short.nc"], ["test/short.nc", "test/long.nc"]):
        assert run("evaluate", "m.safetensors", *files, "--json").json["relative_l2"] < 0.02
    run("predict", "m.safetensors", "test/short.nc", "-o", "p.nc")
    with xr.open_dataset("p.nc") as prediction, xr.open_dataset("test/short.nc") as truth:
        np.testing.assert_allclose(prediction.y.dropna("x"), truth.y, atol=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("differing", "fits", "refused", "cause"),
    [(0, "trunk", "branch", "sensors differ"), (1, "branch", "trunk", "output domains differ")],
)
def test_what_differs_is_not_shared(run, differing, fits, refused, cause):
    other = list(SPACES["short"])
    other[differing] = SPACES["long"][differing]
    write_operators("train", {"first": SPACES["short"], "second": other})
    train = ("train", "train.toml", "--steps", 2, "-o", "m.safetensors")
    assert run(*train, "--model", "multi-deeponet", "--json").json["settings"]["share"] == fits
    for words in (["--model", "multi-deeponet", "--option", f"share={refused}"], ["--model", "mno-exact"]):
        message = run(*train, *words, status=2).err
        assert cause in message and "'kernel'" in message


@pytest.mark.slow
def test_one_operators_sensors_are_refused_for_another(run):
    write_operators("train", SPACES)
    run("train", "train.toml", "--model", "kernel", "-o", "m.safetensors")
    words = ("predict", "m.safetensors", "train/short.nc", "--set", "kind=long", "-o", "p.nc")
    assert "missing (NaN)" in run(*words, status=2).err


def test_a_gap_in_some_samples_of_one_operator_is_refused():
    arrays = problems.labelled_arrays()
    arrays["u"][4, 2] = np.nan
    with pytest.raises(multiop.MultiopError, match="sample 4"):
        multiop.OperatorData(arrays, **problems.LABELLED)


@pytest.mark.slow
@pytest.mark.parametrize("named_like_dims", [True, False])
@pytest.mark.parametrize("end", [1, 3])
def test_each_operator_is_interpolated_from_its_own_points_alone(run, end, named_like_dims):
    sensors, points = SPACES["short"]
    spaces = {"first": (sensors, points), "second": (sensors, np.linspace(0, end, 17))}
    write_operators("train", spaces, named_like_dims=named_like_dims)
    write_operators("finer", {"first": (sensors, np.linspace(0, 1, 31))}, named_like_dims=named_like_dims)
    run("train", "train.toml", "--model", "kernel", "-o", "m.safetensors")
    assert run("evaluate", "m.safetensors", "finer/first.nc", "--json").json["relative_l2"] < 1e-5
    surrogate, given = multiop.load("m.safetensors"), {"u": np.tile(sensors, (40, 1)), "kind": "first"}
    assert surrogate.predict(given).y.dropna("x").shape == (40, len(points))
    assert np.isnan(surrogate.predict(given, at={"x": [0.5, end]}).y[0]).values.tolist() == [
        False,
        end > 1,
    ]


def test_points_that_differ_only_by_float32_rounding_are_one(run):
    points = np.linspace(100, 101, 19)
    write_operators("train", {"coarse": (points, points[::2].astype(np.float32)), "fine": (points, points)})
    assert multiop.read("train.toml").dataset.sizes["x"] == 19
