"""A folder with a file for each run, and a table of their parameters."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import multiop
from multiop.data.formats import open_file

T = np.arange(1, 9) / 10


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    rows = np.column_stack(list(columns.values())).tolist()
    Path(name).write_text("\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]), encoding="utf-8")


def study(files, keys, *, key="run", coords='"t"', outputs='"p"', more=""):
    """The parameter k of each run is its row in the table."""
    Path("table.csv").write_text(f"{key},k\n" + "".join(f"{name},{row}\n" for row, name in enumerate(keys)), "utf-8")
    Path("runs.toml").write_text(
        f'files = {files!r}\none_sample_per_file = true\nparams = "k"\ncoords = {coords}\noutputs = {outputs}\n'
        f'table = {{ file = "table.csv", key = "{key}" }}\n{more}',
        encoding="utf-8",
    )
    return multiop.read("runs.toml").dataset


ANGLES = [f"{angle:g}" for angle in np.arange(-5, 5.5, 0.5)]
COUNTS = list(map(str, range(12)))
FOAM = "case_{}/postProcessing/forceCoeffs/0/coefficient.dat"


@pytest.mark.parametrize(
    ("pattern", "names", "keys", "meant"),
    [
        ("aoa_{}.csv", ["-4", "-2", "1", "3"], ANGLES, None),
        ("aoa_{}.csv", ["-4", "-2"], ANGLES, None),
        ("aoa{}.csv", ["-4", "4", "1"], ANGLES, None),
        ("aoa_{}.csv", ["1.5", "2.5", "3.5"], ANGLES, None),
        ("aoa_{}", ["1.5", "2.5", "-3.5"], ANGLES, None),
        ("aoa_{}.csv", ["m4", "1p5", "2"], ANGLES, ["-4", "1.5", "2"]),
        ("nu_{}.csv", ["1e-3", "2e-2"], ["1", "2", "3", "0.001", "0.02"], ["0.001", "0.02"]),
        ("run-{}.csv", ["003", "004"], COUNTS, ["3", "4"]),
        ("run_{}.csv", ["3_mesh_7", "4_mesh_8"], COUNTS, ["3", "4"]),
        (FOAM, ["3", "10"], COUNTS, None),
        (FOAM, ["3", "10"], [f"case_{n}" for n in COUNTS], ["case_3", "case_10"]),
        (FOAM, ["3", "10"], [f"runs/case_{n}/" for n in COUNTS], ["runs/case_3/", "runs/case_10/"]),
        (FOAM, ["3"], [f"case_{n}" for n in COUNTS], ["case_3"]),
        ("{}/out/p.csv", ["fine/a", "fine/b", "coarse/a"], ["fine/a", "coarse/a", "fine/b"], None),
        ("{}_pressure.csv", ["case_3", "case_10"], [f"case_{n}" for n in COUNTS], None),
        ("line-{}.csv", ["wide_fine", "thin"], ["thin", "wide_fine", "other", "last"], None),
        ("{}/p.csv", ["dp3", "dp10"], [f"DP {n}" for n in COUNTS], ["DP 3", "DP 10"]),
        ("{}.csv", ["Wing", "Fin"], ["fin.cas.h5", "wing.cas.h5"], ["wing.cas.h5", "fin.cas.h5"]),
        ("{}.csv", ["be\u0301ton", "bois"], ["bois", "b\u00e9ton"], ["b\u00e9ton", "bois"]),
    ],
)
def test_each_file_gets_its_own_row(pattern, names, keys, meant):
    paths = [f"runs/{pattern.format(name)}" for name in names]
    for path in paths:
        write(path, {"t": T, "p": T})
    assert study(paths, keys).k.values.tolist() == [keys.index(name) for name in meant or names]


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (["a-1", "a-2"], ANGLES, "could be '-1' or '1'"),
        (["a_3_b_7", "a_4_b_8"], COUNTS, "could be '3' or '7'"),
        (["a_1_5", "a_2_5"], ANGLES, "could be '1' or '1.5'"),
        (["a_1.5", "a_2.5"], COUNTS, "0 rows for 'runs/a_1.5.csv'"),
        (["a_-1", "a_-2"], COUNTS, "0 rows for 'runs/a_-1.csv'"),
        (["a_1_5", "a_2_5"], ["a_1", "a_2"], "0 rows"),
        (["a_fine_p", "b_fine_p"], ["a", "b", "a_fine", "b_fine"], "could be 'a_fine' or 'a'"),
        (["a_1", "a_2"], ["1", "2", "2"], "2 rows for 'runs/a_2.csv'"),
    ],
)
def test_a_doubtful_row_is_refused(names, keys, message):
    for name in names:
        write(f"runs/{name}.csv", {"t": T, "p": T})
    with pytest.raises(multiop.MultiopError, match=message):
        study("runs/*.csv", keys)


def write_two_files_a_case(cases):
    for case in cases:
        write(f"runs/case_{case}/probes/0/p", {"t": T, "p": case + T})
        write(f"runs/case_{case}/forces/0/drag.dat", {"t": T, "drag": case - T})


def test_the_files_of_one_case_are_one_sample():
    write_two_files_a_case(range(3))
    dataset = study("runs/*/*/0/*", ["case_2", "case_0", "case_1"], outputs='["p", "drag"]')
    assert dataset.k.values.tolist() == [1, 2, 0]
    assert np.allclose(dataset.p, np.arange(3)[:, None] + T) and np.allclose(dataset.drag, np.arange(3)[:, None] - T)


def test_the_files_of_one_case_may_lie_at_different_depths():
    for case in range(3):
        write(f"runs/case_{case}/post/probes/0/p", {"t": T, "p": case + T})
        write(f"runs/case_{case}/drag.dat", {"t": T, "drag": case - T})
    dataset = study(["runs/*/drag.dat", "runs/*/post/*/0/p"], COUNTS[::-1], outputs='["p", "drag"]')
    assert dataset.k.values.tolist() == [11, 10, 9] and np.allclose((dataset.p + dataset.drag)[:, 0], [0, 2, 4])


def test_a_case_with_a_second_file_or_a_missing_one_is_named():
    write_two_files_a_case(range(3))
    keys = ["case_2", "case_0", "case_1"]
    write("runs/case_1/probes/500/p", {"t": 1 + T, "p": T})
    with pytest.raises(multiop.MultiopError, match="are both the run 'case_1'"):
        study("runs/*/probes/*/p", keys)
    Path("runs/case_1/probes/0/p").unlink()
    with pytest.raises(multiop.MultiopError, match=r"case_1.* has 'drag' but no 'p'"):
        study("runs/*/*/0/*", keys, outputs='["p", "drag"]')


def test_the_files_of_one_case_are_paired_without_a_table():
    write_two_files_a_case(range(4))
    text = 'files = "runs/*/*/0/*"\none_sample_per_file = true\ninputs = "p"\ncoords = "t"\noutputs = "drag"'
    Path("runs.toml").write_text(text)
    dataset = multiop.read("runs.toml").dataset
    assert np.allclose(dataset.p, np.arange(4)[:, None] + T) and np.allclose(dataset.drag, np.arange(4)[:, None] - T)
    Path("runs/case_1/probes/0/p").unlink()
    Path("runs/case_2/forces/0/drag.dat").unlink()
    with pytest.raises(multiop.MultiopError, match="would be paired"):
        multiop.read("runs.toml")


def test_the_files_of_one_case_must_have_the_same_rows():
    write_two_files_a_case(range(3))
    write("runs/case_1/probes/0/p", {"t": 2 * T, "p": T})
    with pytest.raises(multiop.MultiopError, match=r"'t' differs between .*case_1.* and .*case_1"):
        study("runs/*/*/0/*", COUNTS, outputs='["p", "drag"]')


@pytest.mark.parametrize("coords", ["[]", '["x", "y"]'])
def test_rows_are_points_also_for_numbered_columns(coords):
    nodes = np.random.default_rng(0).random((2, 10))
    for run in range(3):
        by_time = {f"d_t{time:.1f}": run + time * nodes[0] for time in (0, 10, 20)}
        write(f"runs/run_{run}.csv", {"x": nodes[0], "y": nodes[1]} | by_time)
    dataset = study("runs/*.csv", COUNTS, coords=coords, outputs='"d_t"')
    assert np.allclose(dataset.d_t, np.arange(3)[:, None, None] + nodes[0, :, None] * [0, 10, 20])


def test_rows_in_another_order_are_the_same_mesh():
    random = np.random.default_rng(0)
    x, y = random.random((2, 20))
    for run in range(4):
        order = random.permutation(20) if run else np.arange(20)
        write(f"runs/run_{run}.csv", {"x": x[order].round(9 - run), "y": y[order], "z": 0 * x, "p": run + x[order]})
    dataset = study("runs/*.csv", COUNTS, coords='["x", "y", "z"]')
    assert dataset.x.dims == ("point",) and np.allclose(dataset.p, np.arange(4)[:, None] + x)


@pytest.mark.parametrize("content", ["", "t,p\n", "# Time\tp\n", "\n"])
@pytest.mark.parametrize("failed", [0, 2])
def test_a_run_that_wrote_nothing_keeps_its_number(content, failed):
    for run in range(5):
        write(f"runs/run_{run}.csv", {"t": T, "p": run + T})
    Path(f"runs/run_{failed}.csv").write_text(content)
    with pytest.warns(multiop.MultiopWarning, match=f"no values in 'runs/run_{failed}.csv'"):
        dataset = study("runs/*.csv", COUNTS, more="samples.test = [3]")
    expected = np.array([0, 1, 2, 4.0])[:, None] + T
    expected[failed] = np.nan
    assert dataset.k.values.tolist() == [0, 1, 2, 4] and np.allclose(dataset.p, expected, equal_nan=True)


def test_an_empty_run_whose_input_is_lost_too_is_refused():
    for run in range(3):
        write(f"runs/run_{run}.csv", {"t": T, "u": T, "p": run + T})
    Path("runs/run_1.csv").write_text("")
    with pytest.raises(multiop.MultiopError, match=r"run_1\.csv' holds no values"):
        study("runs/*.csv", COUNTS, more='inputs = "u"')


@pytest.mark.parametrize(("suffix", "count"), [("csv", 5), ("nc", 5), ("nc", 0)])
def test_a_run_that_stopped_early_is_masked(suffix, count):
    Path("runs").mkdir()
    for run, times in enumerate((T[:count], T, T)):
        if suffix == "csv":
            write(f"runs/run_{run}.csv", {"t": times, "p": run + times})
        else:
            xr.Dataset({"p": ("t", run + times)}, {"t": times}).to_netcdf(f"runs/run_{run}.nc")
    with pytest.warns(multiop.MultiopWarning, match=f"run_0.{suffix}"):
        dataset = study("runs/*", COUNTS)
    expected = np.arange(3.0)[:, None] + T
    expected[0, count:] = np.nan
    assert np.allclose(dataset.p, expected, equal_nan=True) and np.array_equal(dataset[dataset.p.dims[1]], T)


def test_a_row_without_a_file_is_announced():
    for run in (0, 1, 3):
        write(f"runs/run_{run}.csv", {"t": T, "p": T})
    with pytest.warns(multiop.MultiopWarning, match=r"1 of the 4 rows of 'table\.csv' have no file.*'2'"):
        assert study("runs/*.csv", COUNTS[:4]).k.values.tolist() == [0, 1, 3]
    write("other/run_2.csv", {"t": T, "p": T})
    study("runs/*.csv", COUNTS[:4], more='test_files = "other/*.csv"')


def test_a_parameter_is_not_taken_from_a_result_of_its_name():
    for run in range(3):
        write(f"runs/run_{run}.csv", {"t": T, "p": T, "k": 7 * T})
    with pytest.warns(multiop.MultiopWarning, match="also have a column 'k'"):
        assert study("runs/*.csv", COUNTS).k.values.tolist() == [0, 1, 2]


def test_excel_s_lock_file_is_no_run():
    for name in ("run_0.csv", "run_1.csv", "~$run_1.csv"):
        write(f"runs/{name}", {"t": T, "p": T})
    assert study("runs/*.csv", COUNTS).sizes["sample"] == 2


def test_files_of_one_name_with_other_columns_join_and_the_rest_are_ignored():
    for case in range(3):
        write(f"runs/case_{case}/patch1/value.dat", {"t": T, "p": case + T})
        write(f"runs/case_{case}/patch2/value.dat", {"t": T, "flux": case - T})
        write(f"runs/case_{case}/patch3/value.dat", {"t": 2 * T, "area": T})
        write(f"runs/case_{case}/patch4/value.dat", {"t": T[::2], "area": T[::2]})
    dataset = study("runs/*/*/*.dat", ["case_2", "case_0", "case_1"], outputs='["p", "flux"]')
    assert dataset.k.values.tolist() == [1, 2, 0] and np.allclose((dataset.p + dataset.flux)[:, 0], [0, 2, 4])
    assert np.allclose(dataset.point, T)


def test_a_restarted_openfoam_run_is_one_history():
    for case in range(3):
        write(FOAM.format(case), {"Time": T, "p": case + T})
    write(FOAM.format(1), {"Time": T[:6], "p": np.where(T > 0.45, -1, 1 + T)[:6]})
    write(FOAM.format(1).replace("/0/", "/0.4/"), {"Time": T[4:], "p": 1 + T[4:]})
    Path(FOAM.format(1).replace("/0/", "/0.8/")).parent.mkdir()
    Path(FOAM.format(1).replace("/0/", "/0.8/")).write_text("# Time p\n")
    with pytest.warns(multiop.MultiopWarning, match=r"case_1.* after a restart.* replaces 2 row"):
        dataset = study("case_*/postProcessing/*/*/*.dat", [f"case_{n}" for n in range(3)], coords='"Time"')
    assert np.allclose(dataset.p, np.arange(3)[:, None] + T)


def test_probes_are_values_whatever_their_files_are_called():
    for run in range(3):
        rows = "".join(f"{t} ({run} 0 {t}) (1 2 3)\n" for t in T)
        Path(f"U_{run}.dat").write_text(f"# Probe 0 (0 0 0)\n# Probe 1 (1 0 0)\n# Time\n{rows}")
    dataset = study("U_*.dat", COUNTS, coords='["Time", "probe_position"]', outputs='"values"')
    assert dataset["values"].shape == (3, 8, 2, 3) and dataset["values"][:, 0, 0, 0].values.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("name", "scale"), [("p (Pa)", 1000), ("p", 1), ("p [bar]", 0.01)])
def test_headings_that_differ_in_their_units_are_one_variable(name, scale):
    write("runs/run_0.csv", {"t": T, "p (kPa)": T})
    write("runs/run_1.csv", {"t": T, "p (Pa)": 1000 * (1 + T)})
    with pytest.warns(multiop.MultiopWarning, match="converted"):
        dataset = study("runs/*.csv", COUNTS, outputs=f'"{name}"')
    assert np.allclose(dataset[name], scale * np.array([T, 1 + T]))


@pytest.mark.parametrize("name", ["P", "p (K)"])
def test_a_heading_of_another_quantity_is_not_taken(name):
    write("runs/run_0.csv", {"t": T, "p (kPa)": T})
    with pytest.raises(multiop.MultiopError, match="no variable"):
        study("runs/*.csv", COUNTS, outputs=f'"{name}"')


@pytest.mark.parametrize("vector", ["{} 0 0", "({} 0 0)"])
def test_forces_and_moments_of_one_run(vector):
    headings = "\t".join(vector.replace("{} 0 0", "{0}_x {0}_y {0}_z").format(part) for part in ("total", "pressure"))
    for run in range(3):
        for title, sign in [("Force", 1), ("Moment", -1)]:
            path = Path(f"case_{run}/postProcessing/forces/0/{title.lower()}.dat")
            path.parent.mkdir(parents=True, exist_ok=True)
            rows = "".join(f"{t}\t{vector.format(sign * (run + t))}\t{vector.format(1)}\n" for t in T)
            path.write_text(f"# {title}  \n# CofR : (0 0 0)\n#\n# Time\t{headings}\n{rows}", encoding="utf-8")
    files = "case_*/postProcessing/forces/0/*.dat"
    found = study(files, range(3), coords='"Time"', outputs='["force_total_x", "moment_total_x"]')
    np.testing.assert_allclose(found["force_total_x"], np.arange(3)[:, None] + T)
    np.testing.assert_allclose(found["moment_total_x"], -found["force_total_x"])
    with pytest.raises(multiop.MultiopError, match=r"force_total_x.*moment_total_x"):
        study(files, range(3), coords='"Time"', outputs='"total_x"')


@pytest.mark.parametrize("values", [("1", "2"), ("steel", "wood")])
def test_a_blank_parameter_is_reported_by_its_run(values):
    for run in "abc":
        write(f"{run}.txt", {"t": T, "p": T})
    study("*.txt", "abc")
    Path("table.csv").write_text("run,k\na,{}\nb,\nc,{}\n".format(*values), encoding="utf-8")
    with pytest.raises(multiop.MultiopError, match=r"no value of 'k' for 'b\.txt', in the row whose 'run' is 'b'"):
        multiop.read("runs.toml")
    with Path("runs.toml").open("a", encoding="utf-8") as description:
        description.write("samples.train = [0, 2]\n")
    assert len(multiop.read("runs.toml")) == 2


@pytest.mark.parametrize(("name", "pattern"), [("run_{}.csv", "*.csv"), ("case_{}/p.dat", "*/*.dat")])
def test_the_advice_for_a_folder_names_its_files(name, pattern):
    for run in range(2):
        write(f"runs/{name.format(run)}", {"t": T, "p": T})
    Path("runs/notes.md").touch()
    with pytest.raises(multiop.MultiopError) as refusal:
        multiop.read("runs", params="t", outputs="p")
    assert f"'{Path('runs', pattern)}'" in str(refusal.value)


@pytest.mark.filterwarnings("error::xarray.SerializationWarning")
@pytest.mark.parametrize("name", ["Time", "x (m)"])
def test_predictions_carry_the_runs_coordinate(name):
    for run in range(8):
        write(f"run_{run}.txt", {name: T, "p": 1 + run * T})
    study("*.txt", range(8), coords=f'"{name}"')
    surrogate = multiop.fit(multiop.read("runs.toml"), model="ridge")
    for path in ("predicted.nc", "predicted.csv"):
        surrogate.predict_to(path, "runs.toml")
        np.testing.assert_allclose(open_file(Path(path)).load(name)[: len(T)], T)
