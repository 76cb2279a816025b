"""A restarted OpenFOAM run writes postProcessing/NAME/START/FILE once for each start. Those files are one history."""

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from multiop.data.arrays.unit_conversion import name_some
from multiop.data.arrays.views import view_of
from multiop.data.build.variables import NUMBER
from multiop.data.contents import Array, Contents, Index
from multiop.data.schema.description import SAMPLE
from multiop.errors import warn

TIME = "Time"


def with_restarts_joined(files: list[Contents], paths: list[Path]) -> tuple[list[Contents], list[Path]]:
    """Join the parts of each history. It takes the place and the path of its first part."""
    histories: dict[Path, list[int]] = {}
    for number, path in enumerate(paths):
        if "postProcessing" in path.parts[:-3] and re.fullmatch(NUMBER, path.parent.name):
            histories.setdefault(path.parent.parent / path.name, []).append(number)
    kept = dict(enumerate(files))
    restarted = []
    replaced_rows = 0
    for numbers in histories.values():
        numbers.sort(key=lambda number: float(paths[number].parent.name))
        # A start that wrote only its headings adds nothing.
        parts = [files[number] for number in numbers if files[number].arrays]
        if len(numbers) > 1 and parts and (counts := _rows_before_restarts(parts)):
            kept[numbers[0]] = _end_to_end(parts, counts)
            for number in numbers[1:]:
                del kept[number]
            restarted.append(parts[0].origin)
            replaced_rows += sum(part[TIME].size for part in parts) - sum(counts)
    if restarted:
        overlap = (
            f" Where their times overlap, the later start replaces {replaced_rows} row(s)." if replaced_rows else ""
        )
        warn(f"{name_some(restarted)}: joined with what the solver wrote after a restart.{overlap}")
    return list(kept.values()), [paths[number] for number in kept]


def _has_rows(array: Array) -> bool:
    return array.dims is None or array.dims[0] == SAMPLE


def _row_shape(array: Array) -> tuple[int, ...]:
    return array.shape[1:] if _has_rows(array) else array.shape


def _rows_before_restarts(parts: list[Contents]) -> list[int] | None:
    """Count the rows of each part that come before the next begins. Return None unless they continue each other."""
    layouts = [{name: _row_shape(array) for name, array in part.arrays.items()} for part in parts]
    if not parts[0].is_table or layouts[0].get(TIME) != () or any(layout != layouts[0] for layout in layouts):
        return None
    times = [part.load(TIME) for part in parts]
    if not all((np.diff(time) >= 0).all() for time in times) or any(a[0] >= b[0] for a, b in pairwise(times)):
        return None
    return [*(int(np.searchsorted(time, later[0])) for time, later in pairwise(times)), len(times[-1])]


def _end_to_end(parts: list[Contents], counts: list[int]) -> Contents:
    def history(name: str) -> Array:
        pieces = [part[name][:count] for part, count in zip(parts, counts, strict=True)]

        def read(index: Index) -> np.ndarray:
            return np.asarray(np.concatenate([piece.read(()) for piece in pieces])[index])

        dtype = np.result_type(*(piece.dtype for piece in pieces))
        return view_of(pieces[0], (sum(counts), *pieces[0].shape[1:]), dtype, read, pieces[0].dims)

    first = parts[0]
    return replace(first, arrays={n: history(n) if _has_rows(a) else a for n, a in first.arrays.items()})
