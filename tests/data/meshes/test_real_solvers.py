import shutil

import numpy as np
import pytest
from mesh_files import outer_area, solve, write_cavity, write_deck

from multiop import MultiopError
from multiop.data.meshes.files import open_mesh
from multiop.data.meshes.study import UnusableRunError, meshes_for, read_meshes


@pytest.fixture(scope="module")
def solved_cavity(tmp_path_factory):
    case = write_cavity(tmp_path_factory.mktemp("cases") / "cavity")
    solve(case, "blockMesh")
    solve(case, "icoFoam")
    return case


@pytest.fixture
def cavity(solved_cavity, tmp_path):
    return shutil.copytree(solved_cavity, tmp_path / "run_1")


def remove(case, *names):
    for name in names:
        shutil.rmtree(case / name)


def test_calculix_stretches_a_bar_by_hookes_law(tmp_path):
    write_deck(tmp_path / "run_1.inp")
    solve(tmp_path, "ccx", "run_1")
    write_deck(tmp_path / "run_2.inp")
    study = read_meshes(tmp_path, outputs=["DISP", "STRESS"])
    run = study.run(0)
    np.testing.assert_allclose(run.values["DISP"][0, :, 0], 5 / 1000 * run.mesh.grid.points[:, 0], atol=1e-8)
    np.testing.assert_allclose(run.values["STRESS"][0], [[5, 0, 0, 0, 0, 0]] * 8, atol=1e-3)
    with pytest.raises(UnusableRunError, match=r"run_2.* no field 'DISP'"):
        study.run(1)
    assert meshes_for(study.task, tmp_path / "run_2.inp", with_outputs=False).run(0).mesh.grid.n_points == 8


def test_a_binary_case_is_read_and_not_written_to(cavity, capfd):
    before = {path: path.stat().st_mtime_ns for path in cavity.rglob("*")}
    mesh = open_mesh(cavity)
    assert {path: path.stat().st_mtime_ns for path in cavity.rglob("*")} == before
    assert (mesh.name, mesh.times, mesh.grid.n_cells) == ("run_1", (0, 0.1, 0.2), 30)
    assert {name: part.n_cells for name, part in mesh.boundaries.items()} == {"lid": 6, "walls": 16, "sides": 60}
    assert {field.location for field in mesh.fields.values()} == {"cells"}
    np.testing.assert_array_equal(mesh.fields["lid/U"].values[-1], [[1, 0, 0]] * 6)
    under_lid = mesh.grid.cell_centers().points[:, 1] > 0.8
    assert (mesh.fields["U"].values[-1, under_lid, 0] > 0).all() and not mesh.fields["U"].values[0].any()
    assert capfd.readouterr() == ("", "")


def test_a_decomposed_case_equals_the_whole_one(cavity):
    whole = open_mesh(cavity)
    solve(cavity, "decomposePar", "-time", "0:")
    remove(cavity, "0.1", "0.2")
    joined = open_mesh(cavity)
    assert (joined.times, joined.fields.keys()) == (whole.times, whole.fields.keys())
    np.testing.assert_array_equal(joined.grid.points, whole.grid.points)
    for name in ("U", "p", "walls/p"):
        np.testing.assert_allclose(joined.fields[name].values, whole.fields[name].values, atol=1e-6)

    remove(cavity, "constant/polyMesh")
    pieces = open_mesh(cavity)
    assert (pieces.grid.n_points, outer_area(pieces.grid)) == (whole.grid.n_points, pytest.approx(2.4))
    np.testing.assert_allclose(np.sort(pieces.fields["p"].values[-1], 0), np.sort(whole.fields["p"].values[-1], 0))


def test_an_unsolved_case_can_be_predicted_for_but_not_learned_from(cavity):
    unsolved = shutil.copytree(cavity, cavity.with_name("run_0"))
    remove(unsolved, "0.1", "0.2")
    study = read_meshes(cavity.parent, outputs=["U", "walls/p"])
    assert study.run(1).values["walls/p"].shape == (1, 16, 1)
    with pytest.raises(UnusableRunError, match=r"run_0.* was not solved"):
        study.run(0)
    remove(unsolved, "0")
    assert meshes_for(study.task, unsolved, with_outputs=False).run(0).mesh.boundaries["walls"].n_cells == 16
    remove(unsolved, "constant/polyMesh")
    with pytest.raises(MultiopError, match="has no mesh"):
        open_mesh(unsolved)


def test_a_field_that_is_cut_short_is_missing(cavity, capfd):
    task = read_meshes(cavity, outputs="p").task
    (cavity / "0.2/p").write_bytes((cavity / "0.2/p").read_bytes()[:-400])
    with pytest.raises(UnusableRunError, match="no field 'p'"):
        meshes_for(task, cavity, with_outputs=True).run(0)
    assert capfd.readouterr() == ("", "")


def test_an_export_to_vtk_equals_the_case(cavity):
    solve(cavity, "foamToVTK")
    case, export = open_mesh(cavity), open_mesh(cavity / "VTK")
    assert export.times == case.times
    for name in ("U", "p", "walls/p"):
        np.testing.assert_allclose(export.fields[name].values, case.fields[name].values, atol=1e-6)


def test_an_export_to_fluent_has_each_cell_once(cavity):
    solve(cavity, "foamMeshToFluent")
    mesh = open_mesh(cavity / "fluentInterface")
    assert (mesh.grid.n_cells, abs(mesh.grid.volume)) == (30, pytest.approx(0.1))
