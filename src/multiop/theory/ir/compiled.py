"""A compiled network with the box that it is valid on, and the plan that is made before building one."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from multiop.data.schema.description import Record
from multiop.errors import MultiopError, whole_number
from multiop.theory.ir import compiled_file
from multiop.theory.ir.box import Box, Truncation
from multiop.theory.ir.networks import DenseNetwork, PreciseNetwork
from multiop.theory.ir.sources import Source

# The error is measured on as many inputs as this product of layers, bits and inputs allows, within the next two counts.
MEASURING_WORK = 3e8
FEWEST_PROBES, MOST_PROBES = 2, 16
# A float64 network is cheap to run, so it is measured on more.
DENSE_PROBES = 1000


class Facts(Record):
    """What a compiled network's file says about it, besides its layers and its box."""

    method: str
    inputs: tuple[tuple[str, int], ...]
    """The name of each variable and its number of columns, in order."""
    precision: int
    truncation: Truncation | None = None
    certificate: float | None = None
    error: float | None = None
    probes: int = 0


class CompiledNetwork:
    """A plain network of one activation that stands for a source on a box. Call it with rows of inputs.

    `depth` counts its affine layers, and `width` the neurons of the largest hidden one. `precision` is the bits that a
    value needs. `error` is the largest measured against the source, and `certificate`, where there is one, bounds it on
    the whole box.

    `compile_register`, `compile_narrow` and `load_network` make one, so you need not call the constructor.

    Args:
        network: The layers.
        box: The inputs that it is valid for.
        facts: How it was compiled, and how accurate it is.
    """

    def __init__(self, network: DenseNetwork | PreciseNetwork, box: Box, facts: Facts) -> None:
        self._network = network
        self._box = box
        self._facts = facts
        self.depth = len(network.widths)
        self.width = max(network.widths[:-1], default=0)
        self.precision = facts.precision
        self.error = facts.error
        self.certificate = facts.certificate

    def __call__(self, inputs: Any) -> np.ndarray:
        """Return one float for each row of `inputs`, which are (…, input). Inputs outside the box are refused."""
        given = self._box.check_inputs(inputs, [name for name, count in self._facts.inputs for _ in range(count)])
        rows = given.reshape(-1, len(self._box))
        if isinstance(self._network, DenseNetwork):
            return self._network(rows).reshape(given.shape[:-1])
        return np.array([float(self.exact(row)) for row in rows]).reshape(given.shape[:-1])

    def exact(self, row: Any) -> Fraction:
        """Return the output for one `row` of inputs, before it is rounded to a float."""
        if isinstance(self._network, DenseNetwork) or self._facts.truncation is None:
            return Fraction(self(self._box.check_row(row)).item())
        return self._network(self._facts.truncation.digits(self._box, self._box.check_row(row)))

    def truncated(self, inputs: Any) -> np.ndarray:
        """Return `inputs`, which are (…, input), with only the digits that the network reads."""
        given = self._box.check_inputs(inputs)
        truncation = self._facts.truncation
        if truncation is None:
            return given
        return np.apply_along_axis(lambda row: truncation.truncate(self._box, row), -1, given)

    def to_sequential(self) -> nn.Sequential:
        """Return a register network as float64 PyTorch layers, which do not check the box."""
        if not isinstance(self._network, DenseNetwork):
            raise MultiopError(
                f"A width-5 network reads truncated digits and needs {self.precision:,} bits, so it is no float64 "
                "module of the inputs. Call it as it is, or use compile_register."
            )
        return self._network.to_sequential()

    def describe(self) -> dict[str, Any]:
        """Return the network's size, error and box, under the keys of `multiop theory compile --json`."""
        facts = self._facts.model_dump(mode="json", exclude={"truncation"})
        truncation = self._facts.truncation
        shape = {"width": self.width, "depth": self.depth, "activation": self._network.activation.name}
        box = {"lower": self._box.lower.tolist(), "upper": self._box.upper.tolist()}
        return shape | facts | {"kappa": truncation.kappa if truncation else None, "box": box}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network to a safetensors file at `path`, which `load_network` opens."""
        compiled_file.write(Path(path), self._network, self._box, self._facts.model_dump(mode="json"))

    def __repr__(self) -> str:
        return f"CompiledNetwork: {self._facts.method}, width {self.width}, depth {self.depth:,}"


def load_network(path: str | os.PathLike[str]) -> CompiledNetwork:
    """Open a compiled network. Nothing in its file is unpickled or run.

    Args:
        path: A file that `CompiledNetwork.save` or `multiop theory compile` wrote.
    """
    return CompiledNetwork(*compiled_file.read(Path(path), Facts))


@dataclass(frozen=True)
class Plan:
    """A construction's size, known before any layer is built."""

    source: Source
    method: str
    width: int
    depth: int
    precision: int
    memory: int
    """About how many bytes the network will take."""
    most_depth: int
    """The greatest depth that this method will build."""
    build: Callable[[], DenseNetwork | PreciseNetwork]
    truncation: Truncation | None = None
    certificate: float | None = None

    def describe(self) -> dict[str, Any]:
        """Return the sizes, under the keys of `multiop theory compile --dry-run --json`."""
        sizes = {
            name: getattr(self, name) for name in ("method", "width", "depth", "precision", "memory", "most_depth")
        }
        return sizes | {"kappa": self.truncation.kappa if self.truncation else None, "certificate": self.certificate}

    def compiled(self, precision: int | None = None) -> CompiledNetwork:
        """Build the network and measure its error, unless it is too deep or needs more bits than `precision`."""
        size = f"width {self.width}, depth {self.depth:,}, {self.precision:,} bits and {self.memory / 1e6:,.0f} MB"
        if precision is not None and whole_number("precision, in bits,", precision, 1, 2**62) < self.precision:
            raise MultiopError(f"The network would have {size}. With {precision} bits its values would be wrong.")
        if self.depth > self.most_depth:
            raise MultiopError(
                f"The network would have {size}, but its depth is limited to {self.most_depth:,}. "
                "Use a smaller source, or fewer digits."
            )
        network = self.build()
        source = self.source
        names = tuple((columns.name, len(columns.box)) for columns in source.physical.columns)
        facts = Facts(method=self.method, inputs=names, precision=self.precision, truncation=self.truncation)
        count = int(np.clip(MEASURING_WORK / (self.depth * max(self.precision, 3000)), FEWEST_PROBES, MOST_PROBES))
        probes = source.box.probes(DENSE_PROBES if isinstance(network, DenseNetwork) else count)
        error = float(np.abs(CompiledNetwork(network, source.box, facts)(probes) - source(probes)).max())
        if not np.isfinite(error):
            raise MultiopError("The network overflows on this box. Give a smaller one.")
        found = {"error": error, "probes": len(probes), "certificate": self.certificate}
        return CompiledNetwork(network, source.box, facts.model_copy(update=found))
