import itertools
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, save

from multiop.data.meshes.geometry import shape_of
from multiop.data.meshes.mesh import Mesh
from multiop.errors import MultiopError, MultiopWarning
from multiop.models.meshes import morph
from multiop.models.meshes.kernel_ridge import KernelRidge, gram
from multiop.models.meshes.morph import MorphModel, MorphRun, fit_morph
from multiop.models.meshes.morph_matching import Registration
from multiop.models.meshes.morph_outline import outline_of
from multiop.models.meshes.morph_transfer import transfer_matrix

pv = pytest.importorskip("pyvista")


def shape(grid):
    return shape_of(Mesh("design", grid.cast_to_unstructured_grid()))


def structured(x, y, z=0.0):
    return pv.StructuredGrid(*np.broadcast_arrays(x, y, z))


def run_of(grid, field, params=()):
    found = shape(grid)
    return MorphRun(found, np.array(params, dtype=float), [found.points], [field(found.points)])


def ring(seed, counts=None, order=None):
    """An ellipse with a hole off its centre. The field peaks at the hole's rim, and moves with it."""
    rng = np.random.default_rng(seed)
    width, radius, offset, load = rng.uniform([1.0, 0.2, -0.3, -1], [1.5, 0.3, 0.3, 1])
    across, around = counts or rng.integers([11, 60], [15, 90])
    share, turn = np.linspace(0, 1, across)[:, None] ** 1.5, np.exp(2j * np.pi * np.linspace(0, 1, around))
    z = (1 - share) * (offset + radius * turn) + share * (width * turn.real + 1j * turn.imag)

    def field(points):
        near = radius / np.hypot(points[:, 0] - offset, points[:, 1])
        return np.c_[near**2 * (2 + load), points[:, 0] / width]

    run = run_of(structured(z.real, z.imag), field, [load])
    if order is None:
        return run
    points = run.shape.points[order]
    return MorphRun(replace(run.shape, points=points), run.params, [points], [run.values[0][order]])


def aerofoil(seed):
    rng = np.random.default_rng(seed)
    thickness, pitch = rng.uniform([0.08, -0.15], [0.2, 0.15])
    angles = np.linspace(0, 2 * np.pi, rng.integers(150, 250))
    x, y = (1 + np.cos(angles)) / 2, thickness * np.sin(angles) * np.sin(angles / 2)
    z = (x + 1j * y) * np.exp(1j * pitch)
    grid = pv.lines_from_points(np.c_[z.real, z.imag, np.zeros_like(x)])
    return run_of(grid, lambda _: (1 + x**2 + pitch * y / thickness)[:, None])


def shell(seed):
    rng = np.random.default_rng(seed)
    rise, taper = rng.uniform([0.2, 0.0], [0.4, 0.3])
    u, v = np.meshgrid(*(np.linspace(-1, 1, count) for count in rng.integers(18, 26, 2)))
    grid = structured(u, v * (1 + taper * u), rise * (1 - u**2))
    return run_of(grid, lambda p: (np.cos(p[:, 1] / (1 + taper * p[:, 0])) / rise)[:, None])


def tube(seed):
    rng = np.random.default_rng(seed)
    bore, length = rng.uniform([0.4, 1.5], [0.6, 2.5])
    spans = (bore, 1), (0, 2 * np.pi), (0, length)
    counts = rng.integers([5, 30, 8], [7, 40, 11])
    r, angle, z = np.meshgrid(*(np.linspace(*span, count) for span, count in zip(spans, counts, strict=True)))
    grid = structured(r * np.cos(angle), r * np.sin(angle), z)
    return run_of(grid, lambda p: (p[:, 2] * np.log(np.hypot(p[:, 0], p[:, 1])) / np.log(bore))[:, None])


def error(model, run):
    (predicted,) = model.predict(run.shape, run.params, run.places)
    return np.linalg.norm(predicted - run.values[0]) / np.linalg.norm(run.values[0])


@pytest.fixture(scope="module")
def remeshed():
    return fit_morph(map(ring, range(40)))


@pytest.fixture(scope="module")
def connected():
    return fit_morph(ring(seed, (12, 64)) for seed in range(40))


@pytest.mark.parametrize("axes", [2, 3])
def test_transfer_keeps_quadratics_and_the_values_at_its_sources(axes):
    rng = np.random.default_rng(0)
    sources, targets = rng.random((3000, axes)), rng.uniform(0.1, 0.9, (100, axes))
    exact = [1 + points[:, 0] * points[:, -1] - points[:, 1] ** 2 for points in (sources, targets)]
    assert np.median(np.abs(transfer_matrix(sources, targets) @ exact[0] - exact[1])) < 1e-5
    noise = rng.random(3000)
    np.testing.assert_allclose(transfer_matrix(sources, sources[:50]) @ noise, noise[:50], atol=1e-3)


def test_transfer_stays_bounded_among_points_in_a_line():
    sources = np.c_[np.linspace(0, 1, 50), 1e-4 * np.random.default_rng(0).random(50)]
    weights = transfer_matrix(sources, np.array([[0.5, 0.05], [3.0, 0.0]])).toarray()
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert np.abs(weights).sum(axis=1).max() <= 6


def test_registration_lays_each_rim_on_its_counterpart():
    reference, target = outline_of(ring(0).shape), ring(3).shape
    registration = Registration(reference.thinned(300))
    match = registration.match(outline_of(target))
    moved = match.move(registration.samples.points, registration.own_kernel)
    width, radius, offset, _ = np.random.default_rng(3).uniform([1.0, 0.2, -0.3, -1], [1.5, 0.3, 0.3, 1])
    is_hole = reference.kinds[registration.samples.pieces, 0] == 1
    assert match.is_close
    np.testing.assert_allclose(np.linalg.norm(moved[is_hole] - [offset, 0], axis=1), radius, rtol=0.005)
    np.testing.assert_allclose(np.linalg.norm(moved[~is_hole] / [width, 1], axis=1), 1, rtol=0.005)


