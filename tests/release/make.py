"""How `files/` was made. It must be run with the source of commit 3076ea7, and refuses to replace the folder.

PYTHONPATH=RELEASED/src:tests python tests/release/make.py
"""

import contextlib
import io
import json
import lzma
import shutil
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pandas as pd
import scipy.io
import xarray as xr
from release import cases, interface

import multiop
from multiop import models
from multiop.cli import main
from multiop.equations import FAMILY_NAMES
from multiop.surrogate import storage
from multiop.training.search import Search

X, TIMES = np.arange(8) / 8, np.arange(1, 5) / 10
random = np.random.default_rng(0)
DESCRIPTIONS = {
    "long": """files = "long.csv"
sample_id = "case"
params = ["angle"]
coords.f = { log = true, units = "Hz" }
outputs = "level"
samples = { train = "0:16", test = "16:" }
""",
    "runs": """files = "runs/*.csv"
one_sample_per_file = true
params = ["inflow", "angle"]
coords = "x"
outputs = ["pressure", "shear"]
table = { file = "runs/parameters.csv", key = "run" }
samples.test = [3, 7]
""",
    "ids": """files = "ids/*.npz"
one_sample_per_file = true
params = "inflow"
outputs = "pressure:x"
table = { file = "runs/parameters.csv", key = "run", id = "number" }
samples.test = [1]
""",
    "pairs": """files = "ocean.nc"
pairs = "time"
inputs.now = { from = "temperature" }
outputs.next = { from = "temperature" }
samples.test = "-4:"
""",
    "operators": """files = "beams/*.h5"
inputs = "load"
outputs = "deflection"
group = "batch"
extras.batch = { from = "lot" }

[params]
length = { attribute = "L", units = "m" }
stiffness = { filename = "_E{}", log = true }
material = { by_file = { "steel_*" = 1, "wood_*" = 2 }, label = true }

[samples]
test = "::5"
per_file = true
""",
    "scenarios": """files = ["forcing.npy", "response.nc"]
sample_dims = ["scenario", "site"]
inputs.forcing = { dims = ["year", "scenario"] }
params = "elevation"
outputs = "warming"
group = "scenario"
samples.test = "-3:"
""",
    "slices": """files = "histories.npy"
test_files = "histories_test.npy"
periodic = { x = 1.0 }
along = { xa = "x" }
inputs.start = { from = "*[:, 0, ::2]", dims = ["sample", "xa"] }
outputs.later = { from = "*[:, 1:]", dims = ["sample", "t", "x"] }
""",
    "equation": """equation = "u_t = -a*u_x + nu*u_xx"
x = [0, 2]
time = 0.1
points = 16
snapshots = 4

[parameters]
a = [0.5, 1.5]
nu = { range = [0.02, 0.1], log = true }

[initial]
u = { field = "sines", modes = 2, range = [0, 1] }
""",
}


def waves(count):
    return random.uniform(0.5, 1, (count, 1)) * np.sin(2 * np.pi * (X + random.random((count, 1))))


