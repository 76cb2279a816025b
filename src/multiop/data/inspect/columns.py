"""A guess at the roles of a table's columns."""

import re

import numpy as np

from multiop.data.build.long_table import POINT, run_column
from multiop.data.contents import Contents
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError

ROWS_LOOKED_AT = 10_000
MEMBER = re.compile(r"(.{1,200}?)(?:[_:]?-?\d[\d.]{0,20}|_[xyz]{1,2}|\.[A-Z]{1,8}\d{1,2}| @ .*)")


def without_family_members(contents: Contents, names: list[str]) -> list[str]:
    """Replace the members of a vector or a family by the whole, so that none predicts itself.

    Empty columns are left out.
    """
    families = {name for name in names if len(contents[name].shape) > 1}
    columns = [name for name in names if name not in families and _start_of(contents, name) is not None]
    stems = [MEMBER.fullmatch(name) for name in columns]
    by_family = [stem[1] if stem and stem[1] in families else name for name, stem in zip(columns, stems, strict=True)]
    without_members = families.difference(by_family)
    return list(dict.fromkeys([*(name for name in names if name in without_members), *by_family]))


def roles_of_columns(contents: Contents, names: list[str]) -> tuple[Roles, str | None, str]:
    """Return the roles, the column that tells samples apart if one is needed, and what to check.

    In a long table the parameters stay the same for runs of rows, and the coordinates do not.
    """
    columns = {name: values for name in names if name != POINT and (values := _start_of(contents, name)) is not None}
    numeric = [name for name, values in columns.items() if values.dtype.kind in "biufc"]
    if not numeric:
        return Roles(), None, "No column holds numbers to predict."
    output = numeric[-1]
    others = {name: values for name, values in columns.items() if name != output and _is_complete(values)}
    sample_id = run_column(contents)
    ids = None if sample_id is None else _start_of(contents, sample_id)
    if ids is not None and _share_of_changes(ids) < 1:
        is_within = ids[1:] == ids[:-1]
        params = [name for name, values in others.items() if (values[1:] == values[:-1])[is_within].all()]
    else:
        ids = None
        params = [name for name, values in others.items() if _share_of_changes(values) < 0.5]
    varying = [name for name in others if name not in params and name in numeric]

    inputs: list[str] = []
    coords = [name for name in varying if others[name].dtype.kind != "c"]
    if ids is not None:
        # Samples usually share their points, and no two have the same input.
        coords = [name for name in coords if 2 * len(np.unique(others[name])) <= len(ids)] or coords
        inputs = [name for name in varying if name not in coords]
    elif not (params and coords):
        # Each row is a sample, and text that never repeats is only its name.
        params = [name for name, values in others.items() if name in numeric or len(np.unique(values)) < len(values)]
        coords = []
    if not (params or inputs):
        return Roles(), None, f"No column could be an input or a parameter of '{output}'. A description can add some."
    caveat = f"The roles are a guess, with the last column of numbers, '{output}', as the output. Check them."
    roles = Roles.given(inputs=inputs, params=params, coords=coords, outputs=output)
    return roles, sample_id if ids is not None and coords else None, caveat


def _start_of(contents: Contents, name: str) -> np.ndarray | None:
    """Read a column's first rows. Return None if it is faulty or empty, which the list of variables shows."""
    try:
        values = contents[name][:ROWS_LOOKED_AT].read(())
    except MultiopError:
        return None
    return None if values.dtype.kind in "fc" and np.isnan(values).all() else values


def _is_complete(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() if values.dtype.kind in "fc" else (values.astype(str) != "").all())


def _share_of_changes(values: np.ndarray) -> float:
    return float((values[1:] != values[:-1]).mean())
