"""The ways in which a table of parameters might name a run, given the path of its file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath

NUMBER = re.compile(r"(?P<sign>-|(?<![a-z])(?:minus|neg|m))?(?P<size>\d+(?:[.,p]\d+)?(?:e[+-]?\d+)?)", re.IGNORECASE)
WITH_UNDERSCORE = re.compile(r"(?P<sign>-)?(?P<size>\d+(?:_\d+)?)")
WORD = re.compile(r"[^\W\d_]+")
# Only a word starts a new piece of a name, so that aoa_-4 and aoa_1_5 stay whole.
PIECE = re.compile(r"[_ .-](?=[^\W\d_])")
DEEPEST_FOLDER = 12
MOST_PIECES = 6


@dataclass(frozen=True)
class Naming:
    """A name for every file, all by one rule."""

    names: tuple[str, ...]
    is_whole: bool = False
    """Whether they are whole names of files or folders, rather than numbers within those."""
    word: str = ""
    """What stands before each number, as `run` does in run_7."""


def namings(paths: list[Path], table: Path) -> Iterator[Naming]:
    """Yield each way to name the runs: by parts of their paths, or by a number within one part."""
    all_parts = [_parts(path, table) for path in paths]
    depth = min(DEEPEST_FOLDER, *map(len, all_parts))
    stems = [(*parts[:-1], _stem(parts[-1])) for parts in all_parts]
    for start in range(1, depth + 1):
        yield Naming(tuple("/".join(parts[-start:]) for parts in all_parts), is_whole=True)
        for end in range(start):
            yield Naming(tuple("/".join(parts[-start : len(parts) - end]) for parts in stems), is_whole=True)
        yield from _numbers_in([parts[-start] for parts in stems])
    # Files may lie at different depths below the folders of their runs.
    if folders := _first_folders_that_differ(paths):
        yield Naming(folders, is_whole=True)
        yield from _numbers_in(folders)


def shortened_namings(paths: list[Path]) -> Iterator[Naming]:
    """Yield names without their first or last words, such as case_3 for case_3_pressure.csv."""
    for names in filter(None, [[_stem(path.name) for path in paths], _first_folders_that_differ(paths)]):
        starts = [[0, *(gap.end() for gap in PIECE.finditer(name))] for name in names]
        ends = [[*(start - 1 for start in offsets[1:]), len(name)] for name, offsets in zip(names, starts, strict=True)]
        each = list(zip(names, starts, ends, strict=True))
        pieces = min(MOST_PIECES, *map(len, starts))
        for first, last in product(range(pieces), repeat=2):
            if first + last < pieces:
                yield Naming(tuple(name[start[first] : end[-1 - last]] for name, start, end in each))


def _first_folders_that_differ(paths: list[Path]) -> tuple[str, ...] | None:
    levels = zip(*(path.absolute().parent.parts for path in paths), strict=False)
    return next((names for names in levels if len(set(names)) > 1), None)


def _numbers_in(names: Sequence[str]) -> Iterator[Naming]:
    for pattern in (NUMBER, WITH_UNDERSCORE):
        numbers = [list(pattern.finditer(name)) for name in names]
        # Names with more numbers than others may have them before or after the run's.
        for place in range(min(map(len, numbers))):
            for matches in ([found[place] for found in numbers], [found[-1 - place] for found in numbers]):
                if pattern is NUMBER or all("_" in match[0] for match in matches):
                    yield from _readings(matches)


def _parts(path: Path, table: Path) -> tuple[str, ...]:
    """Split a path below the table's folder, but keep its last three parts, which the table may spell."""
    parts, shared = path.absolute().parts, table.absolute().parent.parts
    common = next((i for i, (a, b) in enumerate(zip(parts, shared, strict=False)) if a != b), len(shared))
    return parts[min(common, max(0, len(parts) - 3)) :]


def _stem(name: str) -> str:
    """Remove a file's extension. The end of aoa_1.5 is none."""
    return name if PurePosixPath(name).suffix[1:].isdecimal() else PurePosixPath(name).stem


def _readings(matches: list[re.Match[str]]) -> Iterator[Naming]:
    """Yield the numbers with their signs, and also without if the hyphens may be separators, as in run-4."""
    sizes = [re.sub("[,pP_]", ".", match["size"]) for match in matches]
    before = [match.string[: match.start()] for match in matches]
    words = {"".join(WORD.findall(text)[-1:]).casefold() for text in set(before)}
    word = words.pop() if len(words) == 1 else ""
    signed = (f"-{size}" if match["sign"] else size for match, size in zip(matches, sizes, strict=True))
    yield Naming(tuple(signed), word=word)
    if all(
        match["sign"] and (match["sign"] != "-" or text[-1:].isalnum())
        for match, text in zip(matches, before, strict=True)
    ):
        yield Naming(tuple(sizes), word=word)
