import numpy as np
import pytest
import torch

import multiop
from multiop.equations.families.navier_stokes import NavierStokes
from multiop.equations.numerics.periodic_grid import PeriodicGrid

FAMILY = NavierStokes(snapshots=2)


def test_shapes_points_and_viscosities():
    data = multiop.generate("navier-stokes", samples=2, progress=False).dataset
    assert (data.u0.shape, data.alpha.shape, data.solution.shape) == ((2, 64, 64), (2, 1), (2, 6, 64, 64))
    assert data.t.values.tolist() == [2, 4, 6, 8, 10, 12] and np.allclose(data.y, np.arange(64) / 64)
    exponents = np.log10(FAMILY.draw_params(np.random.default_rng(0), 2000, ood=False)["alpha"])
    assert np.allclose(np.quantile(exponents, [0, 0.5, 1]), [-4, -3.5, -3], atol=0.03)


def test_the_initial_field_has_the_stated_spectrum():
    power = np.square(np.abs(np.fft.fft2(FAMILY.draw_vorticity(np.random.default_rng(0), 400), norm="forward"))).mean(0)
    for k in ((1, 0), (3, 4), (0, 31)):
        assert power[k] == pytest.approx(2 * 7**3 * (4 * np.pi**2 * np.sum(np.square(k)) + 49) ** -2.5, rel=0.2)
    assert power[0, 0] + power[0, 32] + power[23, 23] < 1e-25


def test_from_rest_it_follows_the_forcing_exactly():
    x, y = PeriodicGrid(FAMILY.periods, (64, 64)).positions({"x": 0, "y": 0}).values()
    forcing, decay = 0.1 * ((2 * np.pi * (x + y)).sin() + (2 * np.pi * (x + y)).cos()), 8 * np.pi**2 * 1e-3
    *_, last = FAMILY.evolve(0 * x[None], torch.tensor([[1e-3]], dtype=torch.float64))
    np.testing.assert_allclose(last[0], forcing * (1 - np.exp(-4 * decay)) / decay, atol=1e-9)


def test_stored_solutions_are_near_those_of_a_finer_grid():
    u0, viscosity = FAMILY.draw_vorticity(np.random.default_rng(0), 1), torch.tensor([[1e-4]])
    *_, stored = FAMILY.evolve(u0.float(), viscosity)
    *_, finer = FAMILY.evolve(PeriodicGrid(FAMILY.periods, (128, 128)).interpolate(u0), viscosity.double())
    assert (stored - finer[:, ::2, ::2]).norm() < 1e-3 * stored.norm()
