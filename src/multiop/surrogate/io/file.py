"""Writing a fitted model to a surrogate file, and reading it back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from multiop.data.schema.description import Description
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, warn
from multiop.models import STORED_MODELS, name_of
from multiop.models.base import Model
from multiop.models.custom import OWN, OwnModel
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.io import container
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.io.metadata import Metadata
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.uncertainty.intervals import ConformalIntervals
from multiop.surrogate.uncertainty.ood import OODDetector


def coordinate_tensors(layout: Layout) -> dict[str, Tensor]:
    """Return a layout's coordinates as tensors, keyed by number because their names are the user's."""
    return {
        str(i): torch.tensor(layout.coordinates[name]) for i, name in enumerate(layout.description.coordinate_names)
    }


def layout_from(description: Description, tensors: Mapping[str, Tensor]) -> Layout:
    """Rebuild a layout from its description and its `coordinate_tensors`."""
    return Layout(description, {name: tensors[str(i)].numpy() for i, name in enumerate(description.coordinate_names)})


def built_in_model(name: str, layout: Layout, settings: Mapping[str, Any], state: Mapping[str, Tensor]) -> Model:
    """Rebuild a model of the registry with stored weights, leaving the random state as it was."""
    kind = STORED_MODELS[name]
    with torch.random.fork_rng(devices=[]):
        model = kind(layout, kind.Settings.model_validate(settings))
    model.load_state_dict(state)
    return model


def write(path: Path, fitted: FittedModel) -> None:
    """Write a surrogate file atomically."""
    container.write(path, *contents_of(fitted))


def contents_of(fitted: FittedModel) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the JSON that a surrogate file holds."""
    model = fitted.model
    # The prefixes are part of the format: "familiarity" is the OOD detector, "band" the intervals, and "own" a
    # user's module.
    tensors = {
        "model": model.state_dict(),
        "scaling": fitted.scaling.state_dict(),
        "coordinates": coordinate_tensors(model.layout),
        "samples": {"seen": torch.from_numpy(fitted.seen), "held_out": torch.from_numpy(fitted.held_out)},
        "design": {} if fitted.design is None else {"alpha": fitted.design},
        "familiarity": fitted.ood_detector.tensors,
        "band": fitted.intervals.tensors if fitted.intervals else {},
        "own": {"signature": model.signature()} if isinstance(model, OwnModel) else {},
    }
    metadata = Metadata(
        model=name_of(model),
        settings=model.settings.model_dump(mode="json"),
        description=model.layout.description,
        recipe=fitted.read_spec,
        training=fitted.training,
    )
    return flattened(tensors), metadata.model_dump(mode="json")


def from_contents(
    path: Path, tensors: dict[str, Tensor], content: dict[str, Any], module: torch.nn.Module | None
) -> FittedModel:
    """Rebuild a fitted model from what `contents_of` gave. `path` only names the source in messages."""
    if container.NETWORK in content:
        raise MultiopError(f"'{path}' is a compiled network, not a surrogate. Run it with multiop.theory.load_network.")
    if container.CHECKPOINT in content:
        raise MultiopError(f"'{path}' is a checkpoint, not a surrogate. Repeat its `train` command with --resume.")
    if (name := content.get("model")) not in (*STORED_MODELS, OWN):
        raise MultiopError(f"'{path}' holds a model, '{name}', that this release does not have. Upgrade multiop.")
    try:
        metadata = Metadata.model_validate(content)
        layout = layout_from(metadata.description, part_of(tensors, "coordinates"))
        model = _restore_model(path, metadata, layout, part_of(tensors, "model"), module)
        scaling = Scaling.restored(layout, part_of(tensors, "scaling"))
        seen, held_out = tensors["samples.seen"].numpy(), tensors["samples.held_out"].numpy()
    except (ValidationError, RuntimeError, LookupError) as error:
        raise container.damaged(path, "its tensors and its description disagree") from error
    if isinstance(model, OwnModel):
        stored = tensors["own.signature"]
        if (model.signature() - stored).norm() > 1e-3 * stored.norm():
            warn(
                f"With the weights of '{path}', this module gives other values than the one that was trained. "
                "Its predictions are wrong unless it is random: construct it as it was, with the same activations."
            )
    ood_detector = OODDetector(scaling, part_of(tensors, "familiarity"))
    intervals = None
    if interval_tensors := part_of(tensors, "band"):
        intervals = ConformalIntervals(ood_detector, not model.mesh_free, interval_tensors)
    design = tensors.get("design.alpha")
    return FittedModel(
        model, scaling, ood_detector, intervals, metadata.recipe, metadata.training, seen, held_out, design
    )


def _restore_model(
    path: Path, metadata: Metadata, layout: Layout, state: dict[str, torch.Tensor], module: torch.nn.Module | None
) -> Model:
    if metadata.model != OWN:
        if module is not None:
            raise MultiopError(f"'{path}' holds the built-in model '{metadata.model}'. Leave out model=.")
        return built_in_model(metadata.model, layout, metadata.settings, state)
    name = metadata.settings["module"]
    if not isinstance(module, torch.nn.Module):
        raise MultiopError(
            f"'{path}' holds the weights of a module of your own, {name}, but no code. Open it from Python with "
            f"one constructed like it: multiop.load(path, model={name}(…))."
        )
    model = OwnModel(layout, module)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip().replace("operators.0.", "")[:300]
        raise MultiopError(
            f"The weights in '{path}' are those of a {name}, and do not fit this {type(module).__name__}: {first} "
            "Construct it as it was for training."
        ) from error
    return model
