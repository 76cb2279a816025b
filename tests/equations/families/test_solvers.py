import numpy as np
import pytest
import torch

from multiop.equations import FAMILIES
from multiop.equations.families.equation import SENSORS, TIMES, Equation, Resolution, grid, to_field, wavenumbers
from multiop.equations.families.random_functions import FINE_POINTS, InitialConditions

X = torch.from_numpy(grid(512))
T = torch.from_numpy(TIMES)[:, None]
AT_SENSORS = torch.from_numpy(SENSORS)


def profile(x):
    return 0.5 + 0.3 * torch.sin(torch.pi * x) + 0.15 * torch.cos(2 * torch.pi * x)


def solve(family, alpha, u0=None, resolution=None):
    equation = FAMILIES[family]
    u0 = profile(X) if u0 is None else u0
    alpha = torch.as_tensor(alpha, dtype=torch.float64)
    return equation.solve(u0[None], alpha[None], resolution or equation.resolution(1))[0]


def test_wave_at_constant_speed_is_dalemberts():
    exact = (profile(AT_SENSORS - 0.7 * T) + profile(AT_SENSORS + 0.7 * T)) / 2
    assert torch.allclose(solve("wave", [0.7] * 64), exact, atol=1e-9)


def test_linear_klein_gordon_oscillates_at_its_dispersion_relation():
    speed, mass, k = 1.1, 0.9, 2 * torch.pi
    exact = torch.cos((speed**2 * k**2 + mass**2 * speed**4) ** 0.5 * T) * torch.sin(k * AT_SENSORS)
    assert torch.allclose(solve("klein-gordon", [speed, mass, 0], torch.sin(k * X)), exact, atol=1e-11)


def logistic(u0, t):
    return 1 / (1 + (1 / u0 - 1) * torch.exp(-t))


def test_without_diffusion_growth_is_logistic():
    assert torch.allclose(solve("diffusion-reaction", [0] * 129), logistic(profile(AT_SENSORS), T), atol=1e-7)


def test_logistic_growth_is_carried_along():
    exact = logistic(profile(AT_SENSORS + 0.9 * T), 1.1 * T)
    assert torch.allclose(solve("diffusion-reaction-advection", [0, 0.9, 1.1, 1, 1]), exact, atol=1e-5)


def test_conservation_matches_the_cole_hopf_solution_of_burgers():
    def exact(x, t):
        decay = 0.8 * torch.exp(torch.as_tensor(-0.1 * torch.pi**2 * t))
        return 0.2 * torch.pi * decay * torch.sin(torch.pi * x) / (1 + decay * torch.cos(torch.pi * x))

    assert torch.allclose(solve("conservation", [0, 0.5, 0, 0.1], exact(X, 0.0)), exact(AT_SENSORS, T), atol=1e-6)


def test_variable_diffusivity_acts_where_it_is_sampled():
    """Against finite volumes on a fine grid."""
    from scipy.integrate import solve_ivp

    def diffusivity(x):
        return 0.005 * (1 + np.sin(np.pi * x))

    x, step = grid(512), 2 / 512

    def rate(_, u):
        flux = diffusivity(x + step / 2) * (np.roll(u, -1) - u) / step
        return (flux - np.roll(flux, 1)) / step + u * (1 - u)

    reference = solve_ivp(rate, (0, 2), profile(X).numpy(), t_eval=TIMES, rtol=1e-7, atol=1e-9).y.T[:, ::8]
    assert np.allclose(solve("diffusion-reaction", diffusivity(np.linspace(0, 2, 129))), reference, atol=1e-5)


def test_conservation_keeps_its_mass():
    assert torch.allclose(solve("conservation", [1, 1, 1, 0.1]).mean(dim=1), profile(X).mean(), atol=1e-8)


def test_klein_gordon_keeps_its_energy():
    equation, ones = FAMILIES["klein-gordon"], torch.ones(1, 3, dtype=torch.float64)
    energies = []
    for spectrum, rate in equation.states(profile(X)[None], ones, equation.resolution(1)):
        u, slope = to_field(spectrum), to_field(1j * wavenumbers(512, X) * spectrum)
        energies.append(float((to_field(rate) ** 2 / 2 + slope**2 / 2 + u**2 / 2 + u**4 / 4).mean()))
    assert np.ptp(energies) < 1e-4 * energies[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "order", "steps"),
    [
        ("conservation", 4, 16),
        ("diffusion-reaction-advection", 4, 2),
        ("diffusion-reaction", 4, 2),
        ("klein-gordon", 2, 2),
        ("wave", 2, 2),
    ],
)
def test_order_of_convergence_in_time(family, order, steps):
    alpha = FAMILIES[family].draw_alpha(np.random.default_rng(0), 1, ood=False)[0]
    coarse, medium, fine = (solve(family, alpha, resolution=Resolution(128, steps * n)) for n in (1, 2, 4))
    assert torch.log2((coarse - medium).norm() / (medium - fine).norm()) == pytest.approx(order, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if isinstance(family, Equation)])
def test_stored_solutions_are_near_converged_ones(family):
    equation, random = FAMILIES[family], np.random.default_rng(1)
    alpha = torch.from_numpy(equation.draw_alpha(random, 20, ood=equation.has_ood))
    initial = InitialConditions.draw(random, 20)
    initial.draws[:, 12] = np.arange(20) // 2  # exactly a tenth have kinks
    u0, used = initial.at(grid(FINE_POINTS), scaled=True), equation.resolution(1)
    converged = equation.solve(u0, alpha, Resolution(3 * used.points, 3 * used.steps))
    errors = (equation.solve(u0.float(), alpha.float(), used) - converged).flatten(1).norm(dim=1)
    assert (errors / converged.flatten(1).norm(dim=1)).mean() < (5e-4 if family in ("wave", "klein-gordon") else 2e-4)
