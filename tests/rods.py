"""Two small problems with exact solutions, for the tests of learning from an equation."""

import numpy as np

X = np.linspace(0, 1, 17)
ROLES = {"inputs": "f:sample,x", "outputs": "u:sample,x"}
EQUATION = {"equation": "-u_xx = f", "boundary": {"all": "u = 0"}}
HEAT_ROLES = {"inputs": "u0:sample,x", "params": "nu", "outputs": "u:sample,t,x", "periodic": "x"}


def loaded(count, seed, *, solved=True, modes=5):
    """Return a string under random loads, which has more shapes than a few runs can show."""
    k = np.pi * np.arange(1, modes + 1)[:, None]
    weights = np.random.default_rng(seed).normal(size=(count, modes))
    arrays = {"x": X, "f": weights @ (k * np.sin(k * X))}
    return arrays | ({"u": weights @ (np.sin(k * X) / k)} if solved else {})


def heat(count, seed, times, *, solved=True):
    """Return diffusion round a ring."""
    random, x, k = np.random.default_rng(seed), np.arange(16) / 16, 2 * np.pi * np.arange(1, 3)[:, None]
    weights, nu = (
        random.normal(size=(count, 2)) + 1j * random.normal(size=(count, 2)),
        random.uniform(0.02, 0.04, count),
    )
    waves = weights[..., None] * np.exp(1j * k * x)
    u = (waves[:, None] * np.exp(-nu[:, None, None, None] * k**2 * times[:, None, None])).sum(axis=2).real
    return {"x": x, "t": times, "nu": nu, "u0": waves.sum(axis=1).real} | ({"u": u} if solved else {})
