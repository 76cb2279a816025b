"""Starting from a trained surrogate."""

import copy

from multiop.data.geometry.rounding import are_same_points
from multiop.data.schema.description import Role, Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError
from multiop.models import name_of
from multiop.models.base import Network
from multiop.surrogate.inference.deforming_mesh import other_meshes, renumbered
from multiop.surrogate.surrogate import Surrogate


def network_of(surrogate: object, found: Layout) -> Network:
    """A copy of its model, which must fit the new data as it is."""
    if not isinstance(surrogate, Surrogate):
        raise MultiopError(f"init= takes a Surrogate, but got {type(surrogate).__name__}. Open one with multiop.load.")
    model, trained = surrogate._model, surrogate._layout
    if not isinstance(model, Network):
        raise MultiopError(
            f"A {name_of(model)} model is solved in closed form, so there is nothing to train further. Leave out "
            "--init, and train on the old and the new data together."
        )
    roles: tuple[Role, ...] = "input", "param", "output"
    old, new = (
        [_spelled(variable, layout, model.mesh_free) for variable in layout.description.with_role(*roles)]
        for layout in (trained, found)
    )
    if old != new or trained.geometry.varies != found.geometry.varies:
        raise MultiopError(f"The model to start from has {', '.join(old)}, but this data has {', '.join(new)}.")
    if found.description.labels != trained.description.labels:
        raise MultiopError(
            f"The model has the channels {trained.description.labels}, but this data has {found.description.labels}. "
            "Give them the same names, in the same order."
        )
    if found.description.periodic not in ({}, trained.description.periodic):
        raise MultiopError("The model to start from has other periodic axes, and keeps them. Leave out --periodic.")
    pairs = zip(trained.description.with_role(*roles), found.description.with_role(*roles), strict=True)
    for before, now in pairs:
        if before.units and now.units and before.units != now.units:
            raise MultiopError(
                f"The model has '{now.name}' in {before.units}, but this data in {now.units}. Convert it."
            )
        if not any(coord.per_sample for coord in trained.mesh_of(before)):
            if not are_same_points(trained.points(before), found.points(now)):
                raise MultiopError(f"'{now.name}' lies at other points than the model knows. Interpolate it to those.")
        elif not model.mesh_free and not _is_same_deforming_mesh(trained, found):
            raise MultiopError(
                f"The model predicts '{now.name}' node by node on one mesh that deforms, but this data has other "
                "meshes, or their nodes in another order. Keep the training order of the nodes."
            )
    return copy.deepcopy(model)


def _is_same_deforming_mesh(trained: Layout, found: Layout) -> bool:
    if not found.description.deforms:
        return False
    means = {coord.name: found.coordinates[coord.name][None] for coord in found.description.coords if coord.per_sample}
    return not other_meshes(trained, means) and not renumbered(trained, means).any()


def _spelled(variable: Variable, layout: Layout, is_mesh_free: bool) -> str:
    """A mesh-free model takes any number of a sample's own output points, however far they are padded."""
    kind = "label" if variable.categories else variable.role
    is_any_length = is_mesh_free and variable.role == "output"
    own = {dim for coord in layout.mesh_of(variable) if coord.per_sample and is_any_length for dim in coord.dims}
    shape = tuple("any" if dim in own else n for dim, n in zip(variable.dims, variable.shape, strict=True))
    return f"the {kind} '{variable.name}' {shape}" + " on a log scale (--log)" * variable.log
