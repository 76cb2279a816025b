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
from multiop.errors import MultiopError
from multiop.theory import checks
from multiop.theory.ir import compiled_file
from multiop.theory.ir.box import Box, Truncation
from multiop.theory.ir.networks import DenseNetwork, PreciseNetwork
from multiop.theory.ir.sources import Source

# The error is measured on as many inputs as this many layer-bits allow, within these counts.
MEASURING_WORK, FEWEST_PROBES, MOST_PROBES, DENSE_PROBES = 3e8, 2, 16, 1000


class Facts(Record):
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

    `depth` counts its affine layers, and `width` the neurons of the largest hidden one. `precision` is the
    bits that a value needs. `error` is the largest measured against the source, and `certificate`, where there
    is one, bounds it on the whole box.
    """

    def __init__(self, network: DenseNetwork | PreciseNetwork, box: Box, facts: Facts) -> None:
        self._network, self._box, self._facts = network, box, facts
        self.depth, self.width = len(network.widths), max(network.widths[:-1], default=0)
        self.precision, self.error, self.certificate = facts.precision, facts.error, facts.certificate

    def __call__(self, inputs: Any) -> np.ndarray:
        """(…, input) to (…). It sets its own precision, and refuses inputs outside its box."""
        given = self._box.checked(inputs, [name for name, count in self._facts.inputs for _ in range(count)])
        rows = given.reshape(-1, len(self._box))
        if isinstance(self._network, DenseNetwork):
            return self._network(rows).reshape(given.shape[:-1])
        return np.array([float(self.exact(row)) for row in rows]).reshape(given.shape[:-1])

    def exact(self, row: Any) -> Fraction:
        """The output for one row, before it is rounded to a float."""
        if isinstance(self._network, DenseNetwork) or self._facts.truncation is None:
            return Fraction(self(self._box.checked_row(row)).item())
        return self._network(self._facts.truncation.digits(self._box, self._box.checked_row(row)))

    def truncated(self, inputs: Any) -> np.ndarray:
        """The inputs with only the digits that the network reads."""
        given, truncation = self._box.checked(inputs), self._facts.truncation
        return np.apply_along_axis(lambda row: truncation.kept(self._box, row), -1, given) if truncation else given

    def to_sequential(self) -> nn.Sequential:
        """A register network as float64 layers, which do not check the box."""
        if not isinstance(self._network, DenseNetwork):
            raise MultiopError(
                f"A width-5 network reads truncated digits and needs {self.precision:,} bits, so it is no float64 "
                "module of the inputs. Call it as it is, or use compile_register."
            )
        return self._network.to_sequential()

    def describe(self) -> dict[str, Any]:
        """The keys of `multiop theory compile --json`."""
        facts, truncation = self._facts.model_dump(mode="json", exclude={"truncation"}), self._facts.truncation
        shape = {"width": self.width, "depth": self.depth, "activation": self._network.activation.name}
        box = {"lower": self._box.lower.tolist(), "upper": self._box.upper.tolist()}
        return shape | facts | {"kappa": truncation and truncation.kappa, "box": box}

    def save(self, path: str | os.PathLike[str]) -> None:
        compiled_file.write(Path(path), self._network, self._box, self._facts.model_dump(mode="json"))

    def __repr__(self) -> str:
        return f"CompiledNetwork: {self._facts.method}, width {self.width}, depth {self.depth:,}"


def load_network(path: str | os.PathLike[str]) -> CompiledNetwork:
    """Open what `CompiledNetwork.save` or `multiop theory compile` wrote."""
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
    """In bytes, roughly."""
    most_depth: int
    build: Callable[[], DenseNetwork | PreciseNetwork]
    truncation: Truncation | None = None
    certificate: float | None = None

    def describe(self) -> dict[str, Any]:
        sizes = {
            name: getattr(self, name) for name in ("method", "width", "depth", "precision", "memory", "most_depth")
        }
        return sizes | {"kappa": self.truncation and self.truncation.kappa, "certificate": self.certificate}

    def compiled(self, precision: int | None = None) -> CompiledNetwork:
        size = f"width {self.width}, depth {self.depth:,}, {self.precision:,} bits and {self.memory / 1e6:,.0f} MB"
        if precision is not None and checks.whole("precision, in bits,", precision, 1, 2**62) < self.precision:
            raise MultiopError(f"The network would have {size}. With {precision} bits its values would be wrong.")
        if self.depth > self.most_depth:
            raise MultiopError(
                f"The network would have {size}, but its depth is limited to {self.most_depth:,}. "
                "Use a smaller source, or fewer digits."
            )
        network, source = self.build(), self.source
        names = tuple((columns.name, len(columns.box)) for columns in source.physical.columns)
        facts = Facts(method=self.method, inputs=names, precision=self.precision, truncation=self.truncation)
        count = int(np.clip(MEASURING_WORK / (self.depth * max(self.precision, 3000)), FEWEST_PROBES, MOST_PROBES))
        probes = source.box.probes(DENSE_PROBES if isinstance(network, DenseNetwork) else count)
        error = float(np.abs(CompiledNetwork(network, source.box, facts)(probes) - source(probes)).max())
        if not np.isfinite(error):
            raise MultiopError("The network overflows on this box. Give a smaller one.")
        found = {"error": error, "probes": len(probes), "certificate": self.certificate}
        return CompiledNetwork(network, source.box, facts.model_copy(update=found))
