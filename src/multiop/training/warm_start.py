"""Training a surrogate further, and the checks that the new data means the same as the old."""

import copy

from multiop.data.geometry.rounding import are_same_points
from multiop.data.schema.description import Role, Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, argument
from multiop.models import name_of
from multiop.models.average import Average
from multiop.models.base import Network
from multiop.surrogate.inference.deforming_mesh import other_meshes, renumbered
from multiop.surrogate.surrogate import Surrogate, fitted_model

ROLES: tuple[Role, ...] = ("input", "param", "output")


def network_to_continue(surrogate: object, found: Layout) -> Network:
    """Return a copy of the surrogate's network, which must take data of the layout `found` without any change."""
    if not isinstance(surrogate, Surrogate):
        raise MultiopError(f"init= takes a Surrogate, but got {type(surrogate).__name__}. Open one with multiop.load.")
    model = fitted_model(surrogate).model
    if not isinstance(model, Network):
        raise MultiopError(
            f"A {name_of(model)} model is solved in closed form, so there is nothing to train further. Leave out "
            f"{argument('init')}, and train on the old and the new data together."
        )
    _check_same_variables(model, found)
    _check_same_units_and_points(model, found)
    if isinstance(model, Average):
        # A closed form among the members would go on answering for the old data.
        return Average.of(model.networks, model.weights[: len(model.networks)])
    return copy.deepcopy(model)


def _check_same_variables(model: Network, found: Layout) -> None:
    trained = model.layout
    old = [_describe(variable, trained, model.mesh_free) for variable in trained.description.with_role(*ROLES)]
    new = [_describe(variable, found, model.mesh_free) for variable in found.description.with_role(*ROLES)]
    if old != new or trained.geometry.varies != found.geometry.varies:
        raise MultiopError(f"The model to start from has {', '.join(old)}, but this data has {', '.join(new)}.")
    if found.description.labels != trained.description.labels:
        raise MultiopError(
            f"The model has the channels {trained.description.labels}, but this data has {found.description.labels}. "
            "Give them the same names, in the same order."
        )
    if found.description.periodic not in ({}, trained.description.periodic):
        raise MultiopError(
            f"The model to start from has other periodic axes, and keeps them. Leave out {argument('periodic')}."
        )


def _check_same_units_and_points(model: Network, found: Layout) -> None:
    trained = model.layout
    pairs = zip(trained.description.with_role(*ROLES), found.description.with_role(*ROLES), strict=True)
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


def _is_same_deforming_mesh(trained: Layout, found: Layout) -> bool:
    if not found.description.deforms:
        return False
    means = {coord.name: found.coordinates[coord.name][None] for coord in found.description.coords if coord.per_sample}
    return not other_meshes(trained, means) and not renumbered(trained, means).any()


def _describe(variable: Variable, layout: Layout, is_mesh_free: bool) -> str:
    """Put into words all that must be the same in the old and the new variable."""
    free_dims: set[str] = set()
    if is_mesh_free and variable.role == "output":
        # Such a model takes any number of points for each sample, however far they are padded.
        free_dims = {dim for coord in layout.mesh_of(variable) if coord.per_sample for dim in coord.dims}
    shape = tuple("any" if dim in free_dims else n for dim, n in zip(variable.dims, variable.shape, strict=True))
    kind = "label" if variable.categories else variable.role
    scale = f" on a log scale ({argument('log')})" if variable.log else ""
    return f"the {kind} '{variable.name}' {shape}{scale}"
