"""Files agree with each other in their units, and new data with the training data."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import multiop
from multiop.data.arrays.unit_conversion import Target
from multiop.data.arrays.units import conversion
from multiop.data.contents import Array

HOURS = np.arange(8) * 6.0


@pytest.mark.parametrize(
    ("source", "target", "scale", "offset"),
    [
        ("bar", "Pa", 1e5, 0),
        ("mb", "hPa", 1, 0),
        ("m s-1", "m/s", 1, 0),
        ("m s**-1", "km h^-1", 3.6, 0),
        ("kg.m-3", "g/cm³", 1e-3, 0),
        ("W/(m2 K)", "W m-2 K-1", 1, 0),
        ("N/mm2", "MPa", 1, 0),
        ("N·m", "kN*mm", 1, 0),
        ("µm", "mm", 1e-3, 0),
        ("1/s", "Hz", 1, 0),
        ("s-1", "1/min", 60, 0),
        ("1e-3 Pa s", "mPa.s", 1, 0),
        ("10^3 m", "km", 1, 0),
        ("%", "1", 0.01, 0),
        ("-", "1", 1, 0),
        ("°C", "K", 1, 273.15),
        ("C", "Kelvin", 1, 273.15),
        ("degrees_Celsius", "deg F", 1.8, 32),
        ("degC/m", "K m-1", 1, 0),
        ("degrees_east", "°", 1, 0),
        ("Days", "hours", 24, 0),
        ("rpm", "rad/s", np.pi / 30, 0),
        ("mPa", "MPa", 1e-9, 0),
        ("PSU", "psu", 1, 0),
    ],
)
def test_conversions(source, target, scale, offset):
    found = conversion(source, target)
    assert (found.scale, found.offset) == pytest.approx((scale, offset))
    assert found.changes_values == ((scale, offset) != (1, 0))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("m", "s"),
        ("rpm", "Hz"),
        ("dB", "1"),
        ("widgets", "m"),
        ("m**9**9**9", "m"),
        ("9**9**9**9 m", "m"),
        ("((((km^9)^9)^9)^9)^9", "m"),
        ("m " * 10_000, "m"),
        ("__import__('os')", "m"),
        ("0 m", "m"),
        ("()", "m"),
        ("lambda", "m"),
    ],
    ids=lambda text: text[:12],
)
def test_what_does_not_convert(source, target):
    assert conversion(source, target) is None


def law(k, hours=HOURS):
    return 300 + k[:, None] * (1 + hours / 42)


def runs(k, *, k_units="bar", units="K", times=HOURS, time_units="hours", stored_k=None, shift=0.0):
    return xr.Dataset(
        {
            "k": ("sample", k if stored_k is None else stored_k, {"units": k_units}),
            "T": (("sample", "t"), law(k) + shift, {"units": units}),
        },
        {"t": ("t", times, {"units": time_units})},
    )


@pytest.fixture
def together(tmp_path):
    def together(*datasets, **options):
        paths = [tmp_path / f"{name}.nc" for name in "abc"[: len(datasets)]]
        for dataset, path in zip(datasets, paths, strict=True):
            dataset.to_netcdf(path)
        return multiop.read(paths, params="k", outputs="T", **options)

    return together


K = np.linspace(1, 2, 6)


@pytest.mark.parametrize("stream", [False, True])
def test_files_take_the_units_of_the_first(together, stream):
    other = runs(K, k_units="Pa", stored_k=K * 1e5, units="degC", shift=-273.15, times=HOURS / 24, time_units="days")
    with pytest.warns(multiop.MultiopWarning) as said:
        dataset = together(runs(K), other, stream=stream)[3:9].dataset
    assert np.allclose(dataset["T"], law(np.roll(K, 3))) and np.allclose(dataset.k, np.roll(K, 3))
    assert np.array_equal(dataset.t, HOURS) and dataset["T"].units == "K"
    assert any("'degC' in" in str(w.message) and "b.nc" in str(w.message) and "273.15" in str(w.message) for w in said)


def test_other_spellings_pass_in_silence(together):
    with warnings.catch_warnings(action="error", category=multiop.MultiopWarning):
        assert len(together(runs(K), runs(K, units="kelvin", time_units="h"))) == 12


@pytest.mark.parametrize("units", ["m", "widgets"])
def test_files_in_units_that_do_not_convert_are_refused(together, units):
    with pytest.raises(multiop.MultiopError, match=rf"'T' is in '{units}' in .*b\.nc.* cannot be converted"):
        together(runs(K), runs(K, units=units))


def test_a_description_converts_to_the_units_it_states(together, tmp_path):
    together(runs(K), runs(K))
    runs(K, k_units="kPa", stored_k=100 * K, units="widgets").to_netcdf(tmp_path / "b.nc")
    (tmp_path / "task.toml").write_text('files = "*.nc"\nparams.k.units = "Pa"\noutputs.T.units = "K"')
    with pytest.warns(multiop.MultiopWarning, match="multiplying"):
        assert np.allclose(multiop.read(tmp_path / "task.toml").dataset.k, np.tile(K, 2) * 1e5)


@pytest.mark.parametrize(
    ("units", "times", "message"),
    [
        ("days since 2020-02-28", 2 + HOURS / 24, "dates are converted"),
        ("hours since 2020-03-01 06:00", HOURS, "begin on different dates"),
        ("days since 2021-07-01", HOURS / 24, "begin on different dates"),
        ("hours since 2020-03-01", HOURS + 1000, "begin on different dates"),
    ],
)
def test_files_with_other_time_origins(together, units, times, message):
    first = runs(K, time_units="hours since 2020-03-01")
    with pytest.warns(multiop.MultiopWarning, match=message):
        dataset = together(first, runs(K, times=times, time_units=units)).dataset
    assert np.array_equal(dataset.t, HOURS) and np.allclose(dataset["T"], law(np.tile(K, 2)))


@pytest.mark.parametrize(("calendar", "hours"), [("gregorian", 48), ("noleap", 24), ("360_day", 72)])
def test_dates_follow_their_calendar(calendar, hours):
    array = replace(Array.of(np.zeros(1), units="days since 2020-03-01"), attributes={"calendar": calendar})
    assert Target("t", "hours since 2020-02-28", "a file").convert(array, "another").read(()) == hours


@pytest.mark.filterwarnings("ignore::multiop.MultiopWarning")
def test_equal_numbers_of_days_and_hours_are_other_times(together):
    with pytest.raises(multiop.MultiopError, match="'t' differs"):
        together(runs(K, time_units="hours since 2020-03-01"), runs(K, time_units="days since 2020-03-01"))


@pytest.mark.parametrize(("times", "odd"), [(HOURS / 24, None), (HOURS, "144"), (HOURS[::-1] / 24, "-6")])
def test_pairs_of_times_need_one_step(tmp_path, times, odd):
    runs(K).to_netcdf(tmp_path / "a.nc")
    runs(K, times=times, time_units="days").to_netcdf(tmp_path / "b.nc")
    (tmp_path / "task.toml").write_text('files = "*.nc"\npairs = "t"\ninputs.a.from = "T"\noutputs.b.from = "T"')
    with pytest.warns(multiop.MultiopWarning) as said:
        multiop.read(tmp_path / "task.toml")
    steps = [str(warning.message) for warning in said if "usually moves by 6" in str(warning.message)]
    assert [f"but by {odd} in" in message for message in steps] == ([True] if odd else [])


@pytest.fixture(scope="module")
def surrogate(tmp_path_factory):
    data = multiop.OperatorData(
        runs(np.linspace(1, 2, 30), time_units="hours since 2020-01-01"), params="k", outputs="T"
    )
    path = tmp_path_factory.mktemp("units") / "model.safetensors"
    multiop.fit(data, model="ridge", steps=1, progress=False).save(path)
    return path


NEW = np.array([1.21, 1.57])
DATES = np.datetime64("2020-01-01T00", "ns") + HOURS.astype("timedelta64[h]")


@pytest.mark.parametrize(
    "new",
    [
        runs(NEW, k_units="kPa", stored_k=100 * NEW, units="degC", shift=-273.15),
        runs(NEW, times=HOURS / 24, time_units="days since 2020-01-01"),
        runs(NEW, times=1 + HOURS / 24, time_units="days since 2019-12-31"),
        runs(NEW, times=HOURS * 60, time_units="minutes since 2023-05-01"),
        runs(NEW).assign_coords(t=DATES),
        runs(NEW).assign_coords(t=DATES + np.timedelta64(400, "D")),
    ],
)
def test_new_data_takes_the_units_of_training(surrogate, new):
    model = multiop.load(surrogate)
    with pytest.warns(multiop.MultiopWarning, match="in the training data"):
        assert model.evaluate(new)["relative_l2"] < 1e-6
        assert np.allclose(model.predict(new)["T"], law(NEW), atol=1e-3)
        assert np.allclose(multiop.calibrate(model, new, recover="k").k, NEW, atol=1e-2)


def test_points_to_predict_at_take_the_units_of_training(surrogate, run):
    xr.Dataset(coords={"t": ("t", [0.5, 1.0], {"units": "days since 2020-01-01"})}).to_netcdf("at.nc")
    assert "dates are converted" in run("predict", surrogate, "--set", "k=1.5", "--at", "at.nc", "-o", "p.npz").err
    assert np.allclose(np.load("p.npz")["T"], law(np.array([1.5]), np.array([12, 24])), atol=1e-3)


def test_new_data_of_another_quantity_is_refused(surrogate):
    with pytest.raises(multiop.MultiopError, match=r"'k' is in 'm'.* 'bar' in the training data"):
        multiop.load(surrogate).predict(runs(NEW, k_units="m"))
