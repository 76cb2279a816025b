"""A compiled network's file: safetensors, with the metadata and the checksum of a surrogate's."""

import itertools
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from multiop.data.schema.description import Record
from multiop.errors import MultiopError
from multiop.surrogate.io import container
from multiop.theory.ir.activations import Activation
from multiop.theory.ir.box import Box
from multiop.theory.ir.networks import DenseNetwork, PreciseNetwork

MOST_BITS = 2**24

Network = DenseNetwork | PreciseNetwork
FactsT = TypeVar("FactsT", bound=Record)


def write(path: Path, network: Network, box: Box, facts: dict[str, Any]) -> None:
    """Write a dense network as its weights and biases, and a precise one as tables of terms."""
    content = {
        container.NETWORK: facts,
        "activation": network.activation.model_dump(mode="json"),
        "floating_point_bits": network.precision,
        "box": [box.lower.tolist(), box.upper.tolist()],
    }
    if isinstance(network, DenseNetwork):
        tensors = {
            f"layers.{number}.{name}": torch.from_numpy(values)
            for number, layer in enumerate(network.layers)
            for name, values in zip(("weight", "bias"), layer, strict=True)
        }
    else:
        tensors = _tables(network)
    container.write(path, tensors, content)


def _tables(network: PreciseNetwork) -> dict[str, Tensor]:
    """Flatten the layers into tensors. Each distinct mantissa is stored once, as bytes, and terms give its number."""
    rows = [row for layer in network.layers for row in layer]
    numbers: dict[int, int] = {}
    terms = ((n, numbers.setdefault(mantissa, len(numbers)), shift) for row in rows for n, mantissa, shift in row)
    table = np.fromiter(itertools.chain.from_iterable(terms), np.int32).reshape(-1, 3)
    mantissas = [m.to_bytes(m.bit_length() // 8 + 1, "little", signed=True) for m in numbers]
    counts = {"neurons": network.widths, "term_counts": [*map(len, rows)], "mantissa_lengths": [*map(len, mantissas)]}
    return {name: torch.tensor(values, dtype=torch.int32) for name, values in counts.items()} | {
        "terms": torch.from_numpy(table),
        "mantissas": torch.from_numpy(np.frombuffer(b"".join(mantissas), np.uint8).copy()),
    }


def read(path: Path, kind: type[FactsT]) -> tuple[Network, Box, FactsT]:
    """Return what `write` stored, with the facts validated as a `kind`."""
    tensors, content = container.read(path)
    if container.NETWORK not in content:
        raise MultiopError(f"'{path}' is a surrogate, not a compiled network. Open it with multiop.load.")
    try:
        box = Box.of(content["box"], len(content["box"][0]))
        activation = Activation(**content["activation"])
        network: Network
        if "terms" in tensors:
            network = PreciseNetwork(_layers(tensors), len(box), activation, content["floating_point_bits"])
            if max(network.precision or 0, int(tensors["terms"][:, 2].abs().max())) > MOST_BITS:
                raise container.damaged(path, f"it has numbers of over {MOST_BITS:,} bits")
        else:
            layers = [
                (tensors[f"layers.{number}.weight"].numpy(), tensors[f"layers.{number}.bias"].numpy())
                for number in range(len(tensors) // 2)
            ]
            network = DenseNetwork(layers, activation)
        return network, box, kind.model_validate(content[container.NETWORK])
    except (ValidationError, LookupError, TypeError) as error:
        raise container.damaged(path, "its tensors and its description disagree") from error


def _split_by_lengths(items: Any, lengths: Tensor) -> list[Any]:
    return [items[start:end] for start, end in itertools.pairwise([0, *lengths.cumsum(dim=0).tolist()])]


def _layers(tensors: dict[str, Tensor]) -> list[Any]:
    """Rebuild the layers from what `_tables` made."""
    packed = _split_by_lengths(tensors["mantissas"].numpy().tobytes(), tensors["mantissa_lengths"])
    mantissas = [int.from_bytes(part, "little", signed=True) for part in packed]
    neurons, numbers, shifts = tensors["terms"].T.tolist()
    terms = [(neuron, mantissas[n], shift) for neuron, n, shift in zip(neurons, numbers, shifts, strict=True)]
    rows = _split_by_lengths(terms, tensors["term_counts"])
    return _split_by_lengths(rows, tensors["neurons"])
