"""The two tasks of from_the_equation.py, with reference solutions that owe nothing to multiop's solvers.

burgers: u_t + u u_x = ν u_xx on the periodic unit interval, at 128 points and t = 0.05, 0.1 … 0.5, with ν log-uniform
    from 0.005 to 0.05. The reference is the Cole–Hopf formula.
darcy: −∇·(a ∇u) = 1 on the unit square with u = 0 on its sides, at 33 × 33 nodes, with a smooth log-normal a. The
    reference is the five-point scheme on 129 × 129 nodes.
"""

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import spsolve

# The samples in each file, its seed, and whether it has the output.
FILES = {"train": (10, 0, True), "test": (200, 1, True), "inputs": (4000, 2, False)}
REFINEMENT = 4


def burgers(count, seed, is_solved):
    """Return the arrays of `count` samples."""
    random, x, t = np.random.default_rng(seed), np.arange(128) / 128, np.arange(1, 11) * 0.05
    modes = np.arange(1, 9)
    amplitudes = 0.4 / modes * (random.normal(size=(count, 8)) + 1j * random.normal(size=(count, 8)))
    nu, k = 0.005 * 10 ** random.random(count), 2j * np.pi * modes[:, None]
    arrays = {"x": x, "t": t, "nu": nu, "u0": (amplitudes @ np.exp(k * x)).real}
    if is_solved:
        origins = np.arange(-384, 640) / 256
        speeds = (x[:, None] - origins) / t[:, None, None]
        potentials = (amplitudes @ (np.exp(k * origins) / k)).real
        actions = (potential + speeds**2 * t[:, None, None] / 2 for potential in potentials)
        weights = (special.softmax(-action / (2 * one), axis=-1) for action, one in zip(actions, nu, strict=True))
        arrays["u"] = np.stack([(weight * speeds).sum(axis=-1) for weight in weights])
    return arrays


def darcy(count, seed, is_solved):
    """Return the arrays of `count` samples."""
    modes, x = np.arange(12), np.linspace(0, 1, 33)
    decay = 0.26 * (1 + np.add.outer(modes**2, modes**2) / 16) ** -1.5
    amplitudes = decay * np.random.default_rng(seed).normal(size=(count, 12, 12))

    def coefficient(weights, xs, ys):
        return np.exp(np.cos(np.pi * np.outer(xs, modes)) @ weights @ np.cos(np.pi * np.outer(modes, ys)))

    def solution(weights):
        cells = 32 * REFINEMENT
        nodes, faces = np.arange(1, cells) / cells, (np.arange(cells) + 0.5) / cells
        slope = cells * (sparse.eye_array(cells, cells - 1) - sparse.eye_array(cells, cells - 1, k=-1))
        same = sparse.eye_array(cells - 1)
        fluxes = (sparse.kron(slope, same), faces, nodes), (sparse.kron(same, slope), nodes, faces)
        matrix = sum(d.T @ sparse.diags_array(coefficient(weights, *at).ravel()) @ d for d, *at in fluxes)
        inner = spsolve(matrix.tocsc(), np.ones(len(nodes) ** 2), permc_spec="MMD_AT_PLUS_A")
        return np.pad(inner.reshape(len(nodes), -1), 1)[::REFINEMENT, ::REFINEMENT]

    arrays = {"x": x, "y": x, "a": coefficient(amplitudes, x, x)}
    return arrays | ({"u": np.stack(list(map(solution, amplitudes)))} if is_solved else {})


def write(folder, task):
    """Write the task's files into its own folder, unless they are there, and return that folder."""
    folder = folder / task
    folder.mkdir(parents=True, exist_ok=True)
    for name, arguments in FILES.items():
        if not (folder / f"{name}.npz").exists():
            np.savez(folder / f"{name}.npz", **{"burgers": burgers, "darcy": darcy}[task](*arguments))
    return folder
