"""The files in a folder: their order, and a pattern that matches them."""

import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path

SAMPLED_FOLDERS = 100


def natural_order(name: str) -> list[int | str]:
    """Return a sorting key by which run_10 follows run_9."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def usual_pattern(folder: Path) -> Path | None:
    """Return a glob pattern for the commonest kind of file in the folder or below it, or None if it has no files."""
    patterns: Counter[Path] = Counter()
    for parent, subfolders, names in islice(os.walk(folder), SAMPLED_FOLDERS):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        levels = ["*"] * len(Path(parent).relative_to(folder).parts)
        suffixes = sorted(Path(name).suffix for name in names if not name.startswith("."))
        patterns.update(folder.joinpath(*levels, f"*{suffix}") for suffix in suffixes)
    return max(patterns, key=patterns.__getitem__, default=None)
