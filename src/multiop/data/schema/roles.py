"""What the user says about a file: the role flags, or their spelling in Python."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from pydantic import PositiveFloat, ValidationError

from multiop.data.schema.description import SAMPLE, Description, Record, Role, omitted_when
from multiop.errors import MultiopError

LISTS = ("inputs", "params", "outputs", "coords")

Names = str | Iterable[str]
Periodic = Names | Mapping[str, float | None]


class Roles(Record):
    """Each entry of the four lists is `NAME` or `NAME:dim,dim,…`."""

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
        """Accept a lone name for a list of them, and a list of dimensions for `periodic`."""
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
    def of(cls, description: Description) -> "Roles":
        """The roles that read a described data set back from a file with samples first."""

        def specs(role: Role) -> tuple[str, ...]:
            return tuple(spelled(v.name, (SAMPLE,) * v.per_sample + v.dims) for v in description.with_role(role))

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
        return self.inputs + self.params + self.outputs + self.coords

    def over(self, base: "Roles | None", names: Collection[str] = ()) -> "Roles":
        """Naming an output starts afresh. Anything less adds to what a file with these `names` says of itself."""
        if base is None or self.outputs:
            return self
        restated = names_in(self.specs, names)
        kept = base.rewritten(lambda spec: None if split_spec(spec, names)[0] in restated else spec)
        return Roles(
            **{key: getattr(kept, key) + getattr(self, key) for key in (*LISTS, "log", "labels", "vectors")},
            periodic=base.periodic | self.periodic,
            along=base.along | self.along,
            group=self.group or base.group,
        )

    def rewritten(self, rewrite: Callable[[str], str | None]) -> "Roles":
        """Each entry of the four lists replaced, or dropped where `rewrite` gives None."""
        return self.model_copy(update={key: tuple(filter(None, map(rewrite, getattr(self, key)))) for key in LISTS})


def split_spec(spec: str, names: Collection[str]) -> tuple[str, tuple[str, ...] | None]:
    """`NAME:dim,dim` splits at its last colon, and an exact name wins.

    A dimension may be named after a column, so a colon or a comma in its name stands behind a backslash.
    """
    *name, listed = re.split(r"(?<!\\):", spec)
    if spec in names or not name:
        return spec, None
    dims = re.split(r"(?<!\\),", listed) if listed else []
    return ":".join(name), tuple(re.sub(r"\\([:,])", r"\1", dim.strip()) for dim in dims)


def names_in(specs: Iterable[str], names: Collection[str]) -> list[str]:
    return [split_spec(spec, names)[0] for spec in specs]


def spelled(name: str, dims: Iterable[str] | None) -> str:
    if dims is None:
        return name
    return name + ":" + ",".join(re.sub(r"([:,])", r"\\\1", dim) for dim in dims)
