"""Writing a causal model to a surrogate file, and reading it back."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt, ValidationError
from torch import Tensor

from multiop.data.schema.description import Description, Record
from multiop.data.schema.read_spec import ReadSpec
from multiop.models.causal.observer import Observer
from multiop.models.causal.state_space import StateSpace
from multiop.surrogate.causal.clock import Clock
from multiop.surrogate.causal.encoder import Encoder, given_variables
from multiop.surrogate.causal.encoding import Encoding
from multiop.surrogate.causal.fitted import CausalModel, Dynamics
from multiop.surrogate.causal.intervals import GrowingIntervals
from multiop.surrogate.io import container
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.io.file import coordinate_tensors, layout_from
from multiop.surrogate.io.metadata import Training


class CausalMetadata(Record):
    """What the file holds besides tensors."""

    model: str
    causal: Clock
    rank: PositiveInt
    starts_before: bool
    description: Description
    recipe: ReadSpec
    training: Training


def write(path: Path, fitted: CausalModel) -> None:
    """Write the file atomically. The names of the fields that hold tensors are part of its format."""
    dynamics, encoder = fitted.dynamics, fitted.encoder
    parts: dict[str, Any] = {"model": dynamics.model, "observer": dynamics.observer, "outputs": encoder.outputs}
    parts |= {f"given.{number}": encoding for number, encoding in enumerate(encoder.given)}
    parts |= {f"band.{number}": intervals for number, intervals in enumerate(fitted.intervals)}
    tensors = {name: _tensors_of(part) for name, part in (*parts.items(), ("samples", fitted))}
    metadata = CausalMetadata(
        model=fitted.name,
        causal=encoder.clock,
        rank=dynamics.model.rank,
        starts_before=dynamics.model.starts_before,
        description=fitted.layout.description,
        recipe=fitted.read_spec,
        training=fitted.training,
    )
    tensors["coordinates"] = coordinate_tensors(fitted.layout)
    container.write(path, flattened(tensors), metadata.model_dump(mode="json"))


def _tensors_of(part: Any) -> dict[str, Tensor]:
    values = {field.name: getattr(part, field.name) for field in fields(part)}
    return {name: value for name, value in values.items() if isinstance(value, Tensor)}


def from_contents(path: Path, tensors: dict[str, Tensor], content: dict[str, Any]) -> CausalModel:
    """Rebuild a causal model from what `container.read` gave. `path` only names the source in messages."""
    try:
        metadata = CausalMetadata.model_validate(content)
        layout, clock = layout_from(metadata.description, part_of(tensors, "coordinates")), metadata.causal
        count = len(given_variables(layout, clock.dim))
        given = tuple(Encoding(**part_of(tensors, f"given.{number}")) for number in range(count))
        encoder = Encoder(layout, clock, given, Encoding(**part_of(tensors, "outputs")))
        of_model = part_of(tensors, "model")
        model = StateSpace(
            of_model["weights"],
            of_model["hidden"],
            of_model["start"],
            metadata.rank,
            clock.is_uneven,
            metadata.starts_before,
        )
        dynamics = Dynamics(encoder, model, Observer(**part_of(tensors, "observer")))
        as_trained, from_values = (GrowingIntervals(**part_of(tensors, f"band.{number}")) for number in range(2))
        _check_shapes(dynamics)
        return CausalModel(
            metadata.model,
            dynamics,
            intervals=(as_trained, from_values),
            read_spec=metadata.recipe,
            training=metadata.training,
            **part_of(tensors, "samples"),
        )
    except (ValidationError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise container.damaged(path, "its tensors and its description disagree") from error


def _check_shapes(dynamics: Dynamics) -> None:
    """Take one step from the start, which raises an error unless the tensors fit each other."""
    encoder, model = dynamics.encoder, dynamics.model
    pace = torch.ones(1, 1, dtype=torch.float64)
    encoded = {name: pace.new_zeros(1, encoding.width) for name, (_, encoding) in encoder.variables.items()}
    forcing = encoder.forcing(encoded, pace)
    state = model.step(forcing @ model.start.T + dynamics.observer.mean, forcing, pace)
    entries = sum(int(np.prod(encoder.shape_of(output))) for output in encoder.layout.description.outputs)
    encoder.outputs.decode(state[:, : model.rank]).reshape(entries)
