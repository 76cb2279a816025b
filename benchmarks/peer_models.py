"""The peers, from their own packages, as modules from standardised (u0, alpha) to the standardised solution."""

import math

import torch
from torch import nn
from torch.nn import functional


class Fno(nn.Module):
    """neuraloperator's FNO, with α as input channels and the times as output channels."""

    def __init__(self, shapes, *, modes, width, times=None):
        from neuralop.models import FNO

        super().__init__()
        self.grid, self.is_medium = shapes.grid, shapes.alpha_is_medium
        channels = 1 + (1 if self.is_medium else shapes.alpha)
        self.network = FNO((modes,) * len(self.grid), channels, times or len(shapes.times), width)

    def forward(self, u0, alpha):
        # The 129 sensors of a medium have the grid's points at their odd places.
        alpha = alpha[:, None, 1::2] if self.is_medium else alpha.reshape(*alpha.shape, *[1] * len(self.grid))
        return self.network(torch.cat([u0[:, None], alpha.expand(-1, -1, *self.grid)], dim=1))


class SteppingFno(nn.Module):
    """An FNO that predicts the change over one stored time, and is applied again and again."""

    def __init__(self, shapes, **sizes):
        super().__init__()
        self.change, self.times = Fno(shapes, times=1, **sizes), len(shapes.times)

    def rollout(self, state, alpha, steps):
        states = [state]
        for _ in range(steps):
            states.append(states[-1] + self.change(states[-1], alpha)[:, 0])
        return torch.stack(states[1:], dim=1)

    def forward(self, u0, alpha):
        return self.rollout(u0, alpha, self.times)


class Mionet(nn.Module):
    """DeepXDE's MIONet, with three hidden layers in each network and periodic features in its trunk."""

    def __init__(self, shapes, *, width, harmonics=6):
        import deepxde

        super().__init__()
        (points,), times = shapes.grid, torch.tensor(shapes.times / shapes.times[-1], dtype=torch.float32)
        t, turns = torch.cartesian_prod(times, torch.arange(points) / points).T
        angles = 2 * math.pi * turns[:, None] * torch.arange(1, harmonics + 1)
        self.register_buffer("features", torch.cat([2 * t[:, None] - 1, angles.sin(), angles.cos()], dim=1))
        layers = [[size, *[width] * 4] for size in (points, shapes.alpha, self.features.shape[1])]
        self.network = deepxde.nn.pytorch.mionet.MIONetCartesianProd(*layers, functional.silu, "Glorot normal")

    def forward(self, u0, alpha):
        return self.network((u0, alpha, self.features)).unflatten(1, (-1, u0.shape[1]))


PEERS = {"fno": Fno, "fno-stepping": SteppingFno, "mionet": Mionet}
