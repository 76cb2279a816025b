"""Two small studies whose answers are known in closed form."""

import numpy as np
import pytest
from scipy.stats import qmc

import multiop

X = np.linspace(0, 1, 41)


def line(a, b, c):
    """y = a + 2 b x + a c x², so each index and each optimum can be worked out by hand."""
    return a[:, None] + 2 * b[:, None] * X + (a * c)[:, None] * X**2


def front(speed, height):
    return height[:, None] / (1 + np.exp((X - speed[:, None]) / 0.03))


@pytest.fixture(scope="session")
def line_model():
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    a, b, c = np.vstack([corners, qmc.LatinHypercube(3, rng=0).random(52)]).T
    arrays = {"a": a, "b": b, "c": c, "x": X, "y": line(a, b, c)}
    data = multiop.OperatorData(arrays, params=["a", "b", "c"], outputs="y:sample,x")
    return multiop.fit(data, model="kernel", steps=1, progress=False)


@pytest.fixture(scope="session")
def front_runs():
    """Return what makes so many runs of a front, which few runs teach only roughly."""

    def runs(count, seed):
        speed, height = qmc.scale(qmc.LatinHypercube(2, rng=seed).random(count), [0.2, 1], [0.8, 2]).T
        return {"speed": speed, "height": height, "x": X, "S": front(speed, height)}

    return runs


@pytest.fixture(scope="session")
def front_model(front_runs):
    data = multiop.OperatorData(front_runs(25, 0), params=["speed", "height"], outputs="S:sample,x")
    return multiop.fit(data, model="kernel", steps=1, progress=False)
