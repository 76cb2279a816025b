"""The file of a surrogate of meshes."""

from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from multiop.data.schema.description import Record
from multiop.models.meshes.morph import MorphModel
from multiop.models.meshes.network import NAME
from multiop.surrogate.io import container, file
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.meshes.design import Encoding
from multiop.surrogate.meshes.familiarity import Familiarity
from multiop.surrogate.meshes.fields import FieldModel, FieldSizes
from multiop.surrogate.meshes.fitted import FittedMeshModel, MeshTraining
from multiop.surrogate.meshes.numbers import NumberModel
from multiop.surrogate.meshes.summaries import RunSummary
from multiop.surrogate.surrogate import Surrogate, fitted_model


class MeshMetadata(Record):
    """The JSON half of the file."""

    encoding: Encoding
    sizes: FieldSizes | None
    numbers: list[dict[str, Any]]
    """The JSON of the ordinary surrogate for each output that a run has once."""
    ranges: dict[str, tuple[float, float]]
    training: MeshTraining
    runs: tuple[RunSummary, ...]


def contents_of(fitted: FittedMeshModel) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the JSON that the file holds."""
    tensors = {"familiarity": {"codes": torch.from_numpy(fitted.familiarity.codes)}}
    tensors["limits"] = {name: torch.tensor(ends, dtype=torch.float64) for name, ends in fitted.limits.items()}
    numbers = []
    if fitted.fields is not None:
        tensors["fields"] = fitted.fields.state_dict()
    if fitted.morph is not None:
        tensors["morph"] = {name: torch.tensor(array) for name, array in fitted.morph.arrays().items()}
    if fitted.numbers is not None:
        for place, surrogate in enumerate(fitted.numbers.surrogates):
            tensors[f"number_{place}"], content = file.contents_of(fitted_model(surrogate))
            numbers.append(content)
        tensors["figures"] = {"projection": torch.from_numpy(fitted.numbers.projection)}
    metadata = MeshMetadata(
        encoding=fitted.encoding,
        sizes=fitted.fields.sizes if fitted.fields else None,
        numbers=numbers,
        ranges=fitted.familiarity.ranges,
        training=fitted.training,
        runs=fitted.runs,
    )
    # A release that lacks meshes reads the model's name, and asks for an upgrade.
    return flattened(tensors), {"model": NAME, container.MESHES: metadata.model_dump(mode="json")}


def from_contents(path: Path, tensors: dict[str, Tensor], content: dict[str, Any]) -> FittedMeshModel:
    """Rebuild a fitted model from what `contents_of` gave. `path` only names the source in messages."""
    fields = morph = numbers = None
    try:
        metadata = MeshMetadata.model_validate(content[container.MESHES])
        if metadata.sizes is not None:
            with torch.random.fork_rng(devices=[]):
                fields = FieldModel(metadata.encoding.task, metadata.sizes)
            fields.load_state_dict(part_of(tensors, "fields"))
        if morph_tensors := part_of(tensors, "morph"):
            morph = MorphModel.from_arrays({name: tensor.numpy() for name, tensor in morph_tensors.items()})
        if metadata.numbers:
            surrogates = [
                Surrogate(file.from_contents(path, part_of(tensors, f"number_{place}"), inner, None))
                for place, inner in enumerate(metadata.numbers)
            ]
            numbers = NumberModel(surrogates, tensors["figures.projection"].numpy())
        familiarity = Familiarity(metadata.ranges, tensors["familiarity.codes"].numpy())
        limits = {name: (float(ends[0]), float(ends[1])) for name, ends in part_of(tensors, "limits").items()}
    except (ValidationError, RuntimeError, LookupError) as error:
        raise container.damaged(path, "its tensors and its description disagree") from error
    return FittedMeshModel(
        metadata.encoding, fields, morph, numbers, familiarity, metadata.training, limits, metadata.runs
    )