def write_arrays(suffix, count):
    u0, nu = waves(count), random.uniform(1, 2, count)
    speed = nu[:, None] + np.tanh(3 * u0) + np.abs(np.roll(u0, 1, axis=1))
    np.savez(f"flow{suffix}.npz", u0=u0, nu=nu, x=X, xa=X, speed=speed, pressure=101325 + 4000 * speed**2)
    # A network beats the closed forms on this one, so a resumed run ends with the weights that were stored.
    noise = random.normal(size=(2 * count, 16))
    local, nus = noise**2, np.tile(nu, 2)
    np.savez(f"rough{suffix}.npz", u0=noise, nu=nus, speed=local, pressure=101325 + 4000 * (nus[:, None] + local))
    history = 290 + u0[:, None] * np.exp(-nu[:, None, None] * TIMES[:, None])
    np.savez(f"heat{suffix}.npz", u0=290 + u0, nu=nu, x=X, t=TIMES, T=history)
    np.save(f"histories{suffix}.npy", history)

    state = np.stack([speed, 300 + 20 * u0, 1e-3 * nu[:, None] * u0**2], axis=-1)
    dataset = xr.Dataset(
        {
            "load": (("sample", "x", "part"), np.stack([u0, 1e5 + 50 * u0**2], axis=-1)),
            "k": ("sample", nu, {"units": "W/m/K"}),
            "state": (("sample", "x", "field"), state),
        },
        {"x": ("x", X, {"units": "m"})},
    )
    dataset.to_netcdf(f"bare{suffix}.nc", engine="scipy")
    dataset.assign_coords(field=["speed", "heat", "salt"]).to_netcdf(f"named{suffix}.nc", engine="h5netcdf")

    rate, number = 10 ** random.uniform(-2, 1, count), np.arange(count)
    grade, material = np.array([10, 40])[number % 2], np.array(["iron", "wood", "clay"])[number % 3]
    amount = grade[:, None] * (1 + number[:, None] % 3) * np.exp(-rate[:, None] * X)
    amount[:, 7], amount[::4, 2] = np.nan, np.nan
    np.savez(f"decay{suffix}.npz", rate=rate, grade=grade, material=material, amount=amount, x=X)

    a, corners = random.random((count, 2)), [[0, 0], [0, 1], [1, 0], [1, 1]]
    nodes = np.concatenate([corners, np.random.default_rng(1).random((8, 2))])
    probes = random.random((count, 12, 2))
    probes[::3, 9:] = np.nan
    for name, points in {"mesh": nodes, "deforming": nodes * (1 + 0.1 * a[:, None]), "probes": probes}.items():
        arrays = {"a": a, "X": points, "p": 50 + np.sin(2 * (points * a[:, None]).sum(axis=-1))}
        if name == "mesh":
            scipy.io.savemat(f"{name}{suffix}.mat", arrays)
        else:
            np.savez(f"{name}{suffix}.npz", **arrays)


def write_described():
    rows = [
        (case, angle, f, 100 + angle + 3 * np.log(f))
        for case, angle in enumerate(random.uniform(1, 30, 20))
        for f in np.sort(random.uniform(200, 9000, random.integers(4, 7)))
    ]
    pd.DataFrame(rows, columns=["case", "angle", "f", "level"]).round(4).to_csv("long.csv", index=False)
    pd.DataFrame(cases.ON_A_LINE).to_csv("points.csv", index=False)

    for folder in ("runs", "ids", "beams"):
        Path(folder).mkdir()
    table = pd.DataFrame({"run": np.arange(12), "inflow": random.random(12), "angle": random.random(12)}).round(4)
    table[::-1].to_csv("runs/parameters.csv", index=False)
    for run, inflow, angle in table.itertuples(index=False):
        columns = {"x": X, "pressure": 1e5 + 900 * inflow**2 * X - 50 * angle, "shear": inflow * angle * (1 + X)}
        pd.DataFrame(columns).round(5).to_csv(f"runs/run_{run}.csv", index=False)
        if run < 6:
            np.savez(f"ids/{'fedcba'[run]}.npz", number=run, x=X, pressure=columns["pressure"])

    temperature = 290 + np.sin(0.7 * np.arange(24)[:, None, None] + 3 * X[:6, None] + 5 * X[:6]) ** 3
    temperature[:, :2, :2] = np.nan
    coords = {"time": np.arange(24) * 730.0, "lat": X[:6], "lon": X[:6]}
    ocean = xr.Dataset({"temperature": (("time", "lat", "lon"), temperature)}, coords)
    ocean.to_netcdf("ocean.nc", engine="scipy", encoding={"temperature": {"_FillValue": 1e20}})

    for material, stiffness, length in (("steel", 210.5, 2.0), ("steel", 190, 2.2), ("wood", 110, 2.0)):
        load = random.uniform(1, 2, (10, 6))
        with h5py.File(f"beams/{material}_E{stiffness}.h5", "w") as file:
            file.update({"load": load, "deflection": load.cumsum(axis=1) * length**3 / stiffness})
            file["lot"], file.attrs["L"] = np.arange(10) // 2, length

    forcing = xr.DataArray(random.normal(size=(4, 8)), dims=("year", "scenario"))
    elevation = xr.DataArray(random.random(3), dims="site")
    np.save("forcing.npy", forcing.values)
    response = xr.Dataset({"warming": (1 + elevation) * forcing.cumsum("year"), "elevation": elevation})
    response.to_netcdf("response.nc", engine="scipy")
    for name, text in DESCRIPTIONS.items():
        Path(f"{name}.toml").write_text(text)


