"""A guess at the roles of a file's variables, for `multiop inspect` to show."""

import json
import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from multiop.data.build.long_table import run_column
from multiop.data.contents import Array, Contents
from multiop.data.formats.table import members_of_families
from multiop.data.inspect.columns import roles_of_columns, without_family_members
from multiop.data.inspect.histories import roles_of_histories
from multiop.data.inspect.sweeps import roles_of_sweep
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import LISTS, Roles, format_spec
from multiop.errors import listing

NEEDS_DESCRIPTION = "If the samples lie over several dimensions or files, write a description: see docs/data.md."


@dataclass(frozen=True)
class RoleGuess:
    """Roles to propose to the user, as flags or as a TOML description."""

    roles: Roles
    caveats: list[str]
    """What was guessed, for the user to check."""
    keys: dict[str, Any] = field(default_factory=dict)
    """What only a description can say."""
    source: str | None = None
    sample_id: str | None = None
    causal: str | None = None
    names: Collection[str] = ()
    """The variables of the file, some of which may have a colon in their names."""

    def flags(self) -> str:
        """Spell the roles as flags of `multiop train`, quoted for a shell."""
        options = [(f"--{key[:-1]}", spec) for key in LISTS for spec in getattr(self.roles, key)]
        if self.sample_id is not None:
            options.append(("--sample-id", self.sample_id))
        if self.causal is not None:
            options.append(("--causal", self.causal))
        return shlex.join(word for option in options for word in option)

    def toml(self, files: list[str]) -> str:
        """Write the roles as a description of these files, with what was guessed in comments."""

        def quoted(value: object) -> str:
            return json.dumps(value, ensure_ascii=False)

        lines = [f"# {' '.join(caveat.split())}" for caveat in self.caveats] + [f"files = {quoted(files)}"]
        lines += [f"periodic = {quoted(list(self.roles.periodic))}"]
        keys = self.keys | {"sample_id": self.sample_id, "causal": self.causal}
        lines += [f"{key} = {quoted(value)}" for key, value in keys.items() if value]
        if self.roles.along:
            lines += [f"along = {{ {', '.join(f'{quoted(a)} = {quoted(b)}' for a, b in self.roles.along.items())} }}"]
        for role, name, dims in self.roles.parse(self.names).entries:
            lines += ["", f"[{role}s.{quoted(name)}]"]
            if dims is not None:
                lines.append(f"dims = {quoted(dims)}")
            if self.source:
                lines.append(f"from = {quoted(self.source)}")
        return "\n".join([*lines, "", "# [samples]", '# test = "::5"', ""])


def propose(contents: Contents) -> RoleGuess:
    """Return the roles that a file states, or else guess them from its arrays and list what was guessed."""
    proposal = _guess(contents) if contents.roles is None else RoleGuess(contents.roles, [])
    return replace(proposal, names=contents.arrays)


def _guess(contents: Contents) -> RoleGuess:
    if (of_sweep := roles_of_sweep(contents)) is not None:
        return RoleGuess(of_sweep, ["The roles are a guess, with each solution of the sweep as a sample. Check them."])
    if (of_histories := roles_of_histories(contents)) is not None:
        history_roles, time, runs, caveat = of_histories
        return RoleGuess(history_roles, [caveat], sample_id=runs, causal=time)
    hidden = members_of_families(contents)
    dims = {dim for array in contents.arrays.values() for dim in array.dims or ()}
    without_role = {*hidden, *dims, SAMPLE, run_column(contents)}
    arrays = {n: a for n, a in contents.arrays.items() if a.size > 1 and n not in without_role}
    if contents.is_table and any(len(array.shape) > 1 for array in arrays.values()):
        arrays = {name: arrays[name] for name in without_family_members(contents, list(arrays))}
    if contents.is_table and all(len(array.shape) == 1 for array in arrays.values()) and len(arrays) > 1:
        of_columns, sample_id, caveat = roles_of_columns(contents, list(arrays))
        return RoleGuess(of_columns, [caveat], sample_id=sample_id)
    # NetCDF gives the edges of a coordinate's cells an axis of length 2.
    fields = {
        n: a for n, a in arrays.items() if a.dtype.kind in "biufc" and not (a.dims and n.endswith(("_bnds", "_bounds")))
    }
    wide = {n: a for n, a in fields.items() if sum(length > 3 for length in a.shape) > 1}
    if len(wide) == 1 and len(fields[next(iter(wide))].shape) > 2 and not _shared_first_lengths(fields, wide):
        return _for_trajectory(*next(iter(wide.items())))
    count, samples_last, caveats = _sample_count(wide or fields)
    if count in _shared_first_lengths(fields, wide) and not samples_last:
        caveats = []
    per_sample = {n: a for n, a in fields.items() if count in (a.shape[-1 if samples_last else 0], _named_count(a))}
    per_sample = {n: a for n, a in per_sample.items() if n in wide or not samples_last}
    if len(per_sample) < 2:
        return RoleGuess(Roles(), [f"No two variables clearly share a sample axis. {NEEDS_DESCRIPTION}"])

    grids = _grids({n: a for n, a in fields.items() if n not in per_sample})

    def spec(name: str) -> str:
        shape = per_sample[name].shape
        if samples_last:
            return format_spec(name, (*(f"{name}_{axis}" for axis in range(1, len(shape))), SAMPLE))
        axes = [grids.get(n) for n in shape[1:]]
        has_grids = not per_sample[name].dims and axes and None not in axes and len(set(axes)) == len(axes)
        return format_spec(name, (SAMPLE, *map(str, axes))) if has_grids else name

    # Operators usually smooth, so among fields of about one size the smoothest is the output.
    largest = max(array.size for array in per_sample.values())
    large = [name for name, array in per_sample.items() if 4 * array.size > largest]
    output = min(reversed(large), key=lambda name: _roughness(per_sample[name], samples_last))
    outputs = [name for name in per_sample if per_sample[name].shape == per_sample[output].shape]
    if len(outputs) == len(per_sample) or len(outputs) != len(large):
        outputs = [output]
    params = [name for name in per_sample if name not in outputs and per_sample[name].size <= 8 * count]
    inputs = [name for name in per_sample if name not in outputs + params]
    points = per_sample[output].size // count
    meshes = [n for n, a in fields.items() if n not in per_sample and sorted(a.shape) in ([2, points], [3, points])]
    caveats.append(
        f"The roles are a guess from sizes and smoothness, with {listing(outputs)} as the output. Check them."
    )
    roles = {"inputs": inputs, "params": params, "outputs": outputs}
    return RoleGuess(
        Roles.given(**{key: list(map(spec, names)) for key, names in roles.items()}, coords=meshes[:1]), caveats
    )


