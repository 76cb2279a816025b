"""DeepXDE's operator data (Lu et al., 2021): branch inputs, trunk points and targets.

Aligned, they are (N, M), (P, d) and (N, P). Unaligned, they are (R, M), (R, d) and (R, 1), a row to a point.
"""

import re

from multiop.data.contents import Contents
from multiop.data.description import SAMPLE
from multiop.data.roles import Roles

BRANCH = re.compile(r"X(_\w+?)?(?:\[0\]|0)|branch(_\w+)?")


def recognise(contents: Contents, split: str) -> Contents | None:
    stored = contents.arrays
    branches = {match[1] or match[2] or "": name for name in stored if (match := BRANCH.fullmatch(name))}
    if not branches or contents.is_table:
        return None
    # One file may hold both X_train0 and X_test0.
    suffix = f"_{split}" if f"_{split}" in branches else next(iter(branches))
    name = branches[suffix]
    trunk_name = name.replace("branch", "trunk") if name.startswith("branch") else re.sub(r"0(\]?)$", r"1\1", name)
    if trunk_name not in stored or len(stored[name].shape) != 2 or len(stored[trunk_name].shape) != 2:
        return None
    branch, trunk = stored[name], stored[trunk_name]
    others = {
        n.removesuffix(suffix): a for n, a in stored.items() if n.endswith(suffix) and n not in (name, trunk_name)
    }
    aligned = {n: a.named(SAMPLE, "point") for n, a in others.items() if a.shape == (branch.shape[0], trunk.shape[0])}
    by_row = (
        {n: a for n, a in others.items() if a.size == a.shape[0] == branch.shape[0] == trunk.shape[0]}
        if all(a.shape for a in others.values())
        else {}
    )
    if aligned or (not by_row and branch.shape[0] != trunk.shape[0]):
        arrays = {
            "branch": branch.named(SAMPLE, "sensor"),
            "trunk": trunk.named("point", "component"),
            **aligned,
        }
    else:
        arrays = {"branch": branch, "trunk": trunk, **by_row}
    roles = Roles.given(inputs="branch", coords="trunk", outputs=list(aligned or by_row))
    return contents.adding(arrays, roles=roles, convention=f"DeepXDE, {'aligned' if aligned else 'unaligned'}")
