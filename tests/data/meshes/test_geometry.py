import numpy as np
import pytest

from multiop.data.meshes.geometry import places, shape_of
from multiop.data.meshes.mesh import Mesh
from multiop.data.meshes.shape import HOLES, OUTER
from multiop.errors import MultiopError

pv = pytest.importorskip("pyvista")


def shape(grid, **boundaries):
    return shape_of(mesh(grid, **boundaries))


def mesh(grid, **boundaries):
    named = {name: part.cast_to_unstructured_grid() for name, part in boundaries.items()}
    return Mesh("part", grid.cast_to_unstructured_grid(), named)


def block(*counts, origin=(0, 0, 0), spacing=(1, 1, 1)):
    image = pv.ImageData(dimensions=[count + 1 for count in counts], origin=origin, spacing=spacing)
    return image.cast_to_structured_grid().cast_to_unstructured_grid()


def hollow(grid):
    """Remove the cell in the middle."""
    distances = np.linalg.norm(grid.cell_centers().points - grid.center, axis=1)
    return grid.extract_cells(np.flatnonzero(distances > distances.min()))


def from_cells(kind, cells, points):
    points = np.asarray(points, dtype=float)
    cells = np.asarray(cells)
    listed = np.c_[np.full(len(cells), cells.shape[1]), cells].ravel()
    return pv.UnstructuredGrid(listed, np.full(len(cells), kind), np.pad(points, [(0, 0), (0, 3 - points.shape[1])]))


def shuffled(grid, reversal):
    """Renumber the points and cells, and turn half of the cells inside out."""
    rng = np.random.default_rng(0)
    order = rng.permutation(grid.n_points)
    cells = rng.permutation(np.argsort(order)[grid.cell_connectivity.reshape(grid.n_cells, -1)])
    cells[::2] = cells[::2][:, reversal]
    return from_cells(grid.celltypes[0], cells, grid.points[order]), order


def loop(radius, centre=(0, 0), count=60):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    points = centre + radius * np.c_[np.cos(angles), np.sin(angles)]
    return from_cells(pv.CellType.LINE, np.c_[np.arange(count), np.roll(np.arange(count), 1)], points)


def enclosed(facets):
    """The divergence theorem's volume, which is right only if every normal points outward."""
    return facets.measures @ (facets.centres * facets.normals).sum(axis=1) / facets.normals.shape[1]


def quadratic(grid):
    from vtkmodules.vtkFiltersGeometry import vtkLinearToQuadraticCellsFilter

    conversion = vtkLinearToQuadraticCellsFilter()
    conversion.SetInputData(grid)
    conversion.Update()
    return pv.wrap(conversion.GetOutput())


