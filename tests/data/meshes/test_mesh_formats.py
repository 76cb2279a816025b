import shutil
import subprocess
import sys

import numpy as np
import paths
import pytest
from mesh_files import CUBE_DECK, edge, outer_area, plate, pv, write_deck, write_series

from multiop import MultiopError, MultiopWarning
from multiop.data.meshes.dispatch import format_among
from multiop.data.meshes.files import as_mesh, open_mesh
from multiop.data.meshes.lookup import field_of, numbers_of

PUBLIC = paths.SHARED / "meshes" / "solver-files"
needs_public_files = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public meshes are not beside the checkout")

GMSH_2 = """\
$MeshFormat
2.2 0 8
$EndMeshFormat
$PhysicalNames
1
1 1 "left"
$EndPhysicalNames
$Nodes
4
1 0 0 0
2 1 0 0
3 1 1 0
4 0 1 0
$EndNodes
$Elements
5
1 1 2 1 1 4 1
2 1 2 5 2 2 3
3 2 2 8 1 1 2 3
4 2 2 8 1 1 3 4
5 2 2 9 1 1 3 4
$EndElements
"""
TECPLOT = """\
VARIABLES = "X", "Y", "P", "Q"
ZONE T="fluid", N=4, E=2, ZONETYPE=FETRIANGLE, DATAPACKING=BLOCK, VARLOCATION=([4]=CELLCENTERED), SOLUTIONTIME=1
0 1 1 0
0 0 1 1
1 2 3 4
5 6
1 2 3
1 3 4
ZONE T="fluid", N=4, E=2, ZONETYPE=FETRIANGLE, DATAPACKING=BLOCK, VARLOCATION=([4]=CELLCENTERED), SOLUTIONTIME=2
VARSHARELIST=([1-2]=1), CONNECTIVITYSHAREZONE=1
2 4 6 8
7 8
"""


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".vtkhdf"])
def test_points_cells_and_fields_keep_their_order(suffix, tmp_path):
    grid = plate()
    grid.save(tmp_path / f"run{suffix}")
    mesh = open_mesh(tmp_path / f"run{suffix}")
    assert (mesh.name, mesh.times, mesh.grid.array_names) == ("run", (), [])
    np.testing.assert_array_equal(mesh.grid.points, grid.points)
    np.testing.assert_array_equal(mesh.grid.cell_connectivity, grid.cell_connectivity)
    assert {name: field.location for name, field in mesh.fields.items()} == {"T": "points", "u": "points", "k": "cells"}
    np.testing.assert_array_equal(mesh.fields["u"].values, grid["u"][None])
    np.testing.assert_array_equal(mesh.fields["k"].values, grid["k"][None, :, None])


@pytest.mark.parametrize("suffix", [".stl", ".ply", ".vtp", ".obj"])
def test_a_surface_is_closed(suffix, tmp_path):
    pv.Cube().triangulate().save(tmp_path / f"cube{suffix}")
    grid = open_mesh(tmp_path / f"cube{suffix}").grid
    assert (grid.n_cells, grid.area) == (12, pytest.approx(6))


def test_a_dataset_is_not_changed_and_its_fields_are_copies():
    grid = plate()
    grid.point_data["k"] = grid["T"]
    grid.field_data["load"] = [2.0]
    before = grid.copy()
    mesh = as_mesh(grid, "given")
    assert grid == before
    grid.point_data["T"][:] = 0
    assert mesh.fields["T"].values.min() == 0.5
    assert (mesh.name, mesh.fields["k"].location, mesh.fields["k_points"].location) == ("given", "cells", "points")
    assert numbers_of(mesh) == {"load": 2.0}


def test_points_without_cells_are_read():
    cloud = pv.PointSet(np.random.default_rng(0).random((5, 3)))
    cloud["power"] = np.arange(5.0)
    mesh = as_mesh(cloud)
    np.testing.assert_array_equal(mesh.grid.points, cloud.points)
    assert mesh.fields["power"].values.ravel().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("is_saved", [False, True])
def test_blocks_are_joined_and_those_of_lower_dimension_are_boundaries(is_saved, tmp_path):
    left, right = plate(2), plate(2).translate((1, 0, 0))
    del right.cell_data["k"]
    wall = edge(left, 0)
    wall.cell_data["flux"] = [1.0, 2.0]
    source = pv.MultiBlock({"a": left, "b": right, "boundary": pv.MultiBlock({"wall": wall})})
    if is_saved:
        source.save(tmp_path / "run.vtm")
    mesh = as_mesh(tmp_path / "run.vtm" if is_saved else source)
    assert (mesh.grid.n_points, mesh.grid.n_cells, list(mesh.boundaries)) == (15, 8, ["wall"])
    assert "k" not in right.cell_data
    assert np.isnan(mesh.fields["k"].values.ravel()).tolist() == [False] * 4 + [True] * 4
    assert (mesh.fields["wall/flux"].boundary, mesh.fields["wall/flux"].values.ravel().tolist()) == ("wall", [1, 2])
    np.testing.assert_allclose(field_of(mesh, "wall/u_y").values[0, :, 0], 2 * mesh.boundaries["wall"].points[:, 1])