def _grids(arrays: dict[str, Array]) -> dict[int, str]:
    """Find the likely coordinate for each length of axis: a rising vector that no other is as long as."""
    vectors = {name: array for name, array in arrays.items() if array.size == max(array.shape) and not array.dims}
    vectors = {name: array for name, array in vectors.items() if array.dtype.kind != "c"}
    lengths = Counter(array.size for array in vectors.values())
    return {
        array.size: name
        for name, array in vectors.items()
        if lengths[array.size] == 1 and not set(name) & set(",:") and (np.diff(array.read(()).ravel()) > 0).all()
    }


def _shared_first_lengths(fields: dict[str, Array], wide: dict[str, Array]) -> set[int]:
    """Return the first lengths that a large array shares with another that could be its parameters."""
    return {a.shape[0] for n, a in fields.items() if n not in wide and not a.dims} & {a.shape[0] for a in wide.values()}


def _roughness(array: Array, samples_last: bool) -> float:
    """Estimate the second derivative along one axis, relative to the spread, from a corner of the array."""
    corner = [slice(256)] * len(array.shape)
    corner[-1 if samples_last else 0] = slice(8)
    values = array[tuple(corner)].read(()).real.astype(np.float64)
    rows = np.squeeze(values.T if samples_last else values)
    if rows.ndim < 2 or not np.nanstd(rows) > 0 or rows.shape[-1] <= 2:
        return np.inf
    return float(np.nanmean(np.abs(np.diff(rows, 2))) * rows.shape[-1] ** 2 / np.nanstd(rows))


def _for_trajectory(name: str, array: Array) -> RoleGuess:
    """Propose pairs of consecutive times for a lone field, which must be both input and output."""
    dims = array.dims or (SAMPLE, "time", *"xyzuvw"[: len(array.shape) - 2])
    time = next((dim for dim in dims if dim.lower() in ("t", "time")), next(dim for dim in dims if dim != SAMPLE))
    others = [dim for dim in dims[: dims.index(time)] if dim != SAMPLE]
    caveat = (
        f"'{name}' seems to be both input and output, which needs a description. --draft FILE.toml writes one "
        f"that pairs consecutive times, taking the axes to be {', '.join(dims)}. Check that."
    )
    roles = Roles.given(inputs=format_spec("now", dims), outputs=format_spec("next", dims))
    return RoleGuess(roles, [caveat], {"pairs": time, "sample_dims": others}, name)


def _named_count(array: Array) -> int | None:
    return array.sizes.get(SAMPLE)


def _sample_count(arrays: dict[str, Array]) -> tuple[int, bool, list[str]]:
    """Return the number of samples, whether they are on the last axis, and any caveat about that."""
    if not arrays:
        return 0, False, []
    if named := next(filter(None, map(_named_count, arrays.values())), None):
        return named, False, []
    first, by_first = Counter(array.shape[0] for array in arrays.values()).most_common(1)[0]
    final, by_last = Counter(array.shape[-1] for array in arrays.values()).most_common(1)[0]
    if by_last > by_first:
        return (
            final,
            True,
            [f"The samples seem to be on the last axis, of length {final}, because the first axes differ."],
        )
    caveats = []
    if by_last == by_first > 1 and not any(array.dims for array in arrays.values()):
        caveats = [
            f"The sample axis is ambiguous: the variables agree in their first axis ({first}) and in their last "
            f"({final}). This takes the first. If it is the last, name the axes, as in NAME:x,sample."
        ]
    return first, False, caveats
