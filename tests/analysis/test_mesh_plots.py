import numpy as np
import pytest
from matplotlib import colormaps

from multiop.analysis.plots.mesh_fields import plot_mesh_fields
from multiop.analysis.plots.raster import rasterise
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.errors import MultiopError

pv = pytest.importorskip("pyvista")


def holed(depth):
    grid = pv.ImageData(dimensions=(4, 4, depth + 1)).cast_to_unstructured_grid()
    return grid.extract_cells((grid.cell_centers().points[:, :2] != 1.5).any(axis=1))


def field(values, location="points", **more):
    return MeshField(np.asarray(values, dtype=float).reshape(1, len(values), -1), location, **more)


def colour_at(axis, x, y):
    (image,) = axis.images
    pixels, (left, right, bottom, top) = image.get_array(), image.get_extent()
    return pixels[int((y - bottom) / (top - bottom) * len(pixels)), int((x - left) / (right - left) * pixels.shape[1])]


def test_pixels_show_the_nearest_triangle_at_the_right_place():
    rng = np.random.default_rng(0)
    points, corners = rng.uniform(-3, 33, (30, 3)), np.arange(30).reshape(10, 3)
    raster = rasterise(points, corners, 30, 20)
    rows, columns = np.mgrid[:20, :30]
    systems = np.concatenate([points[corners, :2].transpose(0, 2, 1), np.ones((10, 1, 3))], axis=1)
    weights = np.einsum("tca,arx->trxc", np.linalg.inv(systems), [columns, rows, np.ones_like(rows)])
    depths = np.where(weights.min(axis=3) >= 0, np.einsum("trxc,tc->trx", weights, points[corners, 2]), -np.inf)
    np.testing.assert_allclose(raster.depths, depths.max(axis=0))
    np.testing.assert_array_equal(raster.triangles, np.where(np.isinf(raster.depths), -1, depths.argmax(axis=0)))


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("location", ["points", "cells"])
def test_a_plane_region_has_its_values_and_its_hole(depth, location):
    grid = holed(depth)
    x = (grid if location == "points" else grid.cell_centers()).points[:, 0]
    (axis,) = plot_mesh_fields(Mesh("plate", grid), {"u": field(x, location)}, None).axes
    assert colour_at(axis, 1.5, 1.5)[3] == 0
    expected = colormaps["viridis"](1.2 / 3 if location == "points" else 0.5, bytes=True)
    np.testing.assert_allclose(colour_at(axis, 1.2, 0.5), expected, atol=3)


def test_the_last_time_of_a_vector_is_compared_with_the_truth(tmp_path):
    grid = holed(2)
    true = np.stack([np.zeros_like(grid.points), grid.points])
    predicted = {"$U$": MeshField(1.1 * true, "points", units="m"), "p": field(grid.points[:, 0])}
    figure = plot_mesh_fields(Mesh("part", grid), predicted, tmp_path / "a.png", truth={"$U$": field(grid.points)})
    titles = [axis.get_title() for axis in figure.axes]
    assert titles[:2] == ["|$U$| [m], last time: prediction", "|$U$| [m], last time: target"]
    assert titles[2].startswith("error |prediction − target|: 10")
    assert titles[3:] == ["p: prediction"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_faces_of_a_part_are_shaded_differently():
    grid = pv.ImageData(dimensions=(3, 3, 3)).cast_to_unstructured_grid()
    (axis,) = plot_mesh_fields(Mesh("cube", grid), {"u": field(np.ones(8), "cells")}, None).axes
    pixels = np.asarray(axis.images[0].get_array())
    counts = np.bincount(pixels[pixels[..., 3] > 0, 1])
    assert (counts > 0.1 * counts.sum()).sum() == 3


def test_the_wall_of_a_slab_is_a_curve_and_a_cloud_is_dots():
    grid = holed(1)
    skin = grid.extract_surface(algorithm=None)
    wall = skin.extract_cells(np.abs(skin.cell_centers().points - [1.5, 1.5, 0.5]).sum(axis=1) < 0.6)
    case = Mesh("case", grid, {"wall": wall})
    (axis,) = plot_mesh_fields(case, {"p": field([1, 2, 3, np.nan], "cells", boundary="wall")}, None).axes
    (lines,) = axis.collections
    assert set(np.ravel(lines.get_segments())) == {1, 2}
    assert len(np.unique(lines.get_colors(), axis=0)) == 4
    cloud = pv.PolyData(holed(0).points).cast_to_unstructured_grid()
    (axis,) = plot_mesh_fields(Mesh("cloud", cloud), {"u": field(np.arange(16))}, None).axes
    np.testing.assert_array_equal(axis.collections[0].get_offsets(), cloud.points[:, :2])


def test_fields_that_do_not_fit_the_mesh_are_refused(tmp_path):
    mesh, good = Mesh("plate", holed(0)), {"u": field(np.ones(16))}
    for predicted, truth, name, cause in [
        ({}, None, "a.png", "no field"),
        (good, None, "a.txt", "extension"),
        ({"u": field(np.ones(5))}, None, "a.png", "5 values, for 16 points"),
        ({"u": field(np.ones(5), boundary="wall")}, None, "a.png", "no boundary 'wall'"),
        (good, {"u": field(np.ones(8), "cells")}, "a.png", "other places"),
    ]:
        with pytest.raises(MultiopError, match=cause):
            plot_mesh_fields(mesh, predicted, tmp_path / name, truth=truth)
    assert not list(tmp_path.iterdir())
