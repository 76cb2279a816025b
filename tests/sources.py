"""Random sources for the constructions: weights and biases uniform in ±1/√fan-in, in float64."""

import numpy as np
import torch
from torch import nn

from multiop.models import MLP, MNO, AlternativeMNO, DeepONet, DeepONetC, ExactMNO, MIONet, MONet, Net


def uniform(module, seed=0):
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for layer in module.double().modules():
            for parameter in layer.parameters(recurse=False):
                fan_in = layer.in_features if isinstance(layer, nn.Linear) else parameter.shape[-1]
                parameter.uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=random)
    return module


def net(m, n, branch_terms, terms, activation="relu", seed=0):
    return uniform(Net(m, n, branch_terms=branch_terms, terms=terms, activation=activation), seed)


def mlp(inputs, outputs, **options):
    return MLP(inputs, outputs, **{"width": 4, "depth": 2} | options)


def factors(heads, branch, trunk, **options):
    return {"parameter_network": mlp(2, heads), "branch": mlp(3, branch, **options), "trunk": mlp(1, trunk)}


def large_deeponet():
    return uniform(DeepONet(branch=MLP(64, 64, width=64, depth=3), trunk=MLP(2, 64, width=64, depth=3)))


# Each with the number of inputs in its row. All read 3 sensors, 2 parameters if any, and 1 coordinate.
SMALL = {
    "mlp": (lambda: mlp(4, 1), 4),
    "net": (lambda: Net(3, 1, branch_terms=2, terms=3), 4),
    "deeponet": (lambda: DeepONet(branch=mlp(3, 6), trunk=mlp(1, 3)), 4),
    "deeponet-c": (lambda: DeepONetC(branch=mlp(5, 3), trunk=mlp(1, 3)), 6),
    "mionet": (lambda: MIONet(branches=[mlp(2, 3), mlp(2, 3), mlp(1, 3)], sizes=[2, 2, 1], trunk=mlp(1, 3)), 6),
    "shallow monet": (lambda: MONet.shallow(3, 2, 1, heads=2, branch_terms=2, terms=3), 6),
    "monet": (lambda: MONet(**factors(6, 6, 3)), 6),
    "mno": (lambda: MNO(**factors(2, 6, 6, residual=True)), 6),
    "mno with one branch": (lambda: MNO(**factors(2, 3, 6), shared_branch=True), 6),
    "mno with one trunk": (lambda: MNO(**factors(2, 6, 3)), 6),
    "exact": (lambda: ExactMNO(**factors(2, 3, 4), shape=(2, 3, 4)), 6),
    "alternative": (lambda: AlternativeMNO(**factors(2, 3, 4), shape=(2, 3, 4)), 6),
}


def rows(count, size, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, size))


@torch.no_grad()
def values(source, inputs, coordinates=1):
    """The source at rows of u, α and x. One that reads α and u together takes them in that order."""
    inputs = torch.as_tensor(inputs)
    if isinstance(source, nn.Sequential):
        return source(inputs)[:, 0].numpy()
    sensors = 3 if hasattr(source, "parameter_network") else inputs.shape[1] - coordinates
    u, alpha, x = inputs[:, :sensors], inputs[:, sensors:-coordinates], inputs[:, -coordinates:]
    return source(u, alpha, x[:, None])[:, 0].numpy()
