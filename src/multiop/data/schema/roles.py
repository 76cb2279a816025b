"""The roles of a file's variables: as the user writes them, and parsed for the code that reads the file."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import PositiveFloat, ValidationError

from multiop.data.schema.description import Description, Record, Role, omitted_when
from multiop.errors import MultiopError, argument, in_callers_terms

ROLES: tuple[Role, ...] = ("input", "param", "output", "coord")
# The field of `Roles` that lists the variables of each role.
LISTS = ("inputs", "params", "outputs", "coords")

Names = str | Iterable[str]
Periodic = Names | Mapping[str, float | None]


class RoleEntry(NamedTuple):
    """One variable with its role, and the names of its axes if any were stated."""

    role: Role
    name: str
    dims: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ParsedRoles:
    """`Roles` with each entry split into a name and dimensions, for a file whose variables are known.

    The entries are in the order of `ROLES`. The other fields are those of `Roles`.
    """

    entries: tuple[RoleEntry, ...]
    periodic: dict[str, float | None] = field(default_factory=dict)
    along: dict[str, str] = field(default_factory=dict)
    group: str | None = None
    log: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    vectors: tuple[str, ...] = ()

    def names(self, *roles: Role) -> list[str]:
        """Return the names of the variables that have one of these roles, or by default any."""
        return [entry.name for entry in self.entries if not roles or entry.role in roles]

    def dims_by_name(self) -> dict[str, tuple[str, ...] | None]:
        """Return each variable's stated dimensions, or None where it has none."""
        return {entry.name: entry.dims for entry in self.entries}

    def with_dims(self, dims_of: Callable[[str], tuple[str, ...] | None]) -> "ParsedRoles":
        """Return these roles with the dimensions that `dims_of` gives for each name."""
        return replace(self, entries=tuple(RoleEntry(role, name, dims_of(name)) for role, name, _ in self.entries))


class Roles(Record):
    """The roles as the user writes them, and as files store them.

    Each entry of the four lists is a spec: `NAME` or `NAME:dim,dim,…`. A name may itself hold a colon, so a spec
    cannot be split until a file's names are known. `parse` does that.
    """

    inputs: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    coords: tuple[str, ...] = ()
    periodic: dict[str, PositiveFloat | None] = {}
    along: dict[str, str] = {}
    group: str | None = None
    log: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """Parameters to read as labels, although they look like numbers."""
    vectors: tuple[str, ...] = omitted_when(())
    """Each entry is the variable that holds one vector or tensor, or its components' variables as `Ux,Uy`."""

    @classmethod
    def given(cls, *, periodic: Periodic = (), **others: Any) -> "Roles":
        """Validate a user's arguments. A lone name may stand for a list, and `periodic` may list dimensions."""
        for key in (*LISTS, "log", "labels", "vectors"):
            if isinstance(others.get(key), str):
                others[key] = [others[key]]
        if not isinstance(periodic, Mapping):
            periodic = dict.fromkeys([periodic] if isinstance(periodic, str) else periodic)
        stated = {key: value for key, value in others.items() if value is not None}
        try:
            return cls.model_validate({**stated, "periodic": periodic})
        except ValidationError as error:
            first = error.errors()[0]
            where = " ".join(map(str, first["loc"]))
            raise MultiopError(f"{where}: {first['msg']}, but found {first['input']!r}.") from error

    @classmethod
    def of(cls, description: Description, *, with_dims: bool = True) -> "Roles":
        """Return the roles that read a described data set back from a file with samples first."""

        def specs(role: Role) -> tuple[str, ...]:
            return tuple(format_spec(v.name, v.full_dims if with_dims else None) for v in description.with_role(role))

        return cls(
            inputs=specs("input"),
            params=specs("param"),
            outputs=specs("output"),
            coords=specs("coord"),
            periodic=dict(description.periodic),
            along=description.along,
            group=description.group,
            log=tuple(v.name for v in description.variables if v.log),
            labels=tuple(v.name for v in description.variables if v.categories),
            vectors=tuple(",".join(names) for names in description.vectors),
        )

    @property
    def specs(self) -> tuple[str, ...]:
        """The entries of all four lists, unparsed."""
        return self.inputs + self.params + self.outputs + self.coords

    def parse(self, names: Collection[str]) -> ParsedRoles:
        """Split each spec, for a file that has these variables. A spec that is one of the `names` stays whole."""
        entries = tuple(
            RoleEntry(role, *split_spec(spec, names))
            for role, key in zip(ROLES, LISTS, strict=True)
            for spec in getattr(self, key)
        )
        return ParsedRoles(entries, self.periodic, self.along, self.group, self.log, self.labels, self.vectors)

    def over(self, base: "Roles | None", names: Collection[str] = ()) -> "Roles":
        """Add these roles to `base`, for a file with these `names`. Roles that name an output replace `base`."""
        if base is None or self.outputs:
            return self
        restated = self.parse(names).names()
        kept = base.select(lambda name: name not in restated, names)
        return Roles(
            **{key: getattr(kept, key) + getattr(self, key) for key in (*LISTS, "log", "labels", "vectors")},
            periodic=base.periodic | self.periodic,
            along=base.along | self.along,
            group=self.group or base.group,
        )

    def select(self, is_kept: Callable[[str], bool], names: Collection[str]) -> "Roles":
        """Keep the variables whose names pass `is_kept`, for a file with these `names`."""
        return self.map_specs(lambda spec: spec if is_kept(split_spec(spec, names)[0]) else None)

    def map_specs(self, rewrite: Callable[[str], str | None]) -> "Roles":
        """Replace each spec by what `rewrite` returns for it, and drop it if that is None."""
        return self.model_copy(update={key: tuple(filter(None, map(rewrite, getattr(self, key)))) for key in LISTS})


def split_spec(spec: str, names: Collection[str]) -> tuple[str, tuple[str, ...] | None]:
    """Split `NAME:dim,dim` at its last colon, unless the whole of it is one of the `names`.

    A dimension may be named after a column, so a colon or a comma in its name stands behind a backslash.
    """
    *name, listed = re.split(r"(?<!\\):", spec)
    if spec in names or not name:
        return spec, None
    dims = re.split(r"(?<!\\),", listed) if listed else []
    return ":".join(name), tuple(re.sub(r"\\([:,])", r"\1", dim.strip()) for dim in dims)


def format_spec(name: str, dims: Iterable[str] | None) -> str:
    """Write a variable as `NAME:dim,dim`, which is the inverse of `split_spec`."""
    if dims is None:
        return name
    return name + ":" + ",".join(re.sub(r"([:,])", r"\\\1", dim) for dim in dims)


def role_arguments(*specs: tuple[Role, str]) -> str:
    """Spell roles for a message: `--input u --output y` in a command, and `inputs='u', outputs='y'` in Python."""
    by_keyword: dict[str, list[str]] = {}
    for role, spec in specs:
        by_keyword.setdefault(f"{role}s", []).append(spec)
    keywords = [argument(key, values[0] if len(values) == 1 else values) for key, values in by_keyword.items()]
    flags = [argument(f"{role}s", spec) for role, spec in specs]
    return in_callers_terms(command=" ".join(flags), python=", ".join(keywords))
