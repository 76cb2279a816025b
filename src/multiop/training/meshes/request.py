"""Which models the caller asks for, on a study of meshes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ValidationError

from multiop.data.meshes.task import MeshTask
from multiop.errors import MultiopError, argument, listing, unknown, warn
from multiop.models.meshes.network import NAME as MESH_MNO
from multiop.models.meshes.network import NetworkOptions
from multiop.surrogate.meshes.fitted import MORPH, FittedMeshModel
from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
from multiop.surrogate.scaling.limits import Limits, checked_limits
from multiop.surrogate.surrogate import Surrogate
from multiop.training.arguments import FitArguments

MODELS_OF_MESHES = ("auto", MESH_MNO, MORPH)


@dataclass(frozen=True)
class MeshChoice:
    """The model by name, the network's sizes, and any model to train further."""

    name: str
    options: NetworkOptions
    earlier: FittedMeshModel | None
    limits: Limits

    @classmethod
    def of(
        cls,
        task: MeshTask,
        model: Any,
        options: Mapping[str, Any],
        init: Surrogate | None,
        bounds: Mapping[str, Any] | None,
        arguments: FitArguments,
    ) -> Self:
        """Check these arguments of `fit`."""
        limits = checked_limits(bounds, [output.name for output in task.with_role("output")])
        if not isinstance(model, str) or model not in MODELS_OF_MESHES or arguments.preset is not None:
            raise MultiopError(
                f"Each of these runs has its own mesh, so {argument('model')} must be one of "
                f"{listing(MODELS_OF_MESHES)}, with no {argument('preset')}."
            )
        if options and (model == MORPH or init is not None):
            raise MultiopError(f"{argument('options')} sets the sizes of a new '{MESH_MNO}'. Leave it out here.")
        if init is None:
            return cls(model, _checked_options(options, arguments.prefer), None, limits)
        earlier = _to_continue(task, init)
        if model != MORPH and (morphed := [name for name, of in earlier.training.chosen.items() if of == MORPH]):
            again = f"To keep the morph, train on the old and the new runs together, without {argument('init')}."
            if not earlier.training.steps:
                raise MultiopError(f"This model is a morph, and has no network to train further. {again}")
            warn(f"The earlier model predicts {listing(morphed)} by morphing, but only its network goes on. {again}")
        sizes = earlier.fields.sizes.options if earlier.fields else NetworkOptions()
        return cls(model, sizes, earlier, earlier.limits | limits)


def _checked_options(options: Mapping[str, Any], prefer: str) -> NetworkOptions:
    for key in set(options) - set(NetworkOptions.model_fields):
        raise unknown("option", key, NetworkOptions.model_fields, f" of {MESH_MNO}")
    try:
        return NetworkOptions.model_validate({**({"members": 1} if prefer == "speed" else {}), **options})
    except ValidationError as error:
        first = error.errors()[0]
        raise MultiopError(f"The option '{first['loc'][0]}' is {first['input']!r}. {first['msg']}.") from error


def _to_continue(task: MeshTask, init: Surrogate) -> FittedMeshModel:
    if not isinstance(init, MeshSurrogate):
        raise MultiopError(f"These runs each have their own mesh, but the model of {argument('init')} is of arrays.")
    earlier = fitted_mesh_model(init)

    def summary(of: MeshTask) -> list[tuple[Any, ...]]:
        return [(v.name, v.role, v.location, v.components, v.log, len(of.times)) for v in of.variables]

    if sorted(summary(task)) != sorted(summary(earlier.encoding.task)):
        raise MultiopError(
            f"{argument('init')} needs the same variables, in the same roles and places. The model has "
            f"{listing(v.name for v in earlier.encoding.task.variables)}, and the data has "
            f"{listing(v.name for v in task.variables)}."
        )
    return earlier
