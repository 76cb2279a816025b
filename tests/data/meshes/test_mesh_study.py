import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from mesh_files import edge, plate, pv, write_series

import multiop
from multiop import MultiopError, MultiopWarning
from multiop.data.meshes.study import MeshData, UnusableRunError, meshes_for, read_meshes

TABLE = "run,load [N],steel,drag\nrun_10,4,b,0.4\nrun_1,1,a,0.1\nrun_2,2,b,0.2\n"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    for cells, (number, load) in enumerate({1: 1, 2: 2, 10: 4}.items(), 2):
        plate(cells, load).save(f"runs/run_{number}.vtu")
    Path("runs/runs.csv").write_text(TABLE)
    return Path("runs")


def values_of(study, name):
    return [study.run(index).values[name].item() for index in range(len(study))]


@pytest.mark.parametrize("sources", ["runs", "runs/*.vtu", "runs/*", [f"runs/run_{n}.vtu" for n in (1, 2, 10)]])
def test_runs_are_joined_to_their_rows(runs, sources):
    study = multiop.read(sources, table="runs/runs.csv", inputs="k", params=["load", "steel"], outputs=["u", "drag"])
    assert isinstance(study, MeshData) and study.names == ["run_1", "run_2", "run_10"]
    assert [(v.name, v.role, v.location, v.components, v.categories, v.units) for v in study.task.variables] == [
        ("k", "input", "cells", 1, (), None),
        ("load", "param", "run", 1, (), "N"),
        ("steel", "param", "run", 1, ("a", "b"), None),
        ("u", "output", "points", 3, (), None),
        ("drag", "output", "run", 1, (), None),
    ]
    assert [values_of(study, name) for name in ("load", "steel", "drag")] == [[1, 2, 4], [0, 1, 1], [0.1, 0.2, 0.4]]
    run = study.run(2)
    np.testing.assert_array_equal(run.values["u"], run.mesh.grid.points[None] * [1, 2, 3])


def test_a_table_whose_columns_are_not_named_gives_them_all(runs):
    study = read_meshes(runs, table=runs / "runs.csv", outputs="T")
    assert [v.name for v in study.task.with_role("param")] == ["load [N]", "steel", "drag"]
    assert not read_meshes(runs, table=runs / "runs.csv", outputs="drag").task.with_role("param")


def test_rows_may_hold_only_the_numbers_of_the_runs(runs):
    Path("numbers.csv").write_text("case,grade\n10,1.10\n1,1.1\n")
    study = read_meshes(runs, table="numbers.csv", params="grade", labels="grade", outputs="T")
    assert (study.task.variables[0].categories, values_of(study[[2, 0]], "grade")) == (("1.1", "1.10"), [1, 0])
    with pytest.raises(UnusableRunError, match=r"'run_2' cannot be used: it has no row in 'numbers\.csv'"):
        study.run(1)


@pytest.mark.parametrize(
    "table",
    [
        "no,load,file\n1,30,run_10.vtu\n2,10,run_1.vtu\n10,20,run_2.vtu\n",
        "no,load,file\n1,30,runs/run_10.vtu\n2,10,runs/run_1.vtu\n3,20,runs/run_2.vtu\n",
        "no,load,case\n1,30,10\n2,10,1\n3,20,2\n",
        "load,file\n10,run_1\n20,run_2\n30,run_10\n",
    ],
)
def test_the_names_of_the_runs_may_stand_in_any_column(runs, table):
    Path("later.csv").write_text(table)
    study = read_meshes(runs, table="later.csv", outputs="T")
    assert [v.name for v in study.task.with_role("param")] == ["load"] and values_of(study, "load") == [10, 20, 30]


def test_a_column_that_mentions_other_runs_does_not_name_them(runs):
    Path("restarts.csv").write_text("run,load,restart\n1,10,none\n2,20,run_1\n10,30,run_2\n")
    assert values_of(read_meshes(runs, table="restarts.csv", params="load", outputs="T"), "load") == [10, 20, 30]
    with pytest.raises(MultiopError, match=r"'run' and 'restart' .* both name the runs"):
        read_meshes(runs / "run_1.vtu", table="restarts.csv", params="load", outputs="T")


def test_a_first_column_that_rises_by_one_is_a_parameter(runs):
    Path("angles.csv").write_text("angle,file\n0,run_1\n1,run_2\n2,run_10\n")
    assert values_of(read_meshes(runs, table="angles.csv", outputs="T"), "angle") == [0, 1, 2]


