"""The wave equation with a speed that varies in time."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.interpolate import CubicSpline

from multiop.equations.families.equation import (
    INTERVAL,
    TIMES,
    Alpha,
    Equation,
    Field,
    Resolution,
    to_field,
    to_spectrum,
    wavenumbers,
)
from multiop.equations.families.random_functions import gaussian_process

ALPHA_SENSORS = np.linspace(0, TIMES[-1], 64)


class Wave(Equation):
    """u_tt = α(t)²u_xx from rest, with α a smooth function spanning [0, 1].

    It is linear in u₀, so each mode is an oscillator, which is stepped exactly at the speed of each step's midpoint.
    """

    alpha_dim = "ta"
    alpha_sensors = ALPHA_SENSORS
    alpha_along = "t"
    text = ("u_tt = a^2*u_xx",)

    def draw_alpha(self, random: np.random.Generator, count: int, *, ood: bool) -> np.ndarray:
        return gaussian_process(random, count, ALPHA_SENSORS[:, None] - ALPHA_SENSORS)

    def resolution(self, amplitude: int) -> Resolution:
        return Resolution(points=512, steps=10)

    def evolve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[Field]:
        dt = INTERVAL / resolution.steps
        midpoints = dt * (np.arange(len(TIMES) * resolution.steps) + 0.5)
        spline = CubicSpline(ALPHA_SENSORS, np.eye(len(ALPHA_SENSORS)))(midpoints)
        speeds = (torch.from_numpy(spline).to(alpha) @ alpha.T).abs()
        phase_per_speed = dt * wavenumbers(resolution.points, u0)
        start = to_spectrum(u0, resolution.points)
        # The gain of each mode, and its rate of change times dt.
        gain, rate = torch.ones_like(start.real), torch.zeros_like(start.real)
        for interval in speeds.split(resolution.steps):
            for speed in interval:
                angle = (speed[:, None] * phase_per_speed).clamp_min(1e-9)
                cos, sin = angle.cos(), angle.sin()
                gain, rate = cos * gain + sin / angle * rate, cos * rate - angle * sin * gain
            yield to_field(gain * start)