def test_polyhedra_survive_joining():
    faces = [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    stream = [6, *(number for face in faces for number in (4, *face))]
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1.0]])
    cube = pv.UnstructuredGrid([len(stream), *stream], [pv.CellType.POLYHEDRON], corners)
    grid = as_mesh(pv.MultiBlock([cube, cube.translate((1, 0, 0))])).grid
    assert (grid.n_points, grid.volume, outer_area(grid)) == (12, pytest.approx(2), pytest.approx(10))


def test_parallel_pieces_leave_no_seam_and_no_ghosts(tmp_path):
    whole = pv.ImageData(dimensions=(5, 2, 2)).cast_to_unstructured_grid()
    for number, (cells, ghosts) in enumerate([([0, 1, 2], [0, 0, 1]), ([1, 2, 3], [1, 0, 0])]):
        piece = whole.extract_cells(cells)
        piece.clear_data()
        piece.cell_data["vtkGhostType"] = np.array(ghosts, np.uint8)
        piece.save(tmp_path / f"piece_{number}.vtu")
    (tmp_path / "run.pvtu").write_text(
        '<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid GhostLevel="1">'
        '<PCellData><PDataArray type="UInt8" Name="vtkGhostType"/></PCellData>'
        '<PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>'
        '<Piece Source="piece_0.vtu"/><Piece Source="piece_1.vtu"/></PUnstructuredGrid></VTKFile>'
    )
    mesh = open_mesh(tmp_path)
    assert (mesh.grid.n_points, mesh.grid.n_cells, outer_area(mesh.grid), mesh.fields) == (20, 4, pytest.approx(18), {})


def test_a_series_has_its_times_in_order(tmp_path):
    grids = {2.0: plate(load=3), 0.5: plate(load=1), 1.0: plate(load=2)}
    del grids[0.5].cell_data["k"]
    path = write_series(tmp_path / "run.pvd", grids)
    mesh = open_mesh(path)
    assert mesh.times == (0.5, 1.0, 2.0)
    assert mesh.fields["T"].values[:, 0, 0].tolist() == [0.5, 1.0, 1.5]
    assert np.isnan(mesh.fields["k"].values[:, 0, 0]).tolist() == [True, False, False]
    last = open_mesh(path, times="last", fields=["T"])
    assert (last.times, list(last.fields), last.fields["T"].values.shape) == ((2.0,), ["T"], (1, 16, 1))


def test_times_before_a_new_mesh_are_left_out(tmp_path):
    path = write_series(tmp_path / "run.pvd", {0: plate(2), 1: plate(3), 2: plate(3)})
    with pytest.warns(MultiopWarning, match="made anew at the time 1"):
        mesh = open_mesh(path)
    assert (mesh.times, mesh.fields["T"].values.shape) == ((1, 2), (2, 16, 1))


def test_a_deck_has_its_sets_and_surfaces_as_boundaries(tmp_path):
    mesh = open_mesh(write_deck(tmp_path / "cube.inp"))
    assert mesh.grid.points[:2].tolist() == [[2, 0, 0], [0, 0, 0]]
    assert (mesh.grid.n_points, mesh.grid.volume, mesh.fields) == (8, pytest.approx(2), {})
    assert {name: (part.area, part.center[0]) for name, part in mesh.boundaries.items()} == {
        "HELD": (1, 0),
        "PULLED": (1, 2),
    }


def test_a_plane_deck_has_edges_as_boundaries(tmp_path):
    text = "*Node\n1,0,0\n2,1,0\n3,1,1\n4,0,1\n*Element, type=CPS3\n1,1,2,3\n2,1,3,4\n*Nset, nset=top\n3,4\n"
    (tmp_path / "plane.inp").write_text(text)
    assert open_mesh(tmp_path / "plane.inp").boundaries["TOP"].bounds == (0, 1, 1, 1, 0, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nodes.txt", "absent.txt", "includes .*absent.txt', which does not exist"),
        ("nodes.txt", "cube.inp", "depth of nesting"),
        ("17, 18", "17, 19", "a node that it lacks"),
        ("*STEP", "*INSTANCE, NAME=A\n1, 0, 0\n*STEP", "assembles or moves parts"),
    ],
)
def test_a_faulty_deck_is_refused(old, new, message, tmp_path):
    write_deck(tmp_path / "cube.inp").write_text(CUBE_DECK.replace(old, new))
    with pytest.raises(MultiopError, match=message):
        open_mesh(tmp_path / "cube.inp")


def test_gmsh_groups_are_boundaries_and_an_element_of_two_groups_counts_once(tmp_path):
    (tmp_path / "square.msh").write_text(GMSH_2)
    mesh = open_mesh(tmp_path / "square.msh")
    assert (mesh.grid.n_cells, mesh.grid.area, mesh.fields) == (2, 1, {})
    assert {name: part.bounds[:2] for name, part in mesh.boundaries.items()} == {"left": (0, 0), "5": (1, 1)}


