"""Reading a module's layers into a circuit."""

import functools

import numpy as np
from torch import nn

from multiop.errors import MultiopError
from multiop.models.layers.pca import Encoder
from multiop.models.published.builders import CoordinateFeatures, WithSkip
from multiop.models.published.low_rank import Mixed
from multiop.models.published.modules.deep_narrow import DeepNarrow
from multiop.models.published.modules.deeponet import DeepONet, DeepONetC, Net
from multiop.models.published.modules.mionet import MIONet
from multiop.models.published.modules.mno import MNO, AlternativeMNO, ExactMNO
from multiop.models.published.modules.monet import MONet
from multiop.models.published.modules.multi_deeponet import MultiDeepONet
from multiop.models.published.modules.subnetworks import MLP, Residual, SummedLinear, WeightedSums
from multiop.theory.checks import as_array, spell_options
from multiop.theory.ir.activations import Activation
from multiop.theory.ir.circuit import AffineValues, Circuit, concatenate
from multiop.theory.ir.networks import Float64Sequential
from multiop.theory.rewrites.conversion import Ones

# Types are matched exactly throughout, because a subclass may compute something else.
OPERATORS = (Net, DeepONet, DeepONetC, MIONet, MONet, MNO, ExactMNO, AlternativeMNO, Mixed, DeepNarrow)


def input_count(network: nn.Module) -> int:
    """Count a network's inputs, from the first of its layers that fixes their number."""
    for layer in network.modules():
        if isinstance(layer, Ones):
            return 0
        if isinstance(layer, CoordinateFeatures):
            return len(layer.counts)
        if isinstance(layer, Encoder):
            return len(layer.mean)
        if isinstance(layer, nn.Linear):
            return layer.in_features
    raise _unsupported_layer(next(layer for layer in network.modules() if not any(layer.children())))


def input_counts(module: nn.Module) -> tuple[int, int, int]:
    """Count the columns of u, of α and of x. Where one branch reads α and u alike, all of that counts as u."""
    if isinstance(module, MultiDeepONet):
        return input_count(module.branches), len(module.tensor), input_count(module.trunks)
    if type(module) not in OPERATORS:
        return input_count(module), 0, 0
    if isinstance(module, DeepNarrow):
        return module.sensors, 0, input_count(module) - module.sensors
    inner = module.inner if isinstance(module, Mixed) else module
    parts = dict(inner.named_children()) | dict(module.named_children())
    sensors = sum(inner.sizes) if isinstance(inner, MIONet) else input_count(parts["branch"])
    parameters = input_count(parts["parameter_network"]) if "parameter_network" in parts else 0
    return sensors, parameters, input_count(parts["trunk"])


def reads_alpha(module: nn.Module) -> bool:
    """Say whether an operator model depends on the parameters α."""
    return type(module.inner if isinstance(module, Mixed) else module) not in (Net, DeepONet, DeepNarrow)


def trace(circuit: Circuit, layer: nn.Module, values: AffineValues) -> AffineValues:
    """Add a layer, or a network of one argument, to the circuit, and return its outputs for `values`."""
    activation = Activation.of(layer)
    if activation is not None:
        return circuit.neurons(values, activation)
    if type(layer) is nn.Linear:
        if layer.in_features != len(values):
            raise MultiopError(f"A layer of the source takes {layer.in_features} values, but gets {len(values)}.")
        return values.transform(as_array(layer.weight), 0.0 if layer.bias is None else as_array(layer.bias))
    if isinstance(layer, nn.Sequential) and type(layer) in (nn.Sequential, MLP, Residual, Float64Sequential):
        result = values
        for inner in layer:
            result = trace(circuit, inner, result)
        return values + result if isinstance(layer, Residual) else result
    if isinstance(layer, Encoder):
        return values.rescale(1.0, -as_array(layer.mean)).transform(as_array(layer.weights).T)
    if isinstance(layer, WithSkip):
        return trace(circuit, layer.network, values) + trace(circuit, layer.skip, values)
    if isinstance(layer, SummedLinear):
        stacked = as_array(layer.stacked.weight), as_array(layer.stacked.bias)
        weight, bias = (part.reshape(layer.copies, -1, *part.shape[1:]) for part in stacked)
        return functools.reduce(AffineValues.__add__, map(values.transform, weight, bias))
    if isinstance(layer, WeightedSums):
        weight = as_array(layer.weight)
        by_term = np.arange(weight.size).reshape(weight.shape).T.ravel()
        return values.rescale(weight.ravel())[by_term].sum_groups(len(weight))
    if isinstance(layer, Ones):
        return values.transform(np.zeros((1, len(values))), 1.0)
    if type(layer) is nn.Identity:
        return values
    raise _unsupported_layer(layer)


def _unsupported_layer(layer: nn.Module) -> MultiopError:
    if isinstance(layer, CoordinateFeatures):
        return MultiopError(
            "The source's trunk sees sines and cosines of the coordinates, which are no layers of its activation. "
            f"Train it with {spell_options(harmonics=0, activation='relu')}."
        )
    return MultiopError(
        f"The source contains a {type(layer).__name__}, but may hold only linear layers and one activation, alone or "
        "in a Net, DeepONet, MIONet, MONet or MNO."
    )


def operator_output(
    circuit: Circuit, module: nn.Module, u: AffineValues, alpha: AffineValues, x: AffineValues, scale: float
) -> AffineValues:
    """Trace `scale` times the module's value. The scale goes into the trunk, because products are only ever added."""
    if isinstance(module, DeepNarrow):
        return trace(circuit, module.layers, concatenate([u, x])).rescale(scale)
    if type(module) not in OPERATORS:
        values = trace(circuit, module, u)
        if len(values) != 1:
            raise MultiopError(f"The source must have one output, but has {len(values)}.")
        return values.rescale(scale)
    coefficients = _coefficients(circuit, module.inner if isinstance(module, Mixed) else module, u, alpha)
    basis = trace(circuit, module.get_submodule("trunk"), x).rescale(scale)
    if isinstance(module, ExactMNO | Mixed):
        basis = basis.transform(as_array(module.tensor).reshape(-1, len(basis)))
    return circuit.products(coefficients.sum_groups(len(basis)), basis).sum_groups(1)


def _coefficients(circuit: Circuit, module: nn.Module, u: AffineValues, alpha: AffineValues) -> AffineValues:
    """Trace what multiplies the trunk's functions: the branch, times any parameter network or other branches."""
    if isinstance(module, DeepONet):
        return trace(circuit, module.branch, concatenate([alpha, u]) if isinstance(module, DeepONetC) else u)
    if isinstance(module, MIONet):
        given = concatenate([alpha, u])
        ends = np.cumsum(module.sizes)
        pieces = zip(module.branches, ends - module.sizes, ends, strict=True)
        return functools.reduce(circuit.products, [trace(circuit, b, given[start:end]) for b, start, end in pieces])
    assert isinstance(module, MONet | MNO | ExactMNO)
    weights = trace(circuit, module.parameter_network, alpha)
    branch = trace(circuit, module.branch, u)
    if isinstance(module, ExactMNO) or getattr(module, "shared_branch", False):
        branch = branch[np.tile(np.arange(len(branch)), len(weights))]
    terms_per_weight = len(branch) // len(weights)
    return circuit.products(weights[np.arange(len(branch)) // terms_per_weight], branch)
