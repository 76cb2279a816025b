"""Two families that no setting of multiop was chosen on. Keep it so: they show whether `auto` carries over.

`flame` has few runs and a moving front. `coarsening` has an input field in two dimensions.
"""

import numpy as np
from commands import WORK


def flame(count, random):
    """A bistable front, u_t = D u_xx + k u (1 − u)(u − a), which starts near a wall and is carried by a wind."""
    diffusivity, rate, threshold, wind = random.uniform([1e-4, 30, 0.15, 0], [4e-4, 60, 0.35, 0.5], (count, 4)).T
    x, times, steps = np.linspace(0, 1, 200), np.arange(1, 11) / 10, 100
    spacing, dt = x[1], 0.1 / steps
    u, frames = np.tile(1.0 * (x < 0.15), (count, 1)), []
    for _ in times:
        for _ in range(steps):
            padded = np.pad(u, ((0, 0), (1, 1)), mode="edge")
            curvature, slope = np.diff(padded, 2) / spacing**2, np.diff(padded[:, :-1]) / spacing
            reaction = rate[:, None] * u * (1 - u) * (u - threshold[:, None])
            u = u + dt * (diffusivity[:, None] * curvature - wind[:, None] * (1 + x) * slope + reaction)
        frames.append(u)
    params = {"diffusivity": diffusivity, "rate": rate, "threshold": threshold, "wind": wind}
    return params | {"t": times, "x": x, "u": np.stack(frames, axis=1)}


def coarsening(count, random):
    """Allen–Cahn, u_t = ε² Δu + u − u³ + h, on a periodic square from a smooth random field."""
    width, bias = random.uniform([0.03, -0.1], [0.06, 0.1], (count, 2)).T
    side, times, steps = 32, np.arange(1, 7) / 2, 10
    dt = 0.5 / steps
    squares = np.fft.fftfreq(side, 1 / side)[:, None] ** 2 + np.fft.rfftfreq(side, 1 / side) ** 2
    start = np.fft.irfft2(np.fft.rfft2(random.normal(size=(count, side, side))) * np.exp(-squares / 12))
    u = start = 0.4 * start / start.std()
    decay, frames = np.exp(-dt * (2 * np.pi * width[:, None, None]) ** 2 * squares), []
    for _ in times:
        for _ in range(steps):
            u = np.fft.irfft2(decay * np.fft.rfft2(u + dt * (u - u**3 + bias[:, None, None])))
        frames.append(u)
    axis = np.arange(side) / side
    fields = {"start": start.astype("f4"), "u": np.stack(frames, axis=1).astype("f4")}
    return fields | {"width": width, "bias": bias, "t": times, "x": axis, "y": axis}


# Each family's solver, its number of training runs and its flags.
FAMILIES = {
    "flame": (flame, 40, "--param diffusivity --param rate --param threshold --param wind --output u:sample,t,x"),
    "coarsening": (
        coarsening,
        1000,
        "--input start:sample,x,y --param width --param bias --output u:sample,t,x,y --periodic x --periodic y",
    ),
}


def unseen_task(name):
    """Write a family's files, and return the arguments to train with and the test file."""
    solve, count, flags = FAMILIES[name]
    training, test = WORK / f"{name}-train.npz", WORK / f"{name}-test.npz"
    WORK.mkdir(exist_ok=True)
    np.savez(training, **solve(count, np.random.default_rng(0)))
    np.savez(test, **solve(200, np.random.default_rng(1)))
    return [training, *flags.split()], test