def test_tecplot_zones_are_times(tmp_path):
    (tmp_path / "flow.dat").write_text(TECPLOT)
    mesh = open_mesh(tmp_path / "flow.dat")
    assert (mesh.times, mesh.grid.area, mesh.fields["Q"].location) == ((1, 2), 1, "cells")
    assert mesh.fields["P"].values[..., 0].tolist() == [[1, 2, 3, 4], [2, 4, 6, 8]]


def test_exodus_keeps_its_order_and_is_not_deformed(tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    import meshio

    points = np.array([[2, 0], [0, 0], [1, 1], [1, 0], [0, 1.0]])
    cells = [("quad", [[1, 3, 2, 4]]), ("triangle", [[3, 0, 2]])]
    fields = {"disp_x": points[:, 0] + 5, "disp_y": points[:, 1] + 7}
    meshio.write(tmp_path / "run.e", meshio.Mesh(points, cells, fields), "exodus")
    with pytest.raises(MultiopError, match="as meshio does"):
        open_mesh(shutil.copy(tmp_path / "run.e", tmp_path / "mixed.e"))
    with netcdf.Dataset(tmp_path / "run.e", "a") as file:
        file["eb_prop1"][:] = [1, 2]
        file.createVariable("vals_nod_var", "f8", ("time_step", "num_nod_var", "num_nodes"))[0] = list(fields.values())
        file.renameVariable("vals_nod_var1", "unused")
    mesh = open_mesh(tmp_path / "run.e")
    np.testing.assert_array_equal(mesh.grid.points[:, :2], points)
    assert mesh.grid.cell_connectivity.tolist() == [1, 3, 2, 4, 3, 0, 2]
    np.testing.assert_array_equal(field_of(mesh, "disp_y").values.ravel(), fields["disp_y"])


@pytest.mark.parametrize("name", ["a.vtu", "a.vtk", "a.vtp", "a.vtkhdf", "a.stl"])
@pytest.mark.parametrize("share", [0.05, 0.6])
def test_a_file_that_is_cut_short_is_an_error_and_nothing_is_logged(name, share, tmp_path, capfd):
    path = tmp_path / name
    (pv.Sphere() if name.endswith(("vtp", "stl")) else plate(20)).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(MultiopError, match=name):
        open_mesh(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".vtu", ".pvd", ".vtm", ".frd", ".cgns", ".xdmf", ".cas.h5", ".stl", ".vtkhdf"])
@pytest.mark.parametrize("text", ["", "no mesh\n"])
def test_a_file_of_something_else_is_an_error(suffix, text, tmp_path, capfd):
    (tmp_path / f"run{suffix}").write_text(text)
    with pytest.raises(MultiopError, match=f"run{suffix}"):
        open_mesh(tmp_path / f"run{suffix}")
    assert capfd.readouterr() == ("", "")


def test_an_empty_grid_and_a_missing_piece_are_errors(tmp_path):
    pv.UnstructuredGrid().save(tmp_path / "empty.vtu")
    with pytest.raises(MultiopError, match="is empty"):
        open_mesh(tmp_path / "empty.vtu")
    path = write_series(tmp_path / "run.pvd", {0: plate(), 1: plate()})
    (tmp_path / "run" / "1.vtu").unlink()
    with pytest.raises(MultiopError, match=r"needs the file .*1\.vtu"):
        open_mesh(path)


def test_tables_under_a_mesh_extension_are_no_meshes(tmp_path):
    for name in ("a.inp", "a.msh", "a.e", "a.case", "a.dat", "a.csv", "a.obj"):
        (tmp_path / name).write_text("x,p\n1,2\n")
        assert not format_among([tmp_path / name])
    assert not format_among([tmp_path])
    assert format_among([write_deck(tmp_path / "cube.inp")]) and format_among([tmp_path / "absent.VTU"])
    (tmp_path / "decks").mkdir()
    assert format_among([write_deck(tmp_path / "decks" / "cube.inp").parent])


@pytest.mark.slow
def test_without_the_extra_the_error_says_how_to_install_it(tmp_path):
    plate().save(tmp_path / "run.vtu")
    program = (
        "import sys; sys.modules['pyvista'] = sys.modules['vtkmodules'] = None\n"
        "from multiop.cli import main; main(['inspect', 'run.vtu'])"
    )
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, "pip install '.[mesh]'" in ended.stderr) == (2, True)


@needs_public_files
def test_binary_and_text_results_of_calculix_agree():
    text, binary = open_mesh(PUBLIC / "frd/tet10.frd"), open_mesh(PUBLIC / "frd/tet10_binary.frd")
    assert text.grid.celltypes.tolist() == [pv.CellType.QUADRATIC_TETRA]
    for name in ("DISP", "STRESS"):
        scale = abs(text.fields[name].values).max()
        np.testing.assert_allclose(binary.fields[name].values, text.fields[name].values, atol=1e-4 * scale)


@needs_public_files
def test_a_result_of_calculix_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "run.frd").write_bytes((PUBLIC / "frd/mesh.frd").read_bytes()[:100_000])
    with pytest.raises(MultiopError, match="lacks the last record"):
        open_mesh(tmp_path / "run.frd")
