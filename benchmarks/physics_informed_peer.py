"""DeepXDE's DeepONet, trained on the residual and the runs for from_the_equation.py.

The boundary conditions are built into the trunk. The output is linear in the trunk, so its derivatives need only the
trunk's, which all samples of a batch share. That is far quicker than differentiating each sample's output.
"""

import math
import os
import time

import numpy as np
import torch

WIDTH, RATE, BATCH, POINTS, HARMONICS = 128, 2e-3, 64, 256, 6
# The weight of the runs' and the initial condition's squared errors, beside the residual's.
DATA_WEIGHT = 100.0


def with_derivatives(function, points, axis):
    """Return a function of (point, coordinate), and its first two derivatives along one coordinate."""
    direction = torch.eye(2)[axis].expand_as(points)

    def with_slope(at):
        return torch.func.jvp(function, (at,), (direction,))

    (value, slope), (_, bend) = torch.func.jvp(with_slope, (points,), (direction,))
    return value, slope, bend


class Darcy:
    """The trunk's features and the loss of −∇·(a ∇u) = 1."""

    def __init__(self, inputs):
        x = torch.tensor(inputs["x"]).float()
        self.grid = torch.cartesian_prod(x, x)
        a = inputs["a"]
        slopes = np.gradient(a, inputs["x"], inputs["y"], axis=(1, 2), edge_order=2)
        self.a, self.a_x, self.a_y = (torch.tensor(field).float().flatten(1) for field in (a, *slopes))

    def branch_inputs(self, arrays):
        return torch.tensor(arrays["a"]).float().flatten(1).log()

    def features(self, points):
        return 2 * points - 1

    def envelope(self, points):
        return points[:, :1] * (1 - points[:, :1]) * points[:, 1:] * (1 - points[:, 1:])

    def loss(self, coefficients, trunk, rows):
        nodes = torch.randint(len(self.grid), (POINTS,))
        (_, u_x, u_xx), (_, u_y, u_yy) = (
            [coefficients @ part.T for part in with_derivatives(trunk, self.grid[nodes], axis)] for axis in (0, 1)
        )
        a, a_x, a_y = (field[rows][:, nodes] for field in (self.a, self.a_x, self.a_y))
        return (u_xx + u_yy + (a_x * u_x + a_y * u_y + 1) / a).square().mean()


class Burgers:
    """The trunk's features and the loss of u_t + u u_x = ν u_xx, with its initial condition."""

    def __init__(self, inputs):
        t, x, self.u0, self.nu = (torch.tensor(inputs[name]).float() for name in ("t", "x", "u0", "nu"))
        self.grid, self.start = torch.cartesian_prod(t, x), torch.cartesian_prod(torch.zeros(1), x)
        self.extent = torch.tensor([t[-1], 1.0])

    def branch_inputs(self, arrays):
        return torch.tensor(np.column_stack([arrays["u0"], np.log(arrays["nu"] / 0.016)])).float()

    def features(self, points):
        angles = 2 * math.pi * points[:, 1:] * torch.arange(1, HARMONICS + 1)
        return torch.cat([2 * points[:, :1] / self.extent[0] - 1, angles.sin(), angles.cos()], dim=1)

    def envelope(self, points):
        return 1.0

    def loss(self, coefficients, trunk, rows):
        points = torch.rand(POINTS, 2) * self.extent
        u, u_x, u_xx = (coefficients @ part.T for part in with_derivatives(trunk, points, 1))
        u_t = coefficients @ torch.func.jvp(trunk, (points,), (torch.eye(2)[0].expand_as(points),))[1].T
        at_start = coefficients @ trunk(self.start).T - self.u0[rows]
        return (u_t + u * u_x - self.nu[rows, None] * u_xx).square().mean() + DATA_WEIGHT * at_start.square().mean()


def predictions(task, runs, inputs, test, seconds, seed):
    """Train by Adam with linear decay for so many seconds, and return the test predictions with a note."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde

    torch.manual_seed(seed)
    problem = {"burgers": Burgers, "darcy": Darcy}[task](inputs)
    unsolved, solved = problem.branch_inputs(inputs), problem.branch_inputs(runs)
    outputs = torch.tensor(runs["u"]).float().flatten(1)
    sizes = unsolved.shape[1], problem.features(problem.grid).shape[1]
    network = deepxde.nn.DeepONetCartesianProd(*([size, *[WIDTH] * 4] for size in sizes), "tanh", "Glorot normal")

    def trunk(points):
        return problem.envelope(points) * network.trunk(problem.features(points)).tanh() / math.sqrt(WIDTH)

    optimiser, steps, started = torch.optim.Adam(network.parameters()), 0, time.monotonic()
    while (spent := (time.monotonic() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = RATE * (1 - spent)
        rows, nodes = torch.randint(len(unsolved), (BATCH,)), torch.randint(len(problem.grid), (POINTS,))
        misfit = network.branch(solved) @ trunk(problem.grid[nodes]).T - outputs[:, nodes]
        loss = problem.loss(network.branch(unsolved[rows]), trunk, rows) + DATA_WEIGHT * misfit.square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        steps += 1
    with torch.no_grad():
        predicted = network.branch(problem.branch_inputs(test)) @ trunk(problem.grid).T
    return predicted.numpy().reshape(test["u"].shape), f"DeepONet, {steps} steps"
