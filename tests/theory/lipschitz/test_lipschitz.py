import numpy as np
import pytest
import sources
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid

from multiop import MultiopError
from multiop.theory import Space, lipschitz_approximant, network_size
from multiop.theory.lipschitz.hats import Grid, Hats

S = np.linspace(-1, 1, 801)
X = np.linspace(-1, 1, 101)[:, None]
BASIS = [lambda x: np.sin(np.pi * x), lambda x: np.cos(np.pi * x)]


def family(alpha, u):
    integral = cumulative_trapezoid(np.ravel(alpha(S[:, None])) * np.ravel(u(S[:, None])), S, initial=0)
    return lambda x: np.tanh(np.interp(x[:, 0], S, integral))


def alpha(s):
    return 0.5 + 0.3 * np.cos(s)


def u(s):
    return 0.8 * np.sin(2 * s + 0.3)


SPACES = {
    "parameter": Space(lipschitz=0.3, sensitivity=2),
    "input": Space(lipschitz=1.6, sensitivity=2),
    "output": Space(),
}


@pytest.mark.parametrize("dimension", [1, 2, 3, 4])
def test_hats_are_relu_networks_that_sum_to_one_and_reproduce_planes(dimension):
    grid, points = Grid(dimension, 2.0, 3), 2 * np.vstack([np.ones(dimension), sources.rows(50, dimension)])
    hats = Hats(grid)(torch.from_numpy(points)).numpy()
    assert np.allclose(hats.sum(axis=1), 1) and np.allclose(hats @ grid.nodes(), points)
    assert (hats > 1e-12).sum(axis=1).max() == dimension + 1
    values = sources.rows(grid.count, 1)[:, 0]
    assert np.allclose(grid.interpolate(values, points), hats @ values)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_norm_attains_the_bound_at_the_origin(dimension):
    norm = lipschitz_approximant(
        lambda z: np.linalg.norm(z, axis=1), output=Space(dimension=dimension), resolution={"output": 15}
    )
    assert norm(np.zeros((1, dimension)))[0] == pytest.approx(dimension**0.5 / 15) == norm.bound


def test_a_family_is_called_only_at_the_active_nodes():
    calls = []
    approximant = lipschitz_approximant(
        lambda *functions: calls.append(1) or family(*functions),
        **SPACES,
        resolution={"parameter": (6, 32), "input": (16, 32), "output": 32},
    )
    error = np.abs(approximant(alpha, u)(X) - family(alpha, u)(X)).max()
    assert len(calls) == 144 and error <= 5e-3 and error < approximant.bound


@given(st.integers(0, 10_000), st.integers(1, 2), st.floats(0.3, 3))
def test_the_bound_is_never_exceeded_and_eps_is_met(seed, dimension, eps):
    random = np.random.default_rng(seed)
    radius, bound, lipschitz = random.uniform(0.3, 1.2, 3)
    peak, height = random.uniform(-radius, radius, dimension), random.uniform(-bound, bound)
    space, probes = (
        Space(dimension=dimension, radius=radius, bound=bound, lipschitz=lipschitz),
        radius * sources.rows(30, dimension),
    )

    def cone(x):
        return np.clip(height - lipschitz * np.linalg.norm(x - peak, axis=1), -bound, bound)

    def highest(function):
        return function(np.vstack([peak, probes])).max()

    functional = lipschitz_approximant(highest, input=space, eps=eps)
    assert abs(functional(cone) - highest(cone)) <= functional.bound <= eps
    function = lipschitz_approximant(cone, output=space, eps=eps)
    assert np.abs(function(np.vstack([peak, probes])) - cone(np.vstack([peak, probes]))).max() <= function.bound <= eps


@pytest.mark.parametrize("levels", [8, 16, 32, 64])
def test_a_finite_basis_converges_at_first_order(levels):
    approximant = lipschitz_approximant(
        lambda u: lambda x: np.abs(u(x)),
        input=Space(basis=BASIS),
        output=Space(lipschitz=np.pi * 2**0.5),
        resolution={"input": (8, levels), "output": 100},
    )
    errors = []
    for a, b in [*sources.rows(20, 2), (1 / levels, -1 / levels)]:
        function = lambda x, a=a, b=b: a * BASIS[0](x[:, 0]) + b * BASIS[1](x[:, 0])  # noqa: E731
        errors.append(np.abs(approximant(function)(X) - np.abs(function(X))).max())
    assert 0.5 / levels < max(errors) <= 2**0.5 / levels + 1e-12
    assert approximant.bound == pytest.approx(2**0.5 / levels + np.pi * 2**0.5 / 100)