def test_left_out_residuals_are_those_of_refitting():
    rng = np.random.default_rng(0)
    features, gains = rng.random((12, 2)), np.array([2.0, 1.0])
    targets = np.sin(3 * features[:, :1]) + 0.1 * rng.random((12, 1))
    band, matrix = KernelRidge.solve(features, targets, gains, False), gram(features, features, gains, False)
    penalty = np.median((targets - matrix @ band.weights) / band.weights)
    weights = np.linalg.solve(matrix[1:, 1:] + penalty * np.eye(11), targets[1:])
    np.testing.assert_allclose(band.residuals[0], targets[0] - matrix[0, 1:] @ weights, rtol=1e-4)


def test_plane_regions_that_share_no_connectivity(remeshed):
    errors = [error(remeshed, ring(seed)) for seed in range(100, 110)]
    assert np.mean(errors) < 0.015


@pytest.mark.slow
@pytest.mark.parametrize("design", [aerofoil, shell, tube])
def test_curves_open_surfaces_and_volumes(design):
    model = fit_morph(map(design, range(20)))
    assert np.mean([error(model, design(seed)) for seed in range(100, 105)]) < 0.01


def test_one_connectivity_needs_no_matching(connected, monkeypatch):
    monkeypatch.delattr(Registration, "match")
    assert np.mean([error(connected, ring(seed, (12, 64))) for seed in range(100, 110)]) < 0.005


@pytest.mark.parametrize("name", ["remeshed", "connected"])
def test_renumbering_changes_nothing_and_refining_little(name, request):
    model, order = request.getfixturevalue(name), np.random.default_rng(0).permutation(12 * 64)
    plain, shuffled = ring(100, (12, 64)), ring(100, (12, 64), order)
    first, second = (model.predict(run.shape, run.params, run.places)[0] for run in (plain, shuffled))
    np.testing.assert_allclose(first[order], second, atol=1e-4)
    assert error(model, ring(100, (24, 128))) < 0.01


@pytest.mark.parametrize("name", ["remeshed", "connected"])
def test_a_stored_model_predicts_the_same(name, request):
    model, run = request.getfixturevalue(name), ring(100)
    restored = MorphModel.from_arrays(load(save(model.arrays())))
    assert error(restored, run) == pytest.approx(error(model, run), rel=1e-6)


@pytest.mark.parametrize("counts", [None, (12, 64)])
def test_outputs_on_points_on_cells_and_of_the_whole_run_with_few_sites(counts, monkeypatch):
    monkeypatch.setattr(morph, "MOST_MATCHED_SITES", 400)
    monkeypatch.setattr(morph, "MOST_NUMBERED_SITES", 400)

    def several(seed):
        run = ring(seed, counts)
        points, centres, area = run.shape.points, run.shape.cell_centres, run.shape.cell_measures.sum()
        values = [points**2, centres[:, :1], np.array([[area]]), np.zeros((len(points), 1))]
        return MorphRun(run.shape, np.zeros(0), [points, centres, np.zeros((1, 0)), points], values)

    model, run = fit_morph(map(several, range(24))), several(100)
    for predicted, true in zip(model.predict(run.shape, run.params, run.places), run.values, strict=True):
        assert predicted.shape == true.shape
        assert np.linalg.norm(predicted - true) <= 0.02 * np.linalg.norm(true)


def test_one_fixed_mesh_learns_from_its_parameters():
    cloud = pv.PolyData(np.random.default_rng(0).random((50, 3)))

    def run(load):
        return run_of(cloud, lambda points: np.sin(load * points), [load])

    assert error(fit_morph(map(run, np.linspace(-1, 1, 11))), run(0.33)) < 1e-3


def test_it_gives_up_early():
    disc = run_of(structured(*np.meshgrid(np.linspace(-1, 1, 9), np.linspace(-1, 1, 9))), lambda points: points, [0])
    for position in (1, 15):
        runs = itertools.chain(map(ring, range(position)), [disc], map(pytest.fail, ["a further run was read"]))
        assert fit_morph(runs) is None
    assert fit_morph(map(ring, itertools.count()), deadline=-np.inf) is None
    assert fit_morph(map(ring, range(2))) is fit_morph([]) is None
    clouds = (pv.PolyData(np.random.default_rng(seed).random((50, 3))) for seed in itertools.count())
    assert fit_morph(run_of(cloud, np.sin) for cloud in clouds) is None


def test_boundaries_that_cannot_be_matched_give_no_model():
    def star(seed):
        angles = np.linspace(0, 2 * np.pi, 600)
        z = (1 + 0.7 * np.cos((3 + seed % 7) * angles + seed)) * np.exp(1j * angles)
        return run_of(pv.lines_from_points(np.c_[z.real, z.imag, 0 * angles]), np.sin)

    assert fit_morph(map(star, range(20))) is None


def test_a_shape_of_another_kind_is_not_passed_over(remeshed):
    disc = run_of(structured(*np.meshgrid(np.linspace(-1, 1, 9), np.linspace(-1, 1, 9))), lambda points: points, [0])
    with pytest.warns(MultiopWarning, match="could not be morphed"):
        assert np.isfinite(error(remeshed, disc))
    with pytest.raises(MultiopError, match="spans 3 dimensions"):
        error(remeshed, tube(0))
