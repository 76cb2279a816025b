"""What `multiop inspect` says of data files: their variables, and a way to train on them."""

import json
import shlex
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.description import SAMPLE
from multiop.data.formats.table import members_of_families
from multiop.data.roles import LISTS, Roles, spelled, split_spec
from multiop.data.values import as_text, is_text
from multiop.errors import MultiopError

SCANNED_VALUES = 128_000_000
VALUES_PER_READ = 8_000_000
LISTED_LABELS = 6


def summary(name: str, array: Array) -> dict[str, Any]:
    """A large array is scanned only in part, from its start, and `scanned` gives the fraction."""
    facts: dict[str, Any] = {
        "name": name,
        "shape": list(array.shape),
        "dims": array.dims,
        "dtype": str(array.dtype),
        "units": array.units,
    }
    if not array.size:
        return facts
    view = array
    while view.shape and view.size // view.shape[0] > SCANNED_VALUES:
        view = view[0]
    step = max(1, VALUES_PER_READ * view.shape[0] // view.size) if view.shape else 1
    starts = range(0, min(view.shape[0], SCANNED_VALUES * view.shape[0] // view.size), step) if view.shape else [0]
    lowest, highest, missing, infinite, scanned = np.inf, -np.inf, 0, 0, 0
    for start in starts:
        try:
            values = view[start : start + step].read(()) if view.shape else view.read(())
        except MultiopError as error:
            if "damaged" in str(error):
                raise
            return facts | {"problem": str(error)}
        if values.dtype.kind not in "biuf":
            labels = np.unique(as_text(values)).tolist() if is_text(values) else []
            return facts | {
                "labels": [label[:40] for label in labels[:LISTED_LABELS]],
                "distinct": len(labels),
            }
        finite = values[np.isfinite(values)].astype(np.float64, copy=False)
        lowest, highest = finite.min(initial=lowest), finite.max(initial=highest)
        missing, infinite = missing + int(np.isnan(values).sum()), infinite + int(np.isinf(values).sum())
        scanned += values.size
    extent = {"min": float(lowest), "max": float(highest)} if lowest <= highest else {}
    return facts | extent | {"missing": missing, "infinite": infinite, "scanned": scanned / array.size}


def variables_of(contents: Contents) -> list[dict[str, Any]]:
    hidden = members_of_families(contents)
    return [summary(name, array) for name, array in contents.arrays.items() if name not in hidden]


@dataclass(frozen=True)
class Proposal:
    roles: Roles
    doubts: list[str]
    """What was guessed, for the user to check."""

    def flags(self) -> str:
        return shlex.join(
            word for key in LISTS for spec in getattr(self.roles, key) for word in (f"--{key[:-1]}", spec)
        )

    def toml(self, files: list[str]) -> str:
        def quoted(value: object) -> str:
            return json.dumps(value, ensure_ascii=False)

        lines = [f"# {' '.join(doubt.split())}" for doubt in self.doubts] + [f"files = {quoted(files)}"]
        lines += [f"periodic = {quoted(list(self.roles.periodic))}"]
        if self.roles.along:
            lines += [f"along = {{ {', '.join(f'{quoted(a)} = {quoted(b)}' for a, b in self.roles.along.items())} }}"]
        for key in LISTS:
            for name, dims in (split_spec(spec, ()) for spec in getattr(self.roles, key)):
                lines += [
                    "",
                    f"[{key}.{quoted(name)}]",
                    *([f"dims = {quoted(dims)}"] if dims is not None else []),
                ]
        return "\n".join([*lines, "", "# [samples]", '# test = "::5"', ""])


def propose(contents: Contents) -> Proposal:
    """Roles from shapes alone. Every guess is listed among the doubts."""
    if contents.roles is not None:
        return Proposal(contents.roles, [])
    hidden = members_of_families(contents)
    dims = {dim for array in contents.arrays.values() for dim in array.dims or ()}
    arrays = {n: a for n, a in contents.arrays.items() if a.size > 1 and n not in hidden | dims}
    if contents.is_table and all(len(array.shape) == 1 for array in arrays.values()) and len(arrays) > 1:
        return _for_columns(contents, list(arrays))
    fields = {n: a for n, a in arrays.items() if a.dtype.kind in "biuf"}
    wide = {n: a for n, a in fields.items() if sum(length > 1 for length in a.shape) > 1}
    count, last, doubts = _sample_count(wide or fields)
    chosen = {n: a for n, a in fields.items() if count in (a.shape[-1 if last else 0], _named_count(a))}
    chosen = {n: a for n, a in chosen.items() if n in wide or not last}
    if len(chosen) < 2:
        return Proposal(
            Roles(),
            [
                "No two variables clearly share a sample axis. If one array holds both the input and the output, or "
                "the samples lie over several dimensions or files, write a description: see docs/data.md."
            ],
        )

    def spec(name: str) -> str:
        rank = len(chosen[name].shape)
        return spelled(name, (*(f"{name}_{axis}" for axis in range(1, rank)), SAMPLE)) if last else name

    output = list(chosen)[-1] if last else max(reversed(chosen), key=lambda name: chosen[name].size)
    others = [name for name in chosen if name != output]
    params = [name for name in others if chosen[name].size <= 8 * count]
    doubts.append(f"The roles are a guess from sizes and order, with '{output}' as the output. Check them.")
    inputs = [spec(name) for name in others if name not in params]
    return Proposal(Roles.given(inputs=inputs, params=[spec(name) for name in params], outputs=spec(output)), doubts)


def _named_count(array: Array) -> int | None:
    return array.shape[array.dims.index(SAMPLE)] if array.dims and SAMPLE in array.dims else None


def _sample_count(arrays: dict[str, Array]) -> tuple[int, bool, list[str]]:
    """The number of samples, whether they are on the last axis, and any doubt of it."""
    if not arrays:
        return 0, False, []
    if named := next(filter(None, map(_named_count, arrays.values())), None):
        return named, False, []
    (first, by_first), (final, by_last) = (
        Counter(a.shape[axis] for a in arrays.values()).most_common(1)[0] for axis in (0, -1)
    )
    if by_last > by_first:
        return (
            final,
            True,
            [f"The samples seem to be on the last axis, of length {final}, because the first axes differ."],
        )
    doubts = []
    if by_last == by_first and not any(array.dims for array in arrays.values()):
        doubts = [
            f"The sample axis is ambiguous: the variables agree in their first axis ({first}) and in their last "
            f"({final}). This takes the first. If it is the last, name the axes, as in NAME:x,sample."
        ]
    return first, False, doubts


def _for_columns(contents: Contents, names: list[str]) -> Proposal:
    """In a long table the parameters stay the same for runs of rows, and the coordinates do not."""
    *others, output = names
    changes = {}
    for name in others:
        values = contents[name][:10_000].read(())
        changes[name] = float((values[1:] != values[:-1]).mean())
    params = [name for name in others if changes[name] < 0.5]
    coords = [name for name in others if name not in params] if params else []
    doubt = f"The roles are a guess, with the last column, '{output}', as the output. Check them."
    return Proposal(Roles.given(params=params or others, coords=coords, outputs=output), [doubt])
