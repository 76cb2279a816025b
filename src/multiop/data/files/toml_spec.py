"""The TOML description, which stands in place of data files and says how to read them."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, PositiveFloat

from multiop.data.build.variables import parse_index
from multiop.data.files.run_folder import Run
from multiop.data.formats.folders import natural_order
from multiop.data.formats.limits import MOST_FILES, check_limit
from multiop.data.formats.toml import read_toml, validate_toml
from multiop.data.schema.description import Record
from multiop.data.schema.read_spec import ReadSpec, VariableSource
from multiop.data.schema.roles import LISTS, Roles, format_spec
from multiop.errors import MultiopError

Words = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class VariableEntry(VariableSource):
    """What a description says of one variable, as in its table `[inputs.NAME]`."""

    dims: Words | None = None
    log: bool = False
    label: bool = False


def _as_entries(value: Any) -> Any:
    """Each `NAME:dim,dim` of a list stays whole, since only the files can say whether a colon is part of a name."""
    specs = [value] if isinstance(value, str) else value
    if not isinstance(specs, list) or not all(isinstance(spec, str) for spec in specs):
        return value
    return {spec: {} for spec in specs}


Entries = Annotated[dict[str, VariableEntry], BeforeValidator(_as_entries)]


class ParameterTable(Record):
    """A description's `[table]`, which names a file with a row of parameters for each run."""

    file: str
    key: str
    """The column that names each run's file, or its number."""
    id: str | None = None
    """A variable or attribute of each run to match with the key, in place of its file's name."""


def split_by_file(rows: np.ndarray, counts: list[int]) -> list[np.ndarray]:
    """Turn ascending rows of files set end to end, with `counts` rows each, into the rows within each file."""
    ends = np.cumsum(counts)
    parts = np.split(rows, np.searchsorted(rows, ends[:-1]))
    return [part - start for part, start in zip(parts, ends - counts, strict=True)]


class Selection(Record):
    """A description's `[samples]`, which says which are in each split. Either defaults to all the other leaves."""

    train: str | tuple[int, ...] | None = None
    test: str | tuple[int, ...] | None = None
    per_file: bool = False

    def rows(self, counts: list[int], split: str) -> list[np.ndarray]:
        """Return the rows of each file that belong to the split, given each file's number of samples."""
        if self.per_file:
            return [self._among(count, split) for count in counts]
        return split_by_file(self._among(sum(counts), split), counts)

    def _among(self, count: int, split: str) -> np.ndarray:
        wanted, other = (self.train, self.test) if split == "train" else (self.test, self.train)
        stated = other if wanted is None else wanted
        indices = stated.split(",") if isinstance(stated, str) else [str(row) for row in stated or ()]
        is_stated = np.zeros(count, dtype=bool)
        for index in indices:
            is_stated[parse_index(index, (count,), f"[samples] {stated}")] = True
        rows = np.flatnonzero(~is_stated if wanted is None else is_stated)
        if not len(rows):
            raise MultiopError(f"[samples] leaves none of the {count} samples for the {split} split. Change it.")
        return rows


class DescriptionFile(Record):
    """The keys that a TOML description may have."""

    files: Words
    test_files: Words = ()
    inputs: Entries = {}
    params: Entries = {}
    outputs: Entries = {}
    coords: Entries = {}
    extras: Entries = {}
    """Variables with no role, such as the group."""
    periodic: Words | dict[str, PositiveFloat] = ()
    along: dict[str, str] = {}
    group: str | None = None
    vectors: Words = ()
    sample_dims: Words = ()
    pairs: str | None = None
    causal: str | None = None
    sample_id: str | None = None
    one_sample_per_file: bool = False
    table: ParameterTable | None = None
    samples: Selection = Selection()


@dataclass(frozen=True)
class Job:
    """The files to read, how to read them, and which of their samples to take."""

    paths: list[Path]
    read_spec: ReadSpec
    selection: Selection = field(default_factory=Selection)
    table: ParameterTable | None = None
    has_other_split: bool = False
    """Whether the description has further files for its other split, which the table lists too."""
    runs: Sequence[Run] = ()
    """Where the paths are the folders that `multiop run` filled, this has the design of each."""


def read_description(path: Path, split: str) -> Job:
    """Read a TOML description, and find the files that it lists for this split."""
    tables: dict[str, type[BaseModel]] = {"table": ParameterTable, "samples": Selection}
    stated = validate_toml(
        DescriptionFile, read_toml(path), f"'{path}'", lambda keys: tables.get(keys[0], VariableEntry)
    )
    entries = {name: entry for key in (*LISTS, "extras") for name, entry in getattr(stated, key).items()}
    roles = Roles.given(
        **{key: [format_spec(name, entry.dims) for name, entry in getattr(stated, key).items()] for key in LISTS},
        periodic=stated.periodic,
        along=stated.along,
        group=stated.group,
        vectors=stated.vectors,
        log=[name for name, entry in entries.items() if entry.log],
        labels=[name for name, entry in entries.items() if entry.label],
    )
    sources = {
        name: VariableSource(**entry.model_dump(include=set(VariableSource.model_fields)))
        for name, entry in entries.items()
    }
    read_spec = ReadSpec(
        roles=roles,
        sources={name: source for name, source in sources.items() if source != VariableSource()},
        **stated.model_dump(include={"sample_dims", "pairs", "causal", "sample_id", "one_sample_per_file"}),
    )
    # Separate test files are taken whole, unless [samples] selects among them.
    uses_test_files = split == "test" and bool(stated.test_files)
    patterns = stated.test_files if uses_test_files else stated.files
    table = stated.table
    if table is not None:
        table = table.model_copy(update={"file": str(path.parent / table.file.replace("\\", "/"))})
    paths = [found for pattern in patterns for found in expand_pattern(pattern.replace("\\", "/"), path.parent)]
    paths = [found for found in paths if found != path and not (table and found == Path(table.file))]
    if not paths:
        raise MultiopError(
            f'\'{path}\' lists no data files. Set files = ["data.npz"], or a pattern such as "runs/*.nc".'
        )
    selection = Selection() if uses_test_files and stated.samples.test is None else stated.samples
    return Job(paths, read_spec, selection, table, has_other_split=bool(stated.test_files))


def expand_pattern(pattern: str, folder: Path) -> list[Path]:
    """List the files that match a pattern, in natural order, so that run_10 follows run_9."""
    if not re.search(r"[*?[]", pattern) or (folder / pattern).exists():
        return [folder / pattern]
    found = []
    for name in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207 - Path.glob takes no absolute pattern
        # Excel keeps ~$NAME beside a workbook while that is open.
        if not Path(name).name.startswith("~$"):
            found.append(name)
        check_limit(f"The number of files that match '{pattern}'", len(found), MOST_FILES)
    if not found:
        raise MultiopError(f"No file matches '{folder / pattern}'. Check the pattern and the folder.")
    found.sort(key=natural_order)
    return [folder / name for name in found]
