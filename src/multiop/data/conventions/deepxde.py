"""DeepXDE's operator data (Lu et al., 2021): branch inputs, trunk points and targets.

Aligned, they are (N, M), (P, d) and (N, P). Unaligned, they are (R, M), (R, d) and (R, 1), a row to a point.
MIONet's data (Jin et al., 2022) has several branches, and the trunk still comes last.
"""

import itertools
import re

from multiop.data.contents import Array, Contents
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles

FIRST_PART = re.compile(r"X(_\w+?)?(?:\[0\]|0)|branch1?(_\w+)?")


def recognise(contents: Contents, split: str) -> Contents | None:
    """Add `branch`, `trunk` and their roles, or return None if the file's names and shapes are not DeepXDE's."""
    stored = contents.arrays
    # The name of the first branch, by its suffix such as _train.
    firsts = {}
    for name in stored:
        if match := FIRST_PART.fullmatch(name):
            firsts[match[1] or match[2] or ""] = name
    if not firsts or contents.is_table:
        return None
    # One file may hold both X_train0 and X_test0.
    suffix = f"_{split}" if f"_{split}" in firsts else next(iter(firsts))
    parts = _parts(firsts[suffix], suffix, stored)
    if len(parts) < 2 or any(name not in stored or len(stored[name].shape) != 2 for name in parts):
        return None
    *inputs, trunk = (stored[name] for name in parts)
    count = inputs[0].shape[0]
    if any(branch.shape[0] != count for branch in inputs):
        return None
    numbers = [""] if len(inputs) == 1 else [str(number + 1) for number in range(len(inputs))]
    branches = {f"branch{number}": branch for number, branch in zip(numbers, inputs, strict=True)}

    points = trunk.shape[0]
    others = {
        name.removesuffix(suffix): array
        for name, array in stored.items()
        if name.endswith(suffix) and name not in parts
    }
    aligned = {name: array.named(SAMPLE, "point") for name, array in others.items() if array.shape == (count, points)}
    by_row = {}
    if count == points:
        by_row = {name: array for name, array in others.items() if array.shape[:1] == (count,) and array.size == count}
    is_aligned = bool(aligned) or (not by_row and count != points)
    if is_aligned:
        arrays = {name: branch.named(SAMPLE, name.replace("branch", "sensor")) for name, branch in branches.items()}
        arrays |= {"trunk": trunk.named("point", "component"), **aligned}
    else:
        arrays = {**branches, "trunk": trunk, **by_row}
    # Beside other branches, one with a single sensor is a number.
    params = [name for name, branch in branches.items() if len(branches) > 1 and branch.shape[1] == 1]
    roles = Roles.given(
        inputs=[name for name in branches if name not in params],
        params=params,
        coords="trunk",
        outputs=list(aligned or by_row),
    )
    return contents.adding(arrays, roles=roles, convention=f"DeepXDE, {'aligned' if is_aligned else 'unaligned'}")


def _parts(first: str, suffix: str, stored: dict[str, Array]) -> list[str]:
    """Give the names of the branches, and then that of the trunk."""
    if first.startswith("X"):
        numbered = (re.sub(r"0(\]?)$", rf"{number}\1", first) for number in itertools.count())
        return list(itertools.takewhile(stored.__contains__, numbered))
    further = (f"branch{number}{suffix}" for number in itertools.count(2))
    return [first, *itertools.takewhile(stored.__contains__, further), f"trunk{suffix}"]