def test_files_of_one_name_are_called_by_their_folders(tmp_path):
    for name in ("aoa_1.5", "aoa_2"):
        (tmp_path / name / "out").mkdir(parents=True)
        plate().save(tmp_path / name / "out" / "result.vtu")
    pv.Sphere().save(tmp_path / "geometry.stl")
    (tmp_path / "runs.csv").write_text("case,angle\naoa_2,2\naoa_1.5,1.5\n")
    study = read_meshes(tmp_path, table=tmp_path / "runs.csv", outputs="T")
    assert (study.names, values_of(study, "angle")) == (["aoa_1.5", "aoa_2"], [1.5, 2])


def changed(**point_data):
    grid = plate()
    del grid.point_data["T"]
    grid.point_data.update(point_data)
    return grid


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        (changed(), "no field 'T', but only 'k', 'u'"),
        (changed(T=np.r_[np.inf, np.ones(15)]), "1 of the 16 values of its 'T' are not finite"),
        (changed(T=-np.ones(16)), "no logarithm"),
        (pv.UnstructuredGrid(), "is empty"),
    ],
)
def test_a_faulty_run_is_named_even_if_it_is_the_first(runs, grid, cause):
    grid.save(runs / "run_1.vtu")
    study = read_meshes(runs, outputs="T", log="T")
    with pytest.raises(UnusableRunError, match=f"'run_1' cannot be used: .*{cause}") as raised:
        study.run(0)
    assert pickle.loads(pickle.dumps(raised.value)).name == "run_1"
    assert study.run(1).values["T"].max() == 3


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("run_2,,b,0.2", "'load' is blank"),
        ("run_2,2,b,0.2\nrun_2,3,b,0.2", "has 2 rows"),
        ("run_2,2,b,diverged", "drag"),
    ],
)
@pytest.mark.filterwarnings("ignore::multiop.errors.MultiopWarning")
def test_a_faulty_row_spoils_only_its_run(runs, row, cause):
    (runs / "runs.csv").write_text(TABLE.replace("run_2,2,b,0.2", row))
    study = read_meshes(runs, table=runs / "runs.csv", params="load", outputs="drag")
    with pytest.raises(UnusableRunError, match=f"run_2.*{cause}"):
        study.run(1)
    assert values_of(study[::2], "drag") == [0.1, 0.4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outputs": "t"}, "no variable 't' in the run 'run_1'. Did you mean 'T'"),
        ({}, "No output is named.*'k', 'T', 'u'"),
        ({"outputs": "T", "params": "load"}, "usually come from a table"),
        ({"outputs": "T", "params": "run", "table": "runs/runs.csv"}, "names the runs"),
        ({"outputs": "steel", "table": "runs/runs.csv"}, "holds labels"),
        ({"outputs": "T:t"}, "no output field at several times"),
        ({"outputs": "T:sample,x"}, "needs no dimensions"),
        ({"outputs": "T", "inputs": "T"}, "named twice"),
        ({"outputs": "T", "params": {"load": [1, 2]}}, "one for each of the 3 meshes"),
        ({"outputs": "T", "coords": "x"}, "brings its own coordinates"),
    ],
)
def test_a_mistake_is_explained(runs, arguments, message):
    with pytest.raises(MultiopError, match=message):
        multiop.read("runs/*.vtu", **arguments)


def test_a_table_of_other_runs_is_refused(runs):
    Path("other.csv").write_text("name,load\nalpha,1\nbeta,2\n")
    with pytest.raises(MultiopError, match=r"no row for 'run_1'.*was tried, 'name'"):
        read_meshes(runs, table="other.csv", outputs="T")


@pytest.mark.parametrize("read", [multiop.read, multiop.OperatorData])
def test_meshes_in_memory_take_parameters_from_a_dict_or_their_field_data(read):
    grids = [plate(load=load) for load in (1, 2)]
    study = read(grids, params={"load": [1, 2], "direction": [[0, 1, 0], [1, 0, 0]]}, outputs="T")
    assert study.names == ["mesh_0", "mesh_1"] and study.run(1).values["direction"].tolist() == [[[1, 0, 0]]]
    for grid, steel in zip(grids, "ba", strict=True):
        grid.field_data.update({"steel": [steel], "peak": [grid["T"].max()]})
    study = read(grids, params="steel", outputs="peak")
    assert (values_of(study, "steel"), values_of(study, "peak")) == ([1, 0], [1.5, 3])
    with pytest.raises(MultiopError, match="each have their own mesh"):
        study.save("all.nc")


