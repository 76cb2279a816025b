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
from multiop.theory.checks import as_array
from multiop.theory.ir.activations import Activation
from multiop.theory.ir.circuit import Circuit, Values, side_by_side
from multiop.theory.ir.networks import Float64Sequential
from multiop.theory.rewrites.conversion import Ones

# Types are matched exactly throughout, because a subclass may compute something else.
OPERATORS = (Net, DeepONet, DeepONetC, MIONet, MONet, MNO, ExactMNO, AlternativeMNO, Mixed, DeepNarrow)


def input_count(network: nn.Module) -> int:
    for layer in network.modules():
        if isinstance(layer, Ones):
            return 0
        if isinstance(layer, CoordinateFeatures):
            return len(layer.counts)
        if isinstance(layer, Encoder):
            return len(layer.mean)
        if isinstance(layer, nn.Linear):
            return layer.in_features
    raise _unknown(next(layer for layer in network.modules() if not any(layer.children())))


def input_counts(module: nn.Module) -> tuple[int, int, int]:
    """Of u, α and x. Where one branch reads α and u alike, all of that counts as u."""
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
    return type(module.inner if isinstance(module, Mixed) else module) not in (Net, DeepONet, DeepNarrow)


def through(circuit: Circuit, layer: nn.Module, values: Values) -> Values:
    """The outputs of a network of one input."""
    if (activation := Activation.of(layer)) is not None:
        return circuit.neurons(values, activation)
    if type(layer) is nn.Linear:
        if layer.in_features != len(values):
            raise MultiopError(f"A layer of the source takes {layer.in_features} values, but gets {len(values)}.")
        return values.mapped(as_array(layer.weight), 0.0 if layer.bias is None else as_array(layer.bias))
    if isinstance(layer, nn.Sequential) and type(layer) in (nn.Sequential, MLP, Residual, Float64Sequential):
        result = functools.reduce(lambda so_far, inner: through(circuit, inner, so_far), layer, values)
        return values + result if isinstance(layer, Residual) else result
    if isinstance(layer, Encoder):
        return values.scaled(1.0, -as_array(layer.mean)).mapped(as_array(layer.weights).T)
    if isinstance(layer, WithSkip):
        return through(circuit, layer.network, values) + through(circuit, layer.skip, values)
    if isinstance(layer, SummedLinear):
        stacked = as_array(layer.stacked.weight), as_array(layer.stacked.bias)
        weight, bias = (part.reshape(layer.copies, -1, *part.shape[1:]) for part in stacked)
        return functools.reduce(Values.__add__, map(values.mapped, weight, bias))
    if isinstance(layer, WeightedSums):
        weight = as_array(layer.weight)
        by_term = np.arange(weight.size).reshape(weight.shape).T.ravel()
        return values.scaled(weight.ravel())[by_term].summed(len(weight))
    if isinstance(layer, Ones):
        return values.mapped(np.zeros((1, len(values))), 1.0)
    if type(layer) is nn.Identity:
        return values
    raise _unknown(layer)


def _unknown(layer: nn.Module) -> MultiopError:
    if isinstance(layer, CoordinateFeatures):
        return MultiopError(
            "The source's trunk sees sines and cosines of the coordinates, which are no layers of its activation. "
            "Train it with --option harmonics=0 --option activation=relu."
        )
    return MultiopError(
        f"The source contains a {type(layer).__name__}, but may hold only linear layers and one activation, alone or "
        "in a Net, DeepONet, MIONet, MONet or MNO."
    )


def operator_output(circuit: Circuit, module: nn.Module, u: Values, alpha: Values, x: Values, scale: float) -> Values:
    """`scale` times the module's value. It goes into the trunk, because products are only ever added."""
    if isinstance(module, DeepNarrow):
        return through(circuit, module.layers, side_by_side([u, x])).scaled(scale)
    if type(module) not in OPERATORS:
        values = through(circuit, module, u)
        if len(values) != 1:
            raise MultiopError(f"The source must have one output, but has {len(values)}.")
        return values.scaled(scale)
    coefficients = _coefficients(circuit, module.inner if isinstance(module, Mixed) else module, u, alpha)
    basis = through(circuit, module.get_submodule("trunk"), x).scaled(scale)
    if isinstance(module, ExactMNO | Mixed):
        basis = basis.mapped(as_array(module.tensor).reshape(-1, len(basis)))
    return circuit.products(coefficients.summed(len(basis)), basis).summed(1)


def _coefficients(circuit: Circuit, module: nn.Module, u: Values, alpha: Values) -> Values:
    if isinstance(module, DeepONet):
        return through(circuit, module.branch, side_by_side([alpha, u]) if isinstance(module, DeepONetC) else u)
    if isinstance(module, MIONet):
        given, ends = side_by_side([alpha, u]), np.cumsum(module.sizes)
        pieces = zip(module.branches, ends - module.sizes, ends, strict=True)
        return functools.reduce(circuit.products, [through(circuit, b, given[start:end]) for b, start, end in pieces])
    assert isinstance(module, MONet | MNO | ExactMNO)
    weights, branch = through(circuit, module.parameter_network, alpha), through(circuit, module.branch, u)
    if isinstance(module, ExactMNO) or getattr(module, "shared_branch", False):
        branch = branch[np.tile(np.arange(len(branch)), len(weights))]
    return circuit.products(weights[np.arange(len(branch)) // (len(branch) // len(weights))], branch)
