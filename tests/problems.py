"""Small problems with known answers, in every shape that the library takes."""

import numpy as np
import torch

import multiop
from multiop.data.operator_data import layout_of
from multiop.surrogate.scaling import Scaling

TIMES = np.linspace(0.1, 0.4, 4)


def waves(x, coefficients):
    """Three harmonics of period 1, at any points."""
    k = 2 * np.pi * np.arange(1, 4)[:, None]
    return coefficients[:, :3] @ np.sin(k * x) + coefficients[:, 3:] @ np.cos(k * x)


def advection_arrays(count=120, seed=0, points=16, times=TIMES):
    """u(t, x) = u₀(x − ct) on the periodic unit interval."""
    random = np.random.default_rng(seed)
    x = np.arange(points) / points
    coefficients, speed = random.normal(size=(count, 6)) / [1, 2, 4, 1, 2, 4], random.uniform(0.4, 0.6, (count, 1))
    y = [[waves(x - c * t, row[None])[0] for t in times] for row, c in zip(coefficients, speed, strict=True)]
    return {"u": waves(x, coefficients), "c": speed, "y": np.array(y), "x": x, "t": times}


ADVECTION = {"inputs": "u:sample,x", "params": "c", "outputs": "y:sample,t,x", "periodic": "x"}


def advection(count=120, seed=0, **sizes):
    return multiop.OperatorData(advection_arrays(count, seed, **sizes), **ADVECTION)


def linear_arrays(count=40, seed=0):
    u = np.random.default_rng(seed).normal(size=(count, 6))
    return {"u": u, "y": u @ np.random.default_rng(99).normal(size=(6, 9)) + 1}


def ragged_arrays(count=40, seed=0):
    """y = 2 + sin(ax), at 6 to 12 random points for each sample."""
    random = np.random.default_rng(seed)
    a, x = random.uniform(1, 2, count), random.uniform(0, 2, (count, 12))
    x[np.arange(12) >= random.integers(6, 13, (count, 1))] = np.nan
    return {"a": a, "x": x, "y": 2 + np.sin(a[:, None] * x)}


RAGGED = {"params": "a", "outputs": "y:sample,point", "coords": "x:sample,point"}


def ragged(count=40, seed=0):
    return multiop.OperatorData(ragged_arrays(count, seed), **RAGGED)


def mesh_arrays(count=30, seed=0):
    """A plane in (x, y), which linear interpolation reproduces."""
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    nodes = np.vstack([corners, np.random.default_rng(7).random((200, 2))])
    slopes = np.random.default_rng(seed).normal(size=(count, 2))
    return {"slopes": slopes, "X": nodes, "p": 1 + slopes @ nodes.T}


MESH = {"params": "slopes", "outputs": "p", "coords": "X"}


def labelled_arrays(count=60, seed=0):
    """Three linear operators, told apart by a label."""
    random = np.random.default_rng(seed)
    x, numbers = np.arange(16) / 16, np.arange(count) % 3
    u = waves(x, random.normal(size=(count, 6)))
    y = np.array([2 + (j + 1) * np.roll(row, j) for j, row in zip(numbers, u, strict=True)])
    return {"u": u, "kind": np.array(["a", "b", "c"])[numbers], "y": y, "x": x, "s": x}


LABELLED = {"inputs": "u:sample,s", "params": "kind", "outputs": "y:sample,x"}


def labelled(count=60, seed=0):
    return multiop.OperatorData(labelled_arrays(count, seed), **LABELLED)


def smoothing(shape, count=60, seed=0, periodic=True):
    """A local nonlinear filter on a grid of any rank."""
    u = np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)
    y = 1 + sum(np.roll(u, 1, axis) for axis in range(1, u.ndim)) / 2 + 0.2 * u**2
    dims = list("pqr"[: len(shape)])
    spec = ",".join(["sample", *dims])
    return multiop.OperatorData({"u": u, "y": y}, inputs=f"u:{spec}", outputs=f"y:{spec}", periodic=dims * periodic)


def tensors(data):
    layout, rows = layout_of(data), np.arange(len(data))
    return layout, Scaling.measured(layout, data, rows).samples(data, rows)


def built(kind, data, **options):
    """A network with every weight disturbed, so that no path through it is zero."""
    layout, samples = tensors(data)
    torch.manual_seed(0)
    model = kind.build(layout, samples, **options)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    return model, samples


def fit(data, model="auto", steps=60, **arguments):
    return multiop.fit(data, model=model, steps=steps, progress=False, **arguments)


def heat_arrays(count=200, seed=0, times=TIMES, points=16):
    """u_t = νu_xx on the periodic unit interval. The speed `idle` has no effect."""
    random = np.random.default_rng(seed)
    x, coefficients = np.arange(points) / points, random.normal(size=(count, 6)) / [1, 2, 4, 1, 2, 4]
    nu, idle = random.uniform(0.01, 0.03, count), random.uniform(1, 2, count)
    decays = np.exp(-nu[:, None, None] * times[:, None] * (2 * np.pi * np.tile(np.arange(1, 4), 2)) ** 2)
    y = np.stack([waves(x, row * decay) for row, decay in zip(coefficients, decays, strict=True)])
    return {"u": waves(x, coefficients), "nu": nu, "idle": idle, "y": y, "x": x, "t": times}


HEAT = {"inputs": "u:sample,x", "params": ["nu", "idle"], "outputs": "y:sample,t,x", "periodic": "x"}


def heat(count=200, seed=0, **sizes):
    return multiop.OperatorData(heat_arrays(count, seed, **sizes), **HEAT)


def shapes():
    """Every model that `auto` can choose, on data that it takes, and the awkward kinds of data."""
    grid = [(name, advection_arrays, ADVECTION) for name in ("ridge", "kernel", "pod-mno", "local-mno", "grid-mno")]
    grid += [(name, advection_arrays, ADVECTION) for name in ("spectral-mno", "stepping-mno")]
    own_points = [(name, ragged_arrays, RAGGED) for name in ("mno", "point-ridge", "point-kernel", "point-mno")]
    return [*grid, *own_points, ("kernel", labelled_arrays, LABELLED), ("pod-mno", mesh_arrays, MESH)]


def front_arrays(count=20, seed=0):
    """A jump whose place and height follow from four parameters, which a few runs cannot cover."""
    p, x = np.random.default_rng(seed).uniform(size=(count, 4)), np.linspace(0, 1, 48)
    place = 0.2 + 0.4 * p[:, :1] + 0.2 * p[:, 1:2] * p[:, 2:3]
    return {"p": p, "x": x, "y": (1 + p[:, 3:] * x) * (x < place)}


FRONT = {"params": "p", "outputs": "y:sample,x"}


def front(count=20, seed=0):
    return multiop.OperatorData(front_arrays(count, seed), **FRONT)
