"""Where a network lies in the class F_NN of Definition 2.6."""

from typing import Any

import numpy as np
import torch
from torch import nn

from multiop.models.published.builders import CoordinateFeatures
from multiop.models.published.low_rank import Mixed
from multiop.models.published.modules.deep_narrow import DeepNarrow
from multiop.models.published.modules.deeponet import DeepONetC
from multiop.models.published.modules.mionet import MIONet
from multiop.models.published.modules.multi_deeponet import MultiDeepONet
from multiop.theory.ir.box import Box
from multiop.theory.ir.circuit import Circuit
from multiop.theory.ir.compiled import CompiledNetwork
from multiop.theory.ir.networks import PreciseNetwork
from multiop.theory.ir.sources import Model, physical_of
from multiop.theory.ir.tracing import OPERATORS, trace
from multiop.theory.rewrites.conversion import float64_copy

PROBES = 4096


def fnn_report(
    model: Model | PreciseNetwork | CompiledNetwork, box: Any = None, *, output: str | None = None
) -> dict[str, Any]:
    """Measure the quantities that place a network in the class F_NN. Consecutive affine maps count as one layer.

    Args:
        model: A module, a surrogate of a published architecture, a compiled network, or a `sawtooth`. A surrogate is
            measured in its scaled units.
        box: The inputs over which outputs are bounded, as for `compile_narrow`. A compiled network has its own box by
            default, and a sawtooth [0, 1].
        output: The name of the output to report on, if a surrogate has several.

    Returns:
        The `inputs`, `outputs`, `depth`, `width`, `nonzeros` and `largest_parameter`, and a `sampled_bound` and a
            `certified_bound` between which the largest output on the box lies. An operator model gets such a report for
            each subnetwork, by name.
    """
    if isinstance(model, PreciseNetwork):
        if box is None:
            box = (0, 1)
        model = model.dense().to_sequential()
    if isinstance(model, CompiledNetwork):
        if box is None:
            sides = model.describe()["box"]
            box = (sides["lower"], sides["upper"])
        model = model.to_sequential()
    physical = physical_of(model, box, output)
    module = float64_copy(physical.module)
    whole = physical.scaled_box
    if not isinstance(module, (*OPERATORS, MultiDeepONet)):
        return _report(module, whole)
    u, alpha, x = np.split(np.arange(len(whole)), np.cumsum(physical.counts[:2]))
    networks = _subnetworks(module, u, alpha, x)
    return {name: _report(net, Box(whole.lower[read], whole.upper[read])) for name, (net, read) in networks.items()}


def _subnetworks(
    module: nn.Module, u: np.ndarray, alpha: np.ndarray, x: np.ndarray
) -> dict[str, tuple[nn.Module, np.ndarray]]:
    """Return each subnetwork by name, with the numbers of the columns that it reads."""
    if isinstance(module, DeepNarrow):
        return {"layers": (module.layers, np.concatenate([u, x]))}
    if isinstance(module, Mixed):
        return _subnetworks(module.inner, u, alpha, x) | {"trunk": (module.trunk, x)}
    found = {}
    both = np.concatenate([alpha, u])
    read = {"parameter_network": alpha, "branch": both if isinstance(module, DeepONetC) else u, "trunk": x}
    for name, child in module.named_children():
        if not isinstance(child, nn.ModuleList):
            found[name] = child, read[name]
            continue
        pieces = [x if name == "trunks" else u] * len(child)
        if isinstance(module, MIONet):
            pieces = np.split(both, np.cumsum(module.sizes)[:-1])
        found |= {f"{name}.{number}": pair for number, pair in enumerate(zip(child, pieces, strict=True))}
    return found


@torch.no_grad()
def _report(network: nn.Module, box: Box) -> dict[str, Any]:
    sampled = float(network(torch.from_numpy(box.probes(PROBES))).abs().max())
    if isinstance(network, nn.Sequential) and isinstance(network[0], CoordinateFeatures):
        # Sines and cosines are outside F_NN, so the report is on the layers after them, with them as its inputs.
        harmonic_count = 2 * sum(network[0].counts)
        reach = np.concatenate([2 * np.maximum(-box.lower, box.upper), np.ones(harmonic_count)])
        network = network[1]
        box = Box(-reach, reach)
    circuit = Circuit(box.lower, box.upper)
    outputs = trace(circuit, network, circuit.inputs)
    layers = [*(step[0] for step in circuit.steps), outputs]
    parameters = [part for layer in layers for part in (layer.weights, layer.bias)]
    return {
        "inputs": len(box),
        "outputs": len(outputs),
        "depth": len(layers),
        "width": max(map(len, layers[:-1]), default=0),
        "nonzeros": int(sum(map(np.count_nonzero, parameters))),
        "largest_parameter": float(max(np.abs(part).max(initial=0) for part in parameters)),
        "sampled_bound": sampled,
        "certified_bound": float(circuit.bound(outputs).max()),
    }