def write_surrogates():
    expected = {}
    for name, case in cases.CASES.items():
        data = multiop.read(case.train, **case.roles)
        surrogate = multiop.fit(data, model=case.model, options=case.options, steps=60, progress=False)
        surrogate.save(f"{name}.safetensors")
        found = cases.answers(multiop.load(f"{name}.safetensors"), case)
        found |= {f"read:{key}": value for key, value in cases.values_read(case.train, **case.roles).items()}
        expected |= {f"{name}:{key}": value for key, value in found.items()}
        print(name, found["error:all"])
    for path in cases.SELF_DESCRIBING:
        multiop.read("decay_test.npz", **cases.CASES["logs-labels-masks"].roles).save(path)
        expected |= {f"{path}:read:{key}": value for key, value in cases.values_read(path).items()}
    as_text = {key: value.astype(str) for key, value in expected.items() if value.dtype == object}
    np.savez_compressed("expected.npz", **expected | as_text)
    speed = multiop.read("flow.npz", **cases.FLOW | {"outputs": ["speed:sample,x"]})
    multiop.fit(speed, model="net", options={"terms": 2, "branch_terms": 2}, steps=20).save("net.safetensors")


def write_checkpoints(scratch):
    data, write, enter, errors = multiop.read("rough.npz", **cases.FLOW), storage.write, Search._enter, {}

    def enter_small(search, name, kind, proposal):
        """A race between networks of the default sizes would take 5 MB."""
        enter(search, name, kind, replace(proposal, options=proposal.options | cases.SMALL))

    for name, step in cases.CHECKPOINTS.items():
        path = scratch / name

        def write_and_stop(*content):
            write(*content)
            raise InterruptedError

        with (
            mock.patch.object(storage, "write", write_and_stop),
            mock.patch.object(Search, "_enter", enter_small),
            contextlib.suppress(InterruptedError),
        ):
            multiop.fit(data, checkpoint=path, checkpoint_every=step, **cases.CHECKPOINT_FIT)
        Path(f"{name}.checkpoint.xz").write_bytes(lzma.compress(path.read_bytes()))
        resumed = multiop.fit(data, checkpoint=path, resume=True, **cases.CHECKPOINT_FIT)
        outputs = resumed.evaluate("rough_test.npz")["outputs"]
        errors[name] = {output: figures["relative_l2"] for output, figures in outputs.items()}
        print(name, resumed.describe()["model"], outputs)
    return errors


def json_keys(scratch):
    keys = {}
    with contextlib.chdir(shutil.copytree(cases.FILES, scratch / "commands")):
        for command in interface.COMMANDS:
            with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
                main(interface.words_of(command))
            keys[command] = sorted(interface.key_paths(json.loads(printed.getvalue())))
    return keys


if __name__ == "__main__":
    warnings.simplefilter("ignore", multiop.MultiopWarning)
    cases.FILES.mkdir()
    with contextlib.chdir(cases.FILES), tempfile.TemporaryDirectory() as scratch:
        write_arrays("", 30)
        write_arrays("_test", 6)
        write_described()
        write_surrogates()
        released = {
            "resumed_errors": write_checkpoints(Path(scratch)),
            "names": {"models": models.MODEL_NAMES, "presets": models.PRESET_NAMES, "families": FAMILY_NAMES},
            "signatures": interface.signatures(),
            "flags": interface.flags(),
            "json_keys": json_keys(Path(scratch)),
        }
        Path("released.json").write_text(json.dumps(released, ensure_ascii=False) + "\n", encoding="utf-8")
