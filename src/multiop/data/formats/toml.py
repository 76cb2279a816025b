"""TOML files that users write, checked against a record with errors that name the key."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from multiop.data.formats import check_readable
from multiop.data.formats.limits import LARGEST_DESCRIPTION, check_limit
from multiop.data.formats.text_encoding import read_text
from multiop.errors import MultiopError, unknown

Kind = TypeVar("Kind", bound=BaseModel)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, and explain the usual mistakes if it is not valid."""
    check_readable(path)
    check_limit(f"The size of '{path}' in bytes", path.stat().st_size, LARGEST_DESCRIPTION)
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MultiopError(
            f"'{path}' is not valid TOML: {error}. Text needs straight quotes, and a path forward slashes or "
            "'single quotes'."
        ) from error


def validate_toml(
    kind: type[Kind], content: dict[str, Any], origin: str, table_at: Callable[[list[str]], type[BaseModel]]
) -> Kind:
    """Build a record of this `kind` from parsed TOML, or raise an error that names the first wrong key.

    `origin` is what messages call the file. `table_at` gives the type of record that a nested key belongs to.
    """
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problems = error.errors()
    first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    keys = [str(key) for key in first["loc"]]
    if first["type"] == "extra_forbidden":
        owner = kind if len(keys) == 1 else table_at(keys)
        where = f" in {origin}"
        if len(keys) > 1:
            where = f" under [{'.'.join(keys[:-1])}]{where}"
        known_keys = [field.alias or name for name, field in owner.model_fields.items()]
        message = str(unknown("key", keys[-1], known_keys, where))
        if owner is not kind and keys[-1] in kind.model_fields:
            message += " That key belongs above the first [table]."
        raise MultiopError(message)
    # Pydantic also lists the members of a union in a location, and those are no keys.
    key = ".".join(key for key in keys if re.fullmatch(r"[^\[]+", key) and key != "str")
    if first["type"] == "missing":
        raise MultiopError(f"{origin} lacks the key '{key}'. Add it.")
    cause = first["msg"].removeprefix("Value error, ")
    raise MultiopError(f"'{key}' in {origin} is {str(first['input'])[:60]!r}. {cause[0].upper()}{cause[1:]}.")