def test_an_output_may_lie_on_one_boundary():
    grid = plate()
    study = read_meshes(pv.MultiBlock({"plate": grid, "right": edge(grid, 1)}), outputs="right/T")
    assert (study.task.variables[0].boundary, study.run(0).values["right/T"].ravel().tolist()) == ("right", [1.5] * 4)
    with pytest.raises(UnusableRunError, match="no boundary 'right'"):
        meshes_for(study.task, grid, with_outputs=False).run(0)


def test_times_are_an_axis_only_on_request_and_other_steps_are_interpolated(tmp_path):
    for number, times in enumerate([(0, 1), (0, 1, 2), (0, 1, 2), (0, 0.5, 2.5)]):
        write_series(tmp_path / f"run_{number}.pvd", {time: plate(load=1 + time) for time in times})
    steady = read_meshes(tmp_path, outputs="T")
    assert (steady.task.times, steady.run(3).values["T"][:, 0, 0].tolist()) == ((), [1.75])
    study = read_meshes(tmp_path, inputs="T[0]", outputs="T:t")
    assert study.task == read_meshes(tmp_path, inputs="T[0]", outputs="T", times=True).task
    assert study.task.times == (0, 1, 2)
    for index in (1, 3):
        np.testing.assert_allclose(study.run(index).values["T"][:, 0, 0], [0.5, 1, 1.5])
        assert study.run(index).values["T[0]"][:, 0, 0].tolist() == [0.5]
    with pytest.raises(UnusableRunError, match="from the time 0 to 1, but is needed from 0 to 2"):
        study.run(0)
    assert list(meshes_for(study.task, plate(), with_outputs=False).run(0).values) == ["T[0]"]


def test_new_meshes_take_given_values_before_those_of_the_table(runs):
    task = read_meshes(runs, table=runs / "runs.csv", params=["load", "steel"], outputs=["T", "drag"]).task
    bare = plate()
    bare.clear_data()
    new = meshes_for(task, [bare, bare], params={"load": "3", "steel": ["b", "c"]}, with_outputs=False)
    assert {name: values.item() for name, values in new.run(0).values.items()} == {"load": 3, "steel": 1}
    with pytest.raises(UnusableRunError, match="'steel' is 'c', and not any of 'a', 'b'"):
        new.run(1)
    Path("new.csv").write_text("run,load [kN],steel\nrun_2,2,b\n")
    with pytest.warns(MultiopWarning, match="converted"):
        new = meshes_for(task, runs / "run_2.vtu", table="new.csv", params={"steel": "a"}, with_outputs=False)
    assert (values_of(new, "load"), values_of(new, "steel")) == ([2000], [0])
    with pytest.raises(MultiopError, match="no parameter 'lod'"):
        meshes_for(task, bare, params={"lod": 1}, with_outputs=False)
    with pytest.raises(UnusableRunError, match="no value of 'load'"):
        meshes_for(task, bare, with_outputs=False).run(0)


def test_a_study_keeps_no_run_in_memory(tmp_path):
    for number in range(12):
        plate(60).save(tmp_path / f"run_{number}.vtu")
    study = read_meshes(tmp_path, outputs="u")
    one_run = study.run(0).values["u"].nbytes
    tracemalloc.start()
    for index in range(len(study)):
        study.run(index)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * one_run and len(pickle.dumps(study)) < 5000


@pytest.mark.parametrize("table", ["run,speed\nrun_3,3\nrun_1,1\nrun_2,2\n", "speed,run\n3,run_3\n1,run_1\n2,run_2\n"])
def test_a_table_serves_a_folder_of_plain_tables_too(tmp_path, table):
    x = np.linspace(0, 1, 5)
    for speed in (1, 2, 3):
        np.savetxt(tmp_path / f"run_{speed}.csv", np.c_[x, speed * x], delimiter=",", header="x,p", comments="")
    (tmp_path / "runs.csv").write_text(table)
    for sources in (tmp_path, tmp_path / "*.csv"):
        data = multiop.read(sources, table=tmp_path / "runs.csv", params="speed", coords="x", outputs="p").dataset
        np.testing.assert_allclose(data["p"], np.outer(data["speed"], x))
        assert data["speed"].values.tolist() == [1, 2, 3]
