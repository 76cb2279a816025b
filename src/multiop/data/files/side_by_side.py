"""Merging files that hold different variables of the same samples."""

import re
from collections.abc import Collection
from dataclasses import replace

from multiop.data.arrays.points import PointSet
from multiop.data.arrays.unit_conversion import Target, calendar_of, units_of
from multiop.data.arrays.views import scatter_along
from multiop.data.contents import Array, Contents
from multiop.errors import MultiopError, listing


def bundle_files(
    files: list[Contents], names: Collection[str], shared_names: Collection[str], *, is_strict: bool
) -> list[Contents]:
    """Merge the nth file that holds each variable with the nth that holds each other.

    `shared_names` are coordinates, which any number of the files may repeat. Unless `is_strict`, a file
    may hold nothing that is needed.
    """
    holders = {name: [file for file in files if name in file.arrays] for name in names}
    holders = {name: found for name, found in holders.items() if found}
    commonest = max(reversed(holders), key=lambda name: (name not in shared_names, len(holders[name])), default=None)
    count = len(holders[commonest]) if commonest and commonest not in shared_names else 1
    repeated = {id(file) for found in holders.values() if len(found) == count > 1 for file in found}
    for name, found in holders.items():
        serves_all = len(found) == 1 and id(found[0]) not in repeated
        if len(found) != count and name not in shared_names and not serves_all:
            lacking = next(file for file in holders[commonest or name] if name not in file.arrays)
            raise MultiopError(
                f"{lacking.origin} has '{commonest}' but no '{name}', which {found[0].origin} has. Files that add "
                "samples need the same variables."
            )
    used = {id(file) for found in holders.values() for file in found}
    extras = [file for file in files if id(file) not in used]
    for file in extras:
        has_fields = any(len(array.shape) > 1 and min(array.shape) > 3 for array in file.arrays.values())
        if is_strict and holders and has_fields:
            raise MultiopError(
                f"{file.origin} has none of the variables that were named, such as '{commonest}'. Leave it out."
            )
    _check_numbers_agree([found for found in holders.values() if len(found) == count > 1])

    bundles = []
    for number in range(count):
        members: list[Contents] = []
        for name, found in holders.items():
            # A coordinate comes from a sample's files where it can, and another sample's files stay out.
            if name not in shared_names or not any(name in file.arrays for file in members):
                holder = found[min(number, len(found) - 1)]
                is_of_another_sample = name in shared_names and id(holder) in repeated and len(found) != count
                members.append(replace(holder, arrays={name: holder[name]}) if is_of_another_sample else holder)
        bundles.append(merge_files([*extras, *members], shared_names))
    return bundles


def _check_numbers_agree(series: list[list[Contents]]) -> None:
    """in_2 must not be paired with out_3 because a file is missing from each series."""
    numbers = [_run_numbers(files) for files in series]
    for files, others in zip(series[1:], numbers[1:], strict=True):
        if any(a and a == b for a, b in zip(numbers[0], others, strict=True)):
            for first, file, a, b in zip(series[0], files, numbers[0], others, strict=True):
                if a != b:
                    raise MultiopError(f"{first.origin} would be paired with {file.origin}. Look for missing files.")


def _run_numbers(files: list[Contents]) -> list[str]:
    """Return the last number in each file's path that differs between the files."""
    backwards = [re.findall(r"\d+", re.sub(r"\.[a-zA-Z]\w*'$", "", file.origin))[::-1] for file in files]
    return next(
        (list(numbers) for numbers in zip(*backwards, strict=False) if len(set(numbers)) > 1), [""] * len(files)
    )


def without_unused_tables(files: list[Contents], names: Collection[str], outputs: Collection[str]) -> list[Contents]:
    """Drop a run's tables that add none of `names` to its results, as their coordinates may differ."""
    results = [file for file in files if any(name in file.arrays for name in outputs)]
    if not results or not all(file.is_table for file in files):
        return files
    lacking = [name for name in names if not any(name in file.arrays for file in results)]
    return [file for file in files if any(name in file.arrays for name in (*outputs, *lacking))]


def merge_files(files: list[Contents], coords: Collection[str], outputs: Collection[str] = ()) -> Contents:
    """Merge files into one. Coordinates that they repeat must agree, and only one may hold each of `outputs`."""
    files = list({id(file): file for file in files}.values())
    arrays: dict[str, Array] = {}
    holders: dict[str, Contents] = {}
    for file in files:
        for name in [name for name in file.arrays if name in arrays]:
            if name in outputs:
                raise _held_twice(name, holders[name], file)
            is_axis = file[name].dims == arrays[name].dims == (name,)
            is_column = name in coords and file.is_table and holders[name].is_table
            if is_axis or (is_column and file[name].shape == arrays[name].shape):
                file = _along_same_points(file, name, arrays[name], holders[name])
        arrays |= file.arrays
        holders = dict.fromkeys(file.arrays, file) | holders
    origin = " and ".join(file.origin for file in files)
    return replace(files[-1], arrays=arrays, origin=origin)


def _held_twice(name: str, first: Contents, second: Contents) -> MultiopError:
    fuller = sorted(key for key in first.arrays.keys() ^ second.arrays.keys() if key.endswith(f"_{name}"))
    fix = f"Say which is meant, with {listing(fuller)}" if len(fuller) == 2 else "Leave one of them out"
    return MultiopError(f"{first.origin} and {second.origin} belong to the same run, and both hold '{name}'. {fix}.")


def _along_same_points(file: Contents, name: str, expected: Array, first: Contents) -> Contents:
    """Bring a file to the units and the order that the coordinate `name` has in the first file."""
    points = expected.read(())
    coordinate = file[name]
    if (units := units_of(expected)) and units_of(coordinate) != units:
        # Variables of the same samples are at the same dates, whatever origin their files count from.
        target = Target(name, units, first.origin, calendar=calendar_of(expected))
        coordinate = target.convert(coordinate, file.origin)
        target.report()
    common = PointSet(points)
    found = coordinate.read(())
    if common.is_same(found):
        return file.adding({name: expected})
    places = common.places_of(found) if coordinate.dims == (name,) and len(found) == len(points) else None
    if places is None:
        raise different_points(name, first, file)
    along = {key: array for key, array in file.arrays.items() if name in array.sizes}
    return file.adding(
        {key: scatter_along(array, name, places, len(places)) for key, array in along.items()} | {name: expected}
    )


def different_points(name: str, first: Contents, file: Contents) -> MultiopError:
    """Make the error for a coordinate that differs between two files."""
    return MultiopError(
        f"The coordinate '{name}' differs between {first.origin} and {file.origin}. Files that are read "
        "together need the same points: interpolate them first, with xarray. If each file is one sample on its own "
        f"mesh, name the dimensions of the outputs and of '{name}', as in {name}:node,xy. If each is another "
        "operator, give each a label."
    )
