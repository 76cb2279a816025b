"""What the compilers take: a module or a surrogate, as a function of one row of inputs in a box."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from multiop.errors import MultiopError, argument
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.theory.checks import spell_compilable_models
from multiop.theory.ir.activations import RELU, Activation
from multiop.theory.ir.box import Box
from multiop.theory.ir.circuit import Circuit
from multiop.theory.ir.physical import Columns, Physical
from multiop.theory.ir.tracing import OPERATORS, input_counts, operator_output
from multiop.theory.rewrites.conversion import float64_copy

Model = nn.Module | Surrogate


@dataclass(frozen=True)
class Source:
    """A model that is to be compiled, both as its module and as a circuit. Call it with rows of physical inputs."""

    physical: Physical
    circuit: Circuit
    """It takes the inputs rescaled from the box to [−1, 1]."""

    @property
    def box(self) -> Box:
        """Return the inputs, in physical units, that the result must be valid for."""
        return self.physical.box

    @property
    def activation(self) -> Activation:
        """Return the source's one activation. A source that has none counts as a ReLU one."""
        return self.circuit.activation or RELU

    @torch.no_grad()
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Run the module itself in float64, so that a comparison with it checks the circuit too."""
        physical = self.physical
        module = float64_copy(physical.module)
        scaled = torch.from_numpy((rows - physical.all_columns("centre")) * physical.all_columns("factor"))
        u, alpha, x = scaled.split(list(physical.counts), dim=1)
        values = module(u, alpha, x[:, None]) if type(module) in OPERATORS else module(u)
        return physical.offset + physical.scale * values[:, 0].numpy()


def physical_of(model: Model, box: Any, output: str | None) -> Physical:
    """Check a user's model, box and output. A plain module has no units, and by default the box [−1, 1]."""
    if isinstance(model, Surrogate):
        if box is not None and not isinstance(box, Mapping):
            raise MultiopError("A surrogate's box names its variables, as in box={'u0': (0, 1)}.")
        return Physical.of(model, output, box)
    if not isinstance(model, nn.Module):
        raise MultiopError(f"The source must be a module or a Surrogate, but is a {type(model).__name__}.")
    if output is not None:
        raise MultiopError("output= chooses among a surrogate's outputs, and a module has one. Leave it out.")
    counts = input_counts(model)
    whole = Box.of((-1, 1) if box is None else box, sum(counts))
    columns = []
    start = 0
    for name, role, count in zip(("u", "alpha", "x"), ("input", "param", "coord"), counts, strict=True):
        span = slice(start, start + count)
        start = span.stop
        if count:
            part = Box(whole.lower[span], whole.upper[span])
            columns.append(Columns(name, role, part, centre=np.zeros(count), factor=np.ones(count)))
    return Physical(model, columns, offset=0.0, scale=1.0, is_logarithmic=False)


def source_of(model: Model, box: Any = None, output: str | None = None) -> Source:
    """Trace a module, or one output of a surrogate, into a circuit that includes its scaling."""
    physical = physical_of(model, box, output)
    if physical.is_logarithmic:
        raise MultiopError(
            f"The surrogate has a variable on a log scale, which no affine layer undoes. Leave out {argument('log')}."
        )
    if isinstance(model, Surrogate) and type(physical.module) not in OPERATORS:
        raise MultiopError(
            f"A {type(physical.module).__name__} cannot be compiled. Train with {spell_compilable_models()}."
        )
    if isinstance(model, Surrogate) and fitted_model(model).layout.description.sensors_differ:
        raise MultiopError(
            "The surrogate's operators each have their own sensors, but a network has one row of inputs."
        )
    size = len(physical.box)
    sensors, parameters, _ = physical.counts
    circuit = Circuit(-np.ones(size), np.ones(size))
    given = circuit.inputs.rescale(physical.box.radius, physical.box.centre)
    given = given.rescale(1.0, -physical.all_columns("centre")).rescale(physical.all_columns("factor"))
    u, alpha, x = given[:sensors], given[sensors : sensors + parameters], given[sensors + parameters :]
    without_offset = operator_output(circuit, physical.module, u, alpha, x, physical.scale)
    circuit.output = without_offset.rescale(1.0, physical.offset)
    return Source(physical, circuit)
