import numpy as np
import paths
import pytest
import scipy.io

from multiop.data.geometry.deformation import share_one_order
from multiop.data.geometry.mesh import Mesh
from multiop.data.geometry.rounding import are_same_points

SHARED = paths.SHARED / "data"
TURN = np.linspace(0, 2 * np.pi, 64, endpoint=False)
TILT = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]


def uniform(count, low, high, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (count, len(low)))


def grid(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def polar(points):
    return points[:, :1] * np.column_stack([np.cos(points[:, 1]), np.sin(points[:, 1])])


def sphere(count, seed):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def tilted(points, height=0.0):
    return np.column_stack([points, np.full(len(points), height)]) @ TILT


def interpolated(mesh, values, points):
    stencils = mesh.stencils(points)
    return (values[stencils.corners] * stencils.weights).sum(axis=1)


SQUARE, POINTS = grid(*[np.linspace(0, 1, 21)] * 2), uniform(500, [0.05, 0.05], [0.95, 0.95], seed=5)
LAYERS = np.append(0, np.geomspace(1e-5, 1, 30))
# The nodes, points of the domain, and points off it.
MESHES = {
    "random": (uniform(400, [0, 0], [1, 1]), POINTS, np.array([[2.0, 2.0]])),
    "graded": (uniform(800, [0, 0], [1, 1]) ** 2, POINTS, np.array([[2.0, 2.0]])),
    "refined patch": (np.vstack([SQUARE, 0.412 + 0.1 * SQUARE]), 0.3 + 0.3 * POINTS, np.array([[2.0, 2.0]])),
    "boundary layer": (grid(np.linspace(0, 1, 12), LAYERS), POINTS ** [1, 4], np.array([[0.5, -0.2]])),
    "layer in 3-D": (
        grid(np.linspace(0, 1, 6), np.linspace(0, 1, 7), LAYERS),
        uniform(300, [0, 0, 0], [1, 1, 1]) ** [1, 1, 4],
        np.array([[0.5, 0.5, -0.5]]),
    ),
    "round a cylinder": (polar(grid(1 + 9 * LAYERS, TURN)), polar(POINTS ** [4, 1] * [9, 7] + 1), 0.5 * POINTS),
    "annulus": (polar(uniform(400, [0.5, 0], [1, 6.283])), polar(POINTS * [0.4, 7] + 0.55), 0.1 * POINTS),
    "corner cut out": (SQUARE[SQUARE.min(axis=1) < 0.51], POINTS * [1, 0.5], 0.6 + 0.4 * POINTS),
    "tilted plate": (tilted(SQUARE).round(5), tilted(POINTS), tilted(POINTS, 0.1)),
    "circle": (polar(grid([1], TURN)), polar(POINTS * [0, 7] + 1), polar(POINTS * [0, 7] + 0.8)),
    "sphere": (sphere(600, 0), sphere(200, 1), 0.7 * sphere(200, 2)),
}


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("name", MESHES)
def test_points_off_a_mesh_are_told_from_those_on_it(name, separate):
    nodes, on, off = MESHES[name]
    mesh = Mesh(nodes, (1,) * nodes.shape[1] if separate else nodes.shape[1:])
    assert mesh.in_gaps(on).mean() < 0.005 and mesh.stencils(on).is_outside.mean() < 0.005
    assert mesh.in_gaps(off).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", MESHES)
def test_no_unit_or_zero_of_a_coordinate_changes_an_answer(name):
    nodes, on, off = MESHES[name]
    count, values = nodes.shape[1], np.random.default_rng(0).random(len(nodes))
    units, zeros = np.array([3600, 2.54e-8, 1e9])[:count], np.array([1.7e9, 0, -4e11])[:count]
    plain, converted = Mesh(nodes, (1,) * count), Mesh(nodes * units + zeros, (1,) * count)
    np.testing.assert_allclose(
        interpolated(converted, values, on * units + zeros), interpolated(plain, values, on), atol=1e-3
    )
    points = np.vstack([on, off])
    np.testing.assert_array_equal(converted.in_gaps(points * units + zeros), plain.in_gaps(points))


@pytest.mark.parametrize("widths", [(2,), (1, 1)])
def test_a_long_thin_mesh_keeps_its_shape(widths):
    nodes = grid(np.linspace(0, 50, 251), np.linspace(0, 1, 6))
    nodes += uniform(len(nodes), [-0.04, -0.04], [0.04, 0.04])
    points = POINTS * [50, 1]
    found = interpolated(Mesh(nodes, widths), np.sin(nodes[:, 0]), points)
    np.testing.assert_allclose(found, np.sin(points[:, 0]), atol=0.03)


@pytest.mark.parametrize("unit", [1e4, 1e9])
def test_the_columns_of_one_variable_may_have_very_different_units(unit):
    nodes = MESHES["random"][0]
    found = interpolated(Mesh(nodes * [unit, 1], (2,)), np.sin(2 * nodes[:, 1]), POINTS * [unit, 1])
    np.testing.assert_allclose(found, np.sin(2 * POINTS[:, 1]), atol=0.03)


def test_a_curve_is_interpolated_along_itself():
    nodes, on, _ = MESHES["circle"]
    np.testing.assert_allclose(interpolated(Mesh(nodes, (2,)), nodes[:, 0], on), on[:, 0], atol=2e-3)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public data sets")
def test_real_meshes():
    plate = scipy.io.loadmat(SHARED / "elastic" / "linear_elastic_data.mat")["X"].astype(float)
    radii, in_gaps = np.linalg.norm(POINTS - 0.5, axis=1), Mesh(plate, (2,)).in_gaps(POINTS)
    assert in_gaps[radii < 0.21].all() and not in_gaps[radii > 0.25].any()
    airfoil = np.load(SHARED / "airfoil-transonic" / "coords_airfoil.npy").T
    mesh = Mesh(airfoil[::2], (2,))
    assert not mesh.in_gaps(airfoil[1::2]).any() and mesh.in_gaps(np.array([[0.3, 0], [0.6, 0.01]])).all()


def test_rounded_points_are_the_same_and_shifted_ones_are_not():
    nodes = MESHES["random"][0] * [30, 1] + [0, 100]
    five_digits = np.char.mod("%.5g", nodes).astype(float)
    for rounded in (five_digits, five_digits.astype(np.float32).astype(float), nodes.round(3)):
        assert are_same_points(nodes, rounded) and are_same_points(rounded, nodes)
    assert not are_same_points(nodes, nodes + 1e-4) and not are_same_points(SQUARE, SQUARE + 1e-4)
    seconds = 1.7e9 + 60.0 * np.arange(20)[:, None]
    assert not are_same_points(seconds, seconds + 60)


@pytest.mark.parametrize("shape", [(30, 8), (400, 3), (8, 40), (2000, 4)])
@pytest.mark.parametrize("odd", [0, 5, slice(0, None, 2)])
def test_samples_numbered_differently_are_not_one_mesh(shape, odd):
    nodes = grid(np.linspace(0, 100, shape[0]), np.linspace(0, 1, shape[1]))
    # Each bends by many times its thickness.
    meshes = nodes + np.linspace(-8, 10, 10)[:, None, None] * (nodes[:, :1] / 100) ** 2 * [0, 1]
    assert share_one_order(meshes)
    meshes[odd] = meshes[odd][..., np.arange(len(nodes)).reshape(shape)[:, ::-1].ravel(), :]
    assert not share_one_order(meshes)


def test_nodes_that_jitter_keep_their_order():
    assert share_one_order(MESHES["random"][0] + 0.005 * np.random.default_rng(0).normal(size=(50, 400, 2)))


def test_nodes_on_a_sphere_do_not_share_one_ball():
    """Qhull takes quadratic time where they do."""
    sizes = Mesh(sphere(300, 0), (3,))._cells.sizes
    assert np.ptp(sizes) > 1e-5


def test_the_unit_of_a_regular_mesh_does_not_choose_its_diagonals():
    values = np.random.default_rng(0).random(len(SQUARE))
    inches, metres = (interpolated(Mesh(SQUARE * unit, (2,)), values, POINTS * unit) for unit in (1, 0.0254))
    np.testing.assert_allclose(metres, inches, atol=1e-9)
