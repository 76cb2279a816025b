from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

import multiop
from multiop import MultiopError, MultiopWarning
from multiop.data.files.run_folder import DONE, Run, write_runs

T, X = np.array([0.5, 1.0, 2.0]), np.linspace(0, 1, 8)
RATES = np.linspace(1, 2, 9)


def solution(rate):
    return np.exp(-rate * T[:, None]) * np.sin(3 * X + 1)


def as_npz(folder, rate):
    np.savez(folder / "result.npz", t=T, x=X, S=solution(rate), rate=-1)


def as_npy(folder, rate):
    for name, values in {"t": T, "x": X, "S": solution(rate)[None]}.items():
        np.save(folder / f"{name}.npy", values)


def as_matlab(folder, rate):
    savemat(folder / "result.mat", {"t": T, "x": X, "S": solution(rate)})


def as_netcdf(folder, rate):
    (folder / "out").mkdir()
    xr.Dataset({"S": (("t", "x"), solution(rate))}, {"t": T, "x": X}).to_netcdf(folder / "out" / f"at_{rate}.nc")


def as_long_table(folder, rate, name="result.csv"):
    times, places = np.meshgrid(T, X, indexing="ij")
    columns = {"row": np.arange(times.size), "t": times.ravel(), "x": places.ravel(), "S": solution(rate).ravel()}
    pd.DataFrame(columns).to_csv(folder / name, index=False)


def as_table_of_any_name(folder, rate):
    as_long_table(folder, rate, "result.out")


def study(write, folder=Path("runs"), values=lambda rate: {"rate": str(rate)}):
    runs = [Run(folder / f"run_{number:04d}", values(rate), DONE) for number, rate in enumerate(RATES)]
    for run, rate in zip(runs, RATES, strict=True):
        run.folder.mkdir(parents=True)
        (run.folder / "notes.txt").write_text("Converged after a while.\n")
        (run.folder / "residuals.csv").write_text(f"step,residual\n1,{rate}\n2,0.001\n")
        write(run.folder, rate)
    write_runs(folder, runs)
    return runs


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("write", [as_npz, as_npy, as_matlab, as_netcdf, as_long_table, as_table_of_any_name])
def test_any_format_gives_the_same_samples(write):
    study(write)
    data = multiop.read("runs", params="rate", outputs="S").dataset
    assert data.S.dims == ("sample", "t", "x")
    np.testing.assert_allclose(data.S, [solution(rate) for rate in RATES])
    for name, expected in {"rate": RATES, "t": T, "x": X}.items():
        np.testing.assert_allclose(data[name], expected)


@pytest.mark.parametrize("write", [as_npz, as_long_table])
def test_the_surrogate_then_reads_runs_arrays_and_designs(run, write):
    study(write)
    run("train", "runs", "--param", "rate", "--output", "S", "--model", "kernel", "-o", "model.safetensors")
    np.savez("test.npz", rate=[1.2, 1.7], t=T, x=X, S=[solution(1.2), solution(1.7)])
    assert run("evaluate", "model.safetensors", "test.npz", "--json").json["relative_l2"] < 1e-3
    assert run("evaluate", "model.safetensors", "runs", "--json").json["trained_on"] == len(RATES)
    Path("designs.csv").write_text("rate\n1.2\n1.7\n")
    for data, count in (("designs.csv", 2), ("runs", len(RATES))):
        assert run("predict", "model.safetensors", data, "-o", "answer.nc", "--json").json["samples"] == count


@pytest.mark.parametrize("spec", ["S:time,place", "S:sample,time,place"])
def test_dimensions_may_be_named_with_or_without_the_samples(spec):
    study(as_npz)
    assert multiop.read("runs", outputs=spec).dataset.S.dims == ("sample", "time", "place")


def test_a_run_may_spread_numbers_and_curves_over_several_tables():
    def write(folder, rate):
        pd.DataFrame({"x": X, "S": solution(rate)[0]}).to_csv(folder / "profile.csv", index=False)
        (folder / "forces.csv").write_text(f"drag,lift\n{rate**2},0\n")

    study(write)
    data = multiop.read("runs", outputs=["S", "drag"]).dataset
    assert data.S.dims == ("sample", "x")
    np.testing.assert_allclose(data.drag, RATES**2)
    np.testing.assert_allclose(multiop.read("runs", outputs="drag").dataset.drag, RATES**2)


def test_a_mesh_labels_and_a_vector_of_parameters():
    nodes = np.random.default_rng(0).random((20, 2))

    def design(rate):
        return {"k_0": str(rate), "k_1": str(-rate), "metal": "tin" if rate > 1.5 else "lead"}

    study(lambda folder, rate: np.savez(folder / "r.npz", X=nodes, p=rate * nodes[:, 0]), values=design)
    for coord in ("X", "X:node,xy"):
        data = multiop.read("runs", params=["k", "metal"], outputs="p:node", coords=coord).dataset
        np.testing.assert_allclose(data.X, nodes)
    np.testing.assert_allclose(data.k, np.column_stack([RATES, -RATES]))
    assert data.metal.values[[0, -1]].tolist() == ["lead", "tin"]


def test_unfinished_runs_are_left_out_and_missing_results_count_as_failed():
    runs = study(as_npz)
    runs[1].status = "timed out"
    write_runs(Path("runs"), runs)
    (runs[0].folder / "result.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.warns(MultiopWarning) as caught:
        data = multiop.read("runs", outputs="S").dataset
    said = " ".join(str(warning.message) for warning in caught)
    assert "left out: 'run_0001'" in said and "no complete result in 'run_0000'" in said
    np.testing.assert_allclose(data.rate, np.delete(RATES, 1))
    assert np.isnan(data.S[0]).all() and np.isfinite(data.S[1:]).all()


def test_a_misspelt_name_is_answered_with_what_there_is():
    study(as_npz)
    with pytest.raises(MultiopError, match=r"holds 'Sw'.*'result.npz' has 't', 'x', 'S'"):
        multiop.read("runs", outputs="Sw")
    with pytest.raises(MultiopError, match="Did you mean 'rate'"):
        multiop.read("runs", params="rat", outputs="S")


def test_inspect_lists_what_the_solver_left(run):
    study(as_npz)
    facts = run("inspect", "runs", "--json").json
    assert facts["roles"]["params"] == ["rate"] and "S" in facts["roles"]["outputs"]