def test_the_materialised_model_is_the_lazy_one():
    approximant = lipschitz_approximant(
        family, **SPACES, resolution={"parameter": (1, 2), "input": (2, 3), "output": 5}
    )
    model = approximant.materialise()
    given = u(np.linspace(-1, 1, 3))[None], alpha(np.linspace(-1, 1, 2))[None], X
    assert model.tensor.shape == (9, 64, 6)
    np.testing.assert_allclose(model(*map(torch.from_numpy, given)).detach()[0], approximant(alpha, u)(X), atol=1e-12)


def test_a_materialised_functional_on_a_basis():
    approximant = lipschitz_approximant(lambda f: f(X).max(), input=Space(basis=BASIS), resolution={"input": (4, 5)})
    at_sensors = torch.from_numpy(0.3 * BASIS[0](np.linspace(-1, 1, 5)))[None]
    value = approximant.materialise()(at_sensors, at_sensors[:, :0], at_sensors[:, :0])
    assert value.item() == pytest.approx(approximant(lambda x: 0.3 * BASIS[0](x)), abs=1e-12)


def test_point_evaluation():
    functional = lipschitz_approximant(lambda f: f(np.array([[0.3]])), input=Space(), eps=0.1)
    assert functional(np.sin) == pytest.approx(np.sin(0.3), abs=1e-3)


def coarse():
    return lipschitz_approximant(family, **SPACES, resolution={"parameter": (6, 32), "input": (16, 32), "output": 4})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: coarse().materialise(), r"10\^37.1 terms"),
        (lambda: coarse()(alpha, lambda s: 1.5 + 0 * s), "reaches 1.5"),
        (lambda: coarse()(alpha, lambda s: np.sin(9 * s)), "slope"),
        (lambda: coarse()(alpha, u)(2 * X), "from -1 to 1"),
        (lambda: lipschitz_approximant(family, **SPACES, eps=1e-6), "sensors, but the limit"),
        (lambda: lipschitz_approximant(family, **SPACES), "either eps"),
        (lambda: lipschitz_approximant(max, input=Space(basis=BASIS), eps=1)(u), "no combination"),
        (lambda: lipschitz_approximant(max, input=Space(basis=BASIS), resolution={"input": (2, 3)})(u), "cannot tell"),
        (lambda: lipschitz_approximant(lambda x: np.sin(30 * x), output=Space(), eps=0.1)(X), "output has a slope"),
        (lambda: lipschitz_approximant(lambda f: np.nan, input=Space(), eps=1)(np.sin), "one finite number"),
        (lambda: lipschitz_approximant(lambda f: f, input=Space(), eps=1)(np.sin), "give output="),
        (lambda: network_size("3.9", 0.1), "no theorem"),
        (lambda: network_size("3.8", 2), "eps must be"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(MultiopError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("theorem", "trunk", "sensors", "branch", "parameters"),
    [
        ("3.6", None, 10, 31.62, 17.663),
        ("3.8", 20, 400, 8000, 1567.52),
        ("3.13", 2.1475e40, 20, 89.44, 42.660),
        ("3.16", 4.2950e40, 1.8447e81, 7.9228e121, 2.2486e83),
    ],
)
def test_size_laws(theorem, trunk, sensors, branch, parameters):
    size = network_size(theorem, 0.1)
    networks = size["networks"]
    found = [networks["branch"]["sensors"], networks["branch"]["grid"], size["log10_parameters"]]
    assert [*map(float, found)] == pytest.approx([sensors, branch, parameters], rel=1e-4)
    assert trunk is None or float(networks["trunk"]["grid"]) == pytest.approx(trunk, rel=1e-4)


@pytest.mark.parametrize("theorem", ["3.8", "3.13"])
def test_sizes_follow_their_asymptotic_rate(theorem):
    coarse, fine = (network_size(theorem, eps, output_dimension=2, input_dimension=2) for eps in (1e-11, 1e-12))
    growth = np.log10(float(fine["log10_parameters"] / coarse["log10_parameters"]))
    assert growth == pytest.approx(fine["rate"], abs=0.05)
