"""Files that hold several tables, such as zones, parts, curves or sheets."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from multiop.data.contents import Array, Index
from multiop.data.formats.limits import MOST_COLUMNS
from multiop.data.formats.table.variables import Variables, as_unlisted
from multiop.data.schema.description import SAMPLE


@dataclass(frozen=True)
class Block:
    """One of the tables in a file."""

    title: str
    columns: Variables
    tags: dict[str, str | float] = field(default_factory=dict)
    """What holds for all of its rows, such as its time."""


def concatenate_blocks(blocks: list[Block], kind: str) -> Variables:
    """Join the rows of blocks that have the same columns, and add a column called `kind` with their titles.

    `TITLE/NAME` still gives a column of one block alone.
    """
    if len(blocks) == 1:
        return blocks[0].columns
    variables = {name: _concatenate([block.columns[name] for block in blocks]) for name in blocks[0].columns}
    lengths = [next(iter(block.columns.values())).shape[0] for block in blocks]
    tags: dict[str, list[str | float]] = {kind: [block.title for block in blocks]}
    for name in blocks[0].tags:
        if all(name in block.tags for block in blocks):
            tags[name] = [block.tags[name] for block in blocks]
    for name, values in tags.items():
        if name not in variables and len(set(values)) > 1:
            variables[name] = _repeat(np.array(values), lengths)
    if len(blocks) * len(variables) <= MOST_COLUMNS:
        for title, block in zip(_distinct_titles([block.title for block in blocks]), blocks, strict=True):
            variables |= {f"{title}/{name}": as_unlisted(column) for name, column in block.columns.items()}
    return variables


def combine_blocks(blocks: list[Block], kind: str) -> Variables:
    """Join the blocks that have the same columns, and set the resulting tables beside each other."""
    alike: dict[tuple[str, ...], list[Block]] = {}
    for block in blocks:
        alike.setdefault(tuple(block.columns), []).append(block)
    return merge_blocks([Block(group[0].title, concatenate_blocks(group, kind)) for group in alike.values()])


def merge_blocks(blocks: list[Block]) -> Variables:
    """Keep blocks as separate tables. A variable is `TITLE/NAME`, and also `NAME` if no other table has one."""
    if len(blocks) == 1:
        return blocks[0].columns
    counts = Counter(name for block in blocks for name in block.columns)
    variables: Variables = {}
    for title, block in zip(_distinct_titles([block.title for block in blocks]), blocks, strict=True):
        names = {name: name if counts[name] == 1 else f"{title}/{name}" for name in block.columns}
        for name, array in block.columns.items():
            if array.dims:
                array = array.named(*(dim if dim == SAMPLE else names.get(dim, dim) for dim in array.dims))
            variables[names[name]] = array
            variables.setdefault(f"{title}/{name}", as_unlisted(array))
    return variables


def _distinct_titles(titles: list[str]) -> list[str]:
    """Number the titles that occur more than once."""
    counts = Counter(titles)
    return [title if counts[title] == 1 else f"{title} {number}" for number, title in enumerate(titles, 1)]


def _concatenate(parts: list[Array]) -> Array:
    def read_parts(index: Index) -> np.ndarray:
        return np.concatenate([part.read(()) for part in parts])[index]

    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    dtype = np.result_type(*{part.dtype for part in parts})
    return replace(parts[0], shape=shape, dtype=dtype, read=read_parts, attributes={})


def _repeat(values: np.ndarray, lengths: list[int]) -> Array:
    return Array((sum(lengths),), values.dtype, lambda index: np.repeat(values, lengths)[index])