def polyhedral(grid):
    faces = [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    cells = [[31, 6, *np.c_[np.full(6, 4), cell[faces]].ravel()] for cell in grid.cell_connectivity.reshape(-1, 8)]
    return pv.UnstructuredGrid(np.ravel(cells), np.full(len(cells), pv.CellType.POLYHEDRON), grid.points)


def unjoined(grid):
    return grid.separate_cells()


def tetrahedral(grid):
    return grid.triangulate()


@pytest.mark.parametrize(
    "convert", [pv.UnstructuredGrid, tetrahedral, quadratic, lambda g: quadratic(tetrahedral(g)), polyhedral, unjoined]
)
def test_a_volume_has_its_size_its_skin_and_its_cavity(convert):
    found = shape(convert(hollow(block(3, 3, 5))))
    assert (found.axes, found.cell_dimension) == ((0, 1, 2), 3)
    assert found.cell_measures.sum() == pytest.approx(44)
    assert found.point_measures.sum() == pytest.approx(44)
    assert found.surface[OUTER].measures.sum() == pytest.approx(78)
    assert (enclosed(found.surface[OUTER]), enclosed(found.surface[HOLES])) == pytest.approx((45, -1))


@pytest.mark.parametrize("convert", [pv.UnstructuredGrid, tetrahedral, quadratic, unjoined])
@pytest.mark.parametrize("axis", range(3))
def test_a_flat_mesh_is_a_plane_region(axis, convert):
    found = shape(convert(hollow(block(*np.insert([3, 5], axis, 0), origin=(7, 7, 7)))))
    assert (found.axes, found.cell_dimension) == (tuple(np.delete(range(3), axis)), 2)
    assert found.cell_measures.sum() == pytest.approx(14)
    assert found.surface[OUTER].measures.sum() == pytest.approx(16)
    assert (enclosed(found.surface[OUTER]), enclosed(found.surface[HOLES])) == pytest.approx((15, -1))


@pytest.mark.parametrize("convert", [pv.UnstructuredGrid, polyhedral])
def test_a_single_layer_of_cells_is_the_plane_region_that_it_sweeps(convert):
    slab = hollow(block(3, 5, 1, spacing=(1, 1, 0.25)))
    skin = slab.extract_surface(algorithm=None)
    x, _, z = skin.cell_centers().points.T
    named = {"inlet": skin.extract_cells(x == 0), "sides": skin.extract_cells(z != 0.125)}
    case = mesh(convert(slab), **named)
    found, flat = shape_of(case), shape(hollow(block(3, 5, 0)))
    assert (found.axes, found.cell_dimension, list(found.named)) == ((0, 1), 2, ["inlet"])
    np.testing.assert_allclose(found.cell_measures, flat.cell_measures)
    for group in (OUTER, HOLES):
        np.testing.assert_array_equal(found.surface[group].corners, flat.surface[group].corners)
    np.testing.assert_allclose(found.named["inlet"].normals, np.tile([-1, 0], (5, 1)))
    centres, measures = places(found, case, "cells", "inlet")
    np.testing.assert_allclose(centres, named["inlet"].cell_centers().points[:, :2])
    np.testing.assert_allclose(measures, 1)
    assert places(found, case, "points", "inlet")[1].sum() == pytest.approx(5)
    assert places(found, case, "cells", "sides")[1].sum() == pytest.approx(28)


def test_a_thin_part_of_tetrahedra_or_with_sloping_sides_stays_a_volume():
    sloping = block(3, 3, 1)
    sloping.points[:, 0] += 0.3 * sloping.points[:, 2]
    assert shape(sloping).axes == shape(tetrahedral(block(3, 3, 1))).axes == (0, 1, 2)


@pytest.mark.parametrize(
    ("grid", "reversal"),
    [
        (hollow(block(3, 3, 3)), [4, 5, 6, 7, 0, 1, 2, 3]),
        (tetrahedral(hollow(block(3, 3, 3))), [1, 0, 2, 3]),
        (hollow(block(3, 3, 0)), [3, 2, 1, 0]),
        (pv.Sphere(theta_resolution=8, phi_resolution=8).cast_to_unstructured_grid(), [1, 0, 2]),
        (loop(1), [1, 0]),
    ],
)
def test_numbering_and_winding_change_nothing(grid, reversal):
    other, order = shuffled(grid, reversal)
    first, second = shape(grid), shape(other)
    np.testing.assert_allclose(first.point_measures[order], second.point_measures, rtol=1e-6)
    assert enclosed(second.surface[OUTER]) > 0
    for group, facets in first.surface.items():
        np.testing.assert_array_equal(facets.corners, second.surface[group].corners)
        np.testing.assert_array_equal(facets.normals, second.surface[group].normals)


def test_separate_bodies_are_all_outer_even_within_a_hole():
    found = shape(hollow(block(3, 3, 0)) + block(1, 1, 0, origin=(1.25, 1.25, 0), spacing=(0.5, 0.5, 1)))
    assert (enclosed(found.surface[OUTER]), enclosed(found.surface[HOLES])) == pytest.approx((9.25, -1))


@pytest.mark.parametrize("depth", [0, 2])
def test_hanging_nodes_make_no_boundary(depth):
    found = shape(block(2, 2, depth) + block(4, 4, 2 * depth, origin=(2, 0, 0), spacing=(0.5, 0.5, 0.5)))
    assert list(found.surface) == [OUTER]
    assert found.surface[OUTER].measures.sum() == pytest.approx(40 if depth else 12)


def test_curved_cells_are_followed_through_their_middle_nodes():
    angles = np.arange(8) * np.pi / 4
    rim = np.c_[np.cos(angles), np.sin(angles)]
    cells = [[8, 2 * i, (2 * i + 2) % 8, 9 + i, 2 * i + 1, 9 + (i + 1) % 4] for i in range(4)]
    disc = shape(from_cells(pv.CellType.QUADRATIC_TRIANGLE, cells, np.r_[rim, [[0, 0]], rim[::2] / 2]))
    assert enclosed(disc.surface[OUTER]) == pytest.approx(2 * 2**0.5)


@pytest.mark.parametrize("make", [loop, lambda radius, centre=(0, 0): pv.Sphere(radius=radius, center=(*centre, 0))])
def test_the_inner_wall_of_a_hollow_body_faces_its_cavity(make):
    unit = enclosed(shape(make(1)).surface[OUTER])
    found = shape(make(2) + make(1) + make(1, (5, 0)))
    assert list(found.surface) == [OUTER]
    assert found.cell_dimension == len(found.axes) - 1
    assert enclosed(found.surface[OUTER]) == pytest.approx(unit * 2 ** len(found.axes), rel=1e-5)


@pytest.mark.parametrize("curvature", [-0.02, 0.02])
def test_a_shallow_shell_faces_the_same_way_whether_it_sags_or_bulges(curvature):
    shell = block(4, 4, 0)
    shell.points[:, 2] = curvature * (shell.points[:, 0] - 2) ** 2
    assert (shape(shuffled(shell, [3, 2, 1, 0])[0]).surface[OUTER].normals[:, 2] > 0.9).all()


def test_marker_cells_and_loose_nodes_are_no_part_of_the_body():
    plate = block(2, 2, 0)
    cells = np.r_[2, 0, 1, plate.cells]
    marked = pv.UnstructuredGrid(cells, np.r_[pv.CellType.LINE, plate.celltypes], np.r_[plate.points, [[9, 9, 9]]])
    found = shape(marked)
    assert found.axes == (0, 1)
    np.testing.assert_allclose(found.cell_measures, [0, 1, 1, 1, 1])
    assert found.point_measures[-1] == 0
    np.testing.assert_array_equal(found.surface[OUTER].corners, shape(plate).surface[OUTER].corners)


def test_named_faces_and_sets_of_nodes_face_outward():
    part = block(2, 2, 2)
    end = shuffled(block(0, 2, 2, origin=(2, 0, 0)), [3, 2, 1, 0])[0]
    found = shape(part, faces=end, nodes=pv.PolyData(end.points), corner=pv.PolyData(end.points[:1]), region=part)
    assert list(found.named) == ["faces", "nodes", "corner"]
    for name in ("faces", "nodes"):
        np.testing.assert_allclose(found.named[name].measures @ found.named[name].normals, [4, 0, 0])
    assert found.named["corner"].corners.shape == (1, 1, 3)


@pytest.mark.parametrize("has_vertices", [False, True])
def test_a_point_cloud_is_its_own_boundary(has_vertices):
    points = np.c_[np.random.default_rng(0).random((20, 2)), np.zeros(20)]
    grid = pv.PolyData(points).cast_to_unstructured_grid() if has_vertices else pv.UnstructuredGrid()
    grid.points = points
    found = shape_of(Mesh("cloud", grid))
    assert (found.axes, found.cell_dimension, found.surface[OUTER].corners.shape) == ((0, 1), 0, (20, 1, 2))
    np.testing.assert_array_equal(found.points, points[:, :2])
    assert not found.surface[OUTER].normals.any()
    assert found.point_measures.sum() == found.surface[OUTER].measures.sum() == 20


def test_a_curve_in_space_has_lengths_and_no_normals():
    found = shape(pv.lines_from_points(np.array([[0.0, 0, 0], [1, 0, 0], [1, 2, 0], [1, 2, 3]])))
    assert (found.axes, found.cell_dimension, found.surface[OUTER].measures.sum()) == ((0, 1, 2), 1, 6)
    assert not found.surface[OUTER].normals.any()


def test_the_mesh_is_left_as_it_was():
    part = mesh(block(2, 2, 2))
    shape_of(part)
    assert not part.grid.array_names


def test_a_mesh_without_a_shape_is_refused():
    broken, collapsed = block(2, 2, 2), block(2, 2, 0)
    broken.points[3, 1] = np.nan
    collapsed.points[:] = 0
    for grid, cause in ((pv.UnstructuredGrid(), "no points"), (broken, "not finite"), (collapsed, "no size")):
        with pytest.raises(MultiopError, match=cause):
            shape_of(Mesh("part", grid))
    part = mesh(block(2, 2, 0), inlet=block(0, 2, 0))
    with pytest.raises(MultiopError, match="Did you mean 'inlet'"):
        places(shape_of(part), part, "cells", "inlt")
