import numpy as np
import pytest
import torch

from multiop.data.meshes.shape import Facets, Shape
from multiop.models.layers.blocks import ResidualNetwork
from multiop.models.meshes.boundary import FAR, Boundary, count_pieces, no_facets, normal_weights
from multiop.models.meshes.features import FeatureSettings, Geometry, InputField
from multiop.models.meshes.moments import MOST_SOURCES, Moments
from multiop.models.meshes.network import MeshMNO, NetworkOptions, Whitening


def circle(count, radius=0.3, centre=(0, 0)):
    angles = 2 * np.pi * np.arange(count) / count
    points = centre + radius * np.c_[np.cos(angles), np.sin(angles)]
    corners = np.stack([points, np.roll(points, -1, axis=0)], axis=1)
    outwards = corners.mean(axis=1) - centre
    lengths = np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1)
    return Facets(corners, outwards / np.linalg.norm(outwards, axis=1, keepdims=True), lengths)


def plain_moments(queries, positions, measures, weights, scale):
    offsets = (positions[None] - queries[:, None]) / scale
    kernel = measures / (1 + np.square(offsets).sum(axis=2)) ** 2
    i, j = np.triu_indices(queries.shape[1])
    monomials = np.concatenate([np.ones((*kernel.shape, 1)), offsets, offsets[..., i] * offsets[..., j]], axis=2)
    return np.einsum("qs,qsm,sw->qmw", kernel, monomials, weights)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize(("count", "scale", "tolerance"), [(20, 0.02, 1e-3), (30_000, 0.2, 0.02)])
def test_moments_are_the_plain_sums_whether_or_not_sources_are_merged(axes, count, scale, tolerance):
    random = np.random.default_rng(0)
    positions, queries = random.uniform(-0.5, 0.5, (count, axes)), random.uniform(-0.5, 0.5, (15, axes))
    measures, weights = random.uniform(1, 2, count), 1 + positions[:, :2]
    moments = Moments(positions, measures, weights, scale, order=2)
    expected = plain_moments(queries, positions, measures, weights, scale)
    found = moments.at(torch.from_numpy(queries).float()).numpy()
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
    assert len(moments._sums) <= MOST_SOURCES


def test_a_straight_wall_gives_the_exact_integral_however_coarsely_it_is_meshed():
    scale, height = 0.02, 0.01
    for count in (3, 400):
        ends = np.c_[np.linspace(-1, 1, count + 1), np.zeros(count + 1)]
        facets = Facets(
            np.stack([ends[:-1], ends[1:]], axis=1), np.tile([0.0, -1], (count, 1)), np.full(count, 2 / count)
        )
        wall = Boundary(facets, np.zeros(2), 1.0, scale / 2)
        moments = Moments(wall.centres, wall.measures / scale, normal_weights(wall.normals), scale, order=1)
        total = moments.at(torch.tensor([[0.123, height]]))[0, 0, 0]
        assert total == pytest.approx(np.pi / 2 / (1 + (height / scale) ** 2) ** 1.5, rel=5e-3)


def test_distances_are_those_to_the_circle_and_zero_on_it():
    facets = circle(200)
    boundary = Boundary(facets, np.zeros(2), 1.0, 0.01)
    points = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    assert np.allclose(boundary.distances(points), np.abs(np.linalg.norm(points, axis=1) - 0.3), atol=2e-4)
    assert np.allclose(boundary.distances(facets.corners[:, 0]), 0, atol=1e-9)
    assert (Boundary(no_facets(2), np.zeros(2), 1.0, 0.01).distances(points) == FAR).all()


def test_refining_triangles_keeps_their_area_and_centroid():
    corners = np.array([[[0.0, 0, 0], [2, 0, 0], [0, 1, 0]]])
    boundary = Boundary(Facets(corners, np.array([[0.0, 0, 1]]), np.ones(1)), np.zeros(3), 2.0, 0.1)
    assert len(boundary.centres) == 4**4 and boundary.measures.sum() == pytest.approx(0.25)
    assert np.allclose(np.average(boundary.centres, axis=0, weights=boundary.measures), [1 / 3, 1 / 6, 0])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mirrored_design_has_the_same_features_up_to_their_signs(axis):
    random = np.random.default_rng(0)
    points, values = random.uniform(-0.4, 0.5, (30, 2)), random.normal(size=(30, 2))
    settings = FeatureSettings(
        axes=(0, 1), cell_dimension=2, origin=(0, 0), extents=(1, 1), size=1, surface_groups=("outer", "holes"),
        named_groups=(), scales=(0.03, 0.1), moment_order=2,
    )  # fmt: skip

    def seen_through(signs):
        groups = {"outer": circle(50, 0.45, (0.05, 0.02)), "holes": circle(9, 0.1, (0.1, -0.2))}
        surface = {name: Facets(one.corners * signs, one.normals * signs, one.measures) for name, one in groups.items()}
        shape = Shape((0, 1), 2, points * signs, points * signs, np.ones(30), np.ones(30), surface, {})
        geometry = Geometry(settings, shape, [InputField(points * signs, np.ones(30), values)])
        return geometry, geometry.features(points * signs)

    (geometry, own), (_, mirrored) = seen_through(1), seen_through(np.where(np.arange(2) == axis, -1, 1))
    for features, signs, expected in zip(own, geometry.mirror_signs(axis), mirrored, strict=True):
        assert ((features * signs - expected).norm(dim=0) <= 0.1 * expected.norm(dim=0)).all()


def test_pieces_of_a_boundary_are_counted():
    circles = [circle(8 + k, centre=(k, 0)) for k in range(3)]
    parts = (np.concatenate([getattr(one, name) for one in circles]) for name in ("corners", "normals", "measures"))
    assert count_pieces(Facets(*parts)) == 3


def test_each_member_is_a_residual_network_of_its_own():
    network = MeshMNO(5, 3, NetworkOptions(width=8, depth=2, members=2))
    plain = ResidualNetwork(5, 3, width=8, depth=2)
    pairs = [(plain.first, network.first), (plain.last, network.last)]
    for block, *layers in zip(plain.blocks, network.values, network.gates, network.downs, strict=True):
        pairs += zip((block.value, block.gate, block.down), layers, strict=True)
    for layer, of_members in pairs:
        layer.load_state_dict({"weight": of_members.weights[1], "bias": of_members.bias.view(2, -1)[1]})
    rows = torch.randn(7, 5)
    assert torch.allclose(network.by_member(rows)[1], plain(rows), atol=1e-6)


def test_whitening_ignores_constant_features_and_leaves_the_root_of_each_variance():
    random = torch.Generator().manual_seed(0)
    first, second = torch.randn(2, 20_000, 1, generator=random)
    moments = torch.cat([first, first, first, first, second], dim=1)
    direct = torch.cat([first, torch.full_like(first, 3.0)], dim=1)
    whitening = Whitening(2, 5, components=2)
    whitening.measure(direct, moments)
    rows = whitening(direct + torch.tensor([0, 1.0]), moments)
    assert rows[:, 0].std() == pytest.approx(1, abs=0.01) and not rows[:, 1].any()
    assert rows[:, 3].var() / rows[:, 2].var() == pytest.approx(2, rel=0.03)
