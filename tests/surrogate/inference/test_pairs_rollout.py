from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from driven_systems import holds, lag

import multiop

X, TIMES = np.arange(12) / 12, np.arange(70) * 0.1
WAVE = np.sin(2 * np.pi * X - 1.3 * TIMES[:, None])
PAIRS = 'files = "run.nc"\npairs = "time"\ninputs.now.from = "u"\noutputs.next.from = "u"\n'


def trained(description):
    Path("pairs.toml").write_text(description)
    return multiop.fit(multiop.read("pairs.toml"), model="ridge", progress=False)


def test_a_model_of_pairs_goes_on_from_the_last_time(run):
    dataset = xr.Dataset({"u": (("time", "x"), WAVE[:60])}, {"time": TIMES[:60], "x": X})
    dataset.to_netcdf("run.nc")
    dataset.isel(time=[59]).to_netcdf("last.nc")
    trained(PAIRS).save("m.safetensors")
    for path in ("run.nc", "last.nc"):
        run("predict", "m.safetensors", path, "--until", 6.9, "-o", "p.npz")
        later = np.load("p.npz")
        assert np.allclose(later["time"], TIMES[60:]) and np.allclose(later["next"], WAVE[60:], atol=1e-3)
    assert "after the first" in run("predict", "m.safetensors", "run.nc", "--until", 0, "-o", "p.npz", status=2).err


@pytest.mark.filterwarnings("ignore:.*Do not trust")
def test_within_the_data_it_starts_from_the_first_time_and_reads_the_forcing(run):
    forcing = holds(np.random.default_rng(0), 10, 20)
    u = np.pad(lag(forcing), ((0, 0), (1, 0)))[:, :-1]
    dims = ("sample", "time")
    xr.Dataset({"u": (dims, u), "f": (dims, forcing)}, {"time": TIMES[:20]}).to_netcdf("run.nc")
    surrogate = trained(PAIRS + "inputs.f = {}")
    xr.Dataset({"u": (dims, 0 * u), "f": (dims, forcing)}, {"time": TIMES[:20]}).to_netcdf("starts.nc")
    assert np.allclose(surrogate.predict("starts.nc", until=1.9).next, u[:, 1:], atol=1e-4)
    with pytest.warns(multiop.MultiopWarning, match="'f': these vary in time"):
        surrogate.predict("run.nc", until=2.5)
