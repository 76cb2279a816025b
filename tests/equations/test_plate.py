import numpy as np
import pytest

from multiop.equations.plate import POISSON, Hole, mesh_plate, random_holes, solve_plate, write_plate_runs
from multiop.errors import MultiopError


def test_a_plate_without_holes_stretches_evenly():
    points, triangles = mesh_plate([])
    displacement, stress = solve_plate(points, triangles)
    np.testing.assert_allclose(displacement, points * [1, -POISSON], atol=1e-10)
    np.testing.assert_allclose(stress, np.tile([1, 0, 0], (len(points), 1)), atol=1e-9)


def test_the_stress_round_a_small_hole_is_that_of_kirsch():
    radius = 0.02
    points, triangles = mesh_plate([Hole(0.5 + 0.5j, radius)])
    stress = solve_plate(points, triangles)[1]
    offsets = (points - 0.5) @ [1, 1j]
    near, angle = (radius / np.abs(offsets)) ** 2, np.angle(offsets)
    exact = 1 - near * (1.5 * np.cos(2 * angle) + np.cos(4 * angle)) + 1.5 * near**2 * np.cos(4 * angle)
    assert stress[:, 0].max() == pytest.approx(3, rel=0.03)
    assert np.linalg.norm(stress[:, 0] - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("seed", range(8))
def test_well_shaped_triangles_fill_the_plate(seed):
    holes = random_holes(np.random.default_rng(seed))
    points, triangles = mesh_plate(holes)
    corners = (points @ [1, 1j])[triangles]
    edges = np.roll(corners, -1, axis=1) - corners
    removed = sum((hole.rim().conj() * np.roll(hole.rim(), -1)).imag.sum() / 2 for hole in holes)
    assert (edges[:, 0].conj() * edges[:, 1]).imag.sum() / 2 == pytest.approx(1 - removed)
    assert np.degrees(np.angle(-np.roll(edges, 1, axis=1) / edges)).min() > 15


def test_a_run_depends_only_on_its_number(tmp_path):
    pyvista = pytest.importorskip("pyvista")
    first, second = write_plate_runs(tmp_path / "a", 3, 2)
    (again,) = write_plate_runs(tmp_path / "b", 4, 1)
    assert (first.name, again.name) == ("run_0003.vtu", "run_0004.vtu")
    first, second, again = map(pyvista.read, (first, second, again))
    np.testing.assert_array_equal(second["displacement"], again["displacement"])
    assert 2.5 < first["von_mises"].max() != second["von_mises"].max()
    with pytest.raises(MultiopError, match="Cannot make the folder"):
        write_plate_runs(tmp_path / "a" / "run_0003.vtu", 0, 1)
