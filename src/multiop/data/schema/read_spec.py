"""How variables are made from what files hold. A surrogate remembers it, to read the next files alike."""

from typing import Any

from pydantic import Field

from multiop.data.schema.description import Record
from multiop.data.schema.roles import Roles

Value = float | str | list[float]


class VariableSource(Record):
    """Where a variable comes from, if not from the array of its own name."""

    array: str | None = Field(default=None, alias="from")
    """Another array, or a slice of one such as `u[:, 1:]`."""
    attribute: str | None = None
    filename: str | None = None
    """A pattern in the file's name, with `{}` where the value stands."""
    by_file: dict[str, Value] | None = None
    units: str | None = None


class ReadSpec(Record):
    roles: Roles = Roles()
    sources: dict[str, VariableSource] = {}
    sample_dims: tuple[str, ...] = ()
    pairs: str | None = None
    sample_id: str | None = None
    one_sample_per_file: bool = False

    def changed(self, **changes: Any) -> "ReadSpec":
        return self.model_copy(update=changes)
