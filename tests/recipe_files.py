"""The files that docs/data.md speaks of. Each holds a simple law, which only a correct reading can learn."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import problems
import scipy.io
import xarray as xr

X, T = np.arange(16) / 16, np.arange(5) / 10


def heat(random, count, rate=1.0):
    """(sample, time, x), each harmonic decaying from t = 0."""
    coefficients = random.normal(size=(count, 6))
    return np.stack([problems.waves(X, coefficients * np.exp(-rate * t * np.tile([1, 4, 9], 2))) for t in T], axis=1)


def write_h5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)


def write_arrays(random):
    matrix = random.normal(size=(7, 9))
    for suffix, count in (("", 60), ("_test", 7)):
        u, nu = heat(random, count), random.uniform(1, 2, count)
        np.savez(f"heat{suffix}.npz", u0=u[:, 0], nu=nu, T=u[:, 1:] + nu[:, None, None], x=X, t=T[1:])
        write_h5(f"trajectories{suffix}.h5", {"u": u, "x": X, "t": T})
        forcing = random.normal(size=(7, count))
        scipy.io.savemat(
            f"green{suffix}.mat", {"F": forcing, "U": matrix.T @ forcing, "Y": X[:7, None], "X": X[:9, None]}
        )
    mesh = problems.mesh_arrays()
    for name, key in (("loads", "slopes"), ("nodes", "X"), ("stress", "p")):
        np.save(name, mesh[key])
    a, where = random.random(30), random.random((30, 8, 2))
    where[::3, 5:] = np.nan
    np.savez("probes.npz", a=a, where=where, p=1 + a[:, None] + where @ [2, -1])
    strength = np.exp(1j * np.arange(30))[:, None] * (1 + a[:, None])
    scipy.io.savemat("waves.mat", {"q": strength, "p": strength * np.exp(5j * X)})


def write_tables(random):
    rows = [
        (angle, speed, frequency, 100 + angle - speed / 5 + 3 * np.log(frequency))
        for angle, speed in random.uniform(1, 30, (25, 2))
        for frequency in np.sort(random.uniform(200, 9000, random.integers(4, 9)))
    ]
    pd.DataFrame(rows, columns=["Angle", "Speed", "Freq", "Level(dB)"]).to_csv("spectra.csv", index=False)
    u, k = random.normal(size=(40, 12)), random.random(40)
    columns = {f"u_{i}": u[:, i] for i in range(12)} | {
        f"y_{x}": u.cumsum(1)[:, int(8 * x)] + k for x in (0.25, 0.5, 1.25)
    }
    pd.DataFrame(dict(sorted(columns.items())) | {"k": k}).to_csv("wide.csv")

    Path("runs").mkdir()
    table = pd.DataFrame({"run": np.arange(20), "inflow": random.random(20), "angle": random.random(20)})
    table.sample(frac=1, random_state=0).to_csv("runs/parameters.csv", index=False)
    for run, inflow, angle in table.itertuples(index=False):
        pd.DataFrame({"x": X, "pressure": 1 + inflow * X - angle * X**2}).to_csv(f"runs/run_{run}.csv", index=False)


def write_cases(random):
    speeds = random.uniform(1, 2, 20)
    for number, speed in enumerate(speeds):
        for kind, name, values in (("forces", "Cd", speed * np.exp(-X)), ("probes", "p", 1 + speed * X)):
            path = Path(f"cases/wing_{number}/postProcessing/{kind}/0/{kind}.dat")
            path.parent.mkdir(parents=True)
            np.savetxt(path, np.column_stack([X, values]), delimiter="\t", header=f"Time\t{name}")
    pd.DataFrame({"case": [f"wing_{n}" for n in range(20)], "speed": speeds}).to_csv("cases/speeds.csv", index=False)


def write_well(path, random):
    fields = np.einsum("ntx,y->ntxy", heat(random, 30), 1 + X[:6])
    with h5py.File(path, "w") as file:
        file.attrs.update({"simulation_parameters": ["Re"], "Re": 100.0})
        file.update({"dimensions/time": T, "dimensions/x": X, "dimensions/y": X[:6], "scalars/Re": 100.0})
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        file["scalars/Re"].attrs.update(sample_varying=False, time_varying=False)
        file.create_group("boundary_conditions/x_periodic").attrs.update(bc_type="PERIODIC", associated_dims=["x"])
        file.update({"t0_fields/density": fields, "t1_fields/velocity": np.stack([fields, -fields], -1)})
        file["t0_fields/depth"] = np.ones((16, 1))
        file["t0_fields/depth"].attrs.update(sample_varying=False, time_varying=False, dim_varying=[True, False])
        for name in ("t0_fields/density", "t1_fields/velocity"):
            file[name].attrs.update(sample_varying=True, time_varying=True, dim_varying=[True, True])


def write_conventions(random):
    for beta in (0.1, 0.2, 0.4):
        arrays = {"tensor": heat(random, 30, beta), "x-coordinate": X, "t-coordinate": np.append(T, 0.5)}
        write_h5(f"Advection_beta{beta}.hdf5", arrays, beta=beta)
    write_well("well.hdf5", random)
    unaligned = {}
    for split in ("train", "test"):
        u, packed = random.normal(size=(16, 5)) @ np.eye(5, 16), np.empty(2, dtype=object)
        packed[:] = [u, X[:, None]]
        np.savez(f"aligned_{split}.npz", X=packed, y=u.cumsum(axis=1))
        unaligned[f"X_{split}0"], unaligned[f"X_{split}1"] = u.repeat(16, axis=0), np.tile(X, 16)[:, None]
        unaligned[f"y_{split}"] = u.cumsum(axis=1).reshape(-1, 1)
    np.savez("unaligned.npz", **unaligned)


def write_described(random):
    phase = 0.7 * np.arange(45)[:, None, None]
    temperature = 290 + np.sin(phase + X[:6, None] * 3 + X[:8] * 5)
    temperature[:, :2, :3] = np.nan
    coords = {"time": np.arange(45) * 730.0, "lat": X[:6], "lon": X[:8]}
    ocean = xr.Dataset({"temperature": (("time", "lat", "lon"), temperature)}, coords)
    ocean.to_netcdf("ocean.nc", engine="scipy", encoding={"temperature": {"_FillValue": 1e20}})

    Path("beams").mkdir()
    for material, stiffness, length in (("steel", 210.5, 2.0), ("steel", 190, 3.0), ("wood", 11, 2.0)):
        load = random.normal(size=(30, 6))
        arrays = {"load": load, "deflection": load.cumsum(axis=1)[:, 1:] * length**3 / stiffness}
        write_h5(f"beams/{material}_E{stiffness}.h5", arrays, L=length)

    forcing = xr.DataArray(random.normal(size=(4, 14)), dims=("year", "scenario"))
    elevation = xr.DataArray(random.random(6), dims="site")
    xr.Dataset({"forcing": forcing}).to_netcdf("forcing.nc", engine="h5netcdf")
    response = xr.Dataset({"warming": elevation + forcing.cumsum("year"), "elevation": elevation})
    response.to_netcdf("response.nc", engine="h5netcdf")


def write_all():
    random = np.random.default_rng(0)
    for write in (write_arrays, write_tables, write_conventions, write_described, write_cases):
        write(random)
