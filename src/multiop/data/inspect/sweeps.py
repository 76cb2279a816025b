"""A guess at the roles in a table that has a column for each solution of a sweep, as COMSOL writes it."""

from multiop.data.contents import Contents
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles

COORDINATES = ("x", "y", "z", "r")
TIMES = ("t", "time")


def roles_of_sweep(contents: Contents) -> Roles | None:
    """Guess a sweep's roles. Return None if the columns have no settings, or only a time, as in one run."""
    arrays = contents.arrays
    settings = {n: a.dims for n, a in arrays.items() if a.dims and a.dims[0] not in (SAMPLE, n) and len(a.dims) == 1}
    axes = set(settings.values())
    if not contents.is_table or len(axes) != 1 or all(name.casefold() in TIMES for name in settings):
        return None
    dims = (SAMPLE, *axes.pop())
    outputs = [name for name, array in arrays.items() if array.dims == dims]
    coords = [name for name in arrays if name.casefold() in COORDINATES and name not in (*settings, *outputs)]
    return Roles.given(params=list(settings), outputs=outputs, coords=coords) if outputs else None
