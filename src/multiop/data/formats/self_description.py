"""What a file that multiop wrote says of itself: its roles, and any names that its format cannot spell."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace

from multiop.data.contents import Contents
from multiop.data.formats.limits import ROLES_KEY
from multiop.data.schema.roles import Roles

NAMES_KEY = "multiop_names"
"""The attribute or variable that maps each substitute to the true name, as JSON."""


def substitutes(names: Iterable[str], respell: Callable[[str], str]) -> dict[str, str]:
    """Give a distinct substitute for each name that `respell` changes."""
    names = list(dict.fromkeys(names))
    taken, chosen = set(names), {}
    for name in names:
        if (substitute := respell(name)) != name:
            stem, number = substitute, 1
            while substitute in taken:
                number += 1
                substitute = f"{stem}_{number}"
            taken.add(substitute)
            chosen[name] = substitute
    return chosen


def own_description(roles: Roles | None, substituted: dict[str, str]) -> dict[str, str]:
    """Give the texts to store beside the variables."""
    texts = {} if roles is None else {ROLES_KEY: roles.model_dump_json()}
    if substituted:
        texts[NAMES_KEY] = json.dumps({substitute: name for name, substitute in substituted.items()})
    return texts


def with_own_description(contents: Contents) -> Contents:
    """Apply the stored texts, which are attributes, or variables in a format that has none."""
    keys = (ROLES_KEY, NAMES_KEY)
    texts = {key: str(contents.load(key).item()) for key in keys if key in contents.arrays}
    texts |= {key: str(contents.attributes[key]) for key in keys if key in contents.attributes}
    true_names = json.loads(texts.get(NAMES_KEY, "{}"))
    arrays = {}
    for name, array in contents.arrays.items():
        if name not in keys:
            dims = array.dims and tuple(true_names.get(dim, dim) for dim in array.dims)
            arrays[true_names.get(name, name)] = replace(array, dims=dims)
    return replace(
        contents,
        arrays=arrays,
        attributes={name: value for name, value in contents.attributes.items() if name not in keys},
        roles=Roles.model_validate_json(texts[ROLES_KEY]) if ROLES_KEY in texts else None,
    )
