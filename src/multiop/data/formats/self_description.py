"""What a file that multiop wrote says of itself: its roles, and any names that its format cannot spell."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace

from multiop.data.contents import Contents
from multiop.data.schema.roles import Roles

ROLES_KEY = "multiop_description"
"""The attribute or variable under which a file states its roles, as JSON."""
NAMES_KEY = "multiop_names"
"""The attribute or variable that maps each substitute to the true name, as JSON."""


def substitute_names(names: Iterable[str], respell: Callable[[str], str]) -> dict[str, str]:
    """Give a distinct substitute for each name that `respell` changes."""
    names = list(dict.fromkeys(names))
    taken = set(names)
    chosen = {}
    for name in names:
        if (substitute := respell(name)) != name:
            stem, number = substitute, 1
            while substitute in taken:
                number += 1
                substitute = f"{stem}_{number}"
            taken.add(substitute)
            chosen[name] = substitute
    return chosen


def description_texts(roles: Roles | None, substituted: dict[str, str]) -> dict[str, str]:
    """Return the JSON texts, by their keys, that a writer stores beside the variables."""
    texts = {} if roles is None else {ROLES_KEY: roles.model_dump_json()}
    if substituted:
        texts[NAMES_KEY] = json.dumps({substitute: name for name, substitute in substituted.items()})
    return texts


def with_stored_description(contents: Contents) -> Contents:
    """Restore the roles and true names from the stored texts, which are attributes or else variables."""
    keys = (ROLES_KEY, NAMES_KEY)
    texts = {key: str(contents.load(key).item()) for key in keys if key in contents.arrays}
    texts |= {key: str(contents.attributes[key]) for key in keys if key in contents.attributes}
    true_names = json.loads(texts.get(NAMES_KEY, "{}"))
    arrays = {}
    for name, array in contents.arrays.items():
        if name not in keys:
            dims = None if array.dims is None else tuple(true_names.get(dim, dim) for dim in array.dims)
            arrays[true_names.get(name, name)] = replace(array, dims=dims)
    return replace(
        contents,
        arrays=arrays,
        attributes={name: value for name, value in contents.attributes.items() if name not in keys},
        roles=Roles.model_validate_json(texts[ROLES_KEY]) if ROLES_KEY in texts else None,
    )
