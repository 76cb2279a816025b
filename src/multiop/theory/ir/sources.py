"""What the compilers take: a module or a surrogate, as a function of one row of inputs in a box."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from multiop.errors import MultiopError
from multiop.surrogate.surrogate import Surrogate
from multiop.theory.ir.activations import RELU, Activation
from multiop.theory.ir.box import Box
from multiop.theory.ir.circuit import Circuit
from multiop.theory.ir.physical import Columns, Physical
from multiop.theory.ir.tracing import OPERATORS, input_counts, operator_output
from multiop.theory.rewrites.conversion import float64_copy

Model = nn.Module | Surrogate


@dataclass(frozen=True)
class Source:
    physical: Physical
    circuit: Circuit
    """Of the inputs rescaled from the box to [−1, 1]."""

    @property
    def box(self) -> Box:
        return self.physical.box

    @property
    def activation(self) -> Activation:
        return self.circuit.activation or RELU

    @torch.no_grad()
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """By the module itself in float64, so that it checks the circuit too."""
        physical, module = self.physical, float64_copy(self.physical.module)
        scaled = torch.from_numpy((rows - physical.joined("centre")) * physical.joined("factor"))
        u, alpha, x = scaled.split(list(physical.counts), dim=1)
        values = module(u, alpha, x[:, None]) if type(module) in OPERATORS else module(u)
        return physical.offset + physical.scale * values[:, 0].numpy()


def physical_of(model: Model, box: Any, output: str | None) -> Physical:
    if isinstance(model, Surrogate):
        if box is not None and not isinstance(box, Mapping):
            raise MultiopError("A surrogate's box names its variables, as in box={'u0': (0, 1)}.")
        return Physical.of(model, output, box)
    if not isinstance(model, nn.Module):
        raise MultiopError(f"The source must be a module or a Surrogate, but is a {type(model).__name__}.")
    if output is not None:
        raise MultiopError("output= chooses among a surrogate's outputs, and a module has one. Leave it out.")
    counts = input_counts(model)
    whole, columns, start = Box.of((-1, 1) if box is None else box, sum(counts)), [], 0
    for name, role, count in zip(("u", "alpha", "x"), ("input", "param", "coord"), counts, strict=True):
        span = slice(start, start := start + count)
        columns += [Columns(name, role, Box(whole.lower[span], whole.upper[span]), np.zeros(count), np.ones(count))]
    return Physical(model, [found for found in columns if len(found.box)], 0.0, 1.0, False)


def source_of(model: Model, box: Any = None, output: str | None = None) -> Source:
    physical = physical_of(model, box, output)
    if physical.is_logarithmic:
        raise MultiopError(
            "The surrogate has a variable on a log scale, which no affine layer undoes. Leave out --log."
        )
    if isinstance(model, Surrogate) and type(physical.module) not in OPERATORS:
        raise MultiopError(
            f"A {type(physical.module).__name__} cannot be compiled. Train with --model net, deeponet, monet or mno."
        )
    if isinstance(model, Surrogate) and model._layout.description.sensors_differ:
        raise MultiopError(
            "The surrogate's operators each have their own sensors, but a network has one row of inputs."
        )
    size, (sensors, parameters, _) = len(physical.box), physical.counts
    circuit = Circuit(-np.ones(size), np.ones(size))
    given = circuit.inputs.scaled(physical.box.radius, physical.box.centre)
    given = given.scaled(1.0, -physical.joined("centre")).scaled(physical.joined("factor"))
    u, alpha, x = given[:sensors], given[sensors : sensors + parameters], given[sensors + parameters :]
    circuit.output = operator_output(circuit, physical.module, u, alpha, x, physical.scale).scaled(1.0, physical.offset)
    return Source(physical, circuit)
