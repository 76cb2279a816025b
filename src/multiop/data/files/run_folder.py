"""`runs.csv`, which lists the designs in a folder that `multiop run` fills, and says how each run ended."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from multiop.atomic import replacing
from multiop.data.formats.table.csv.columns import APOSTROPHE
from multiop.data.schema.checks import reads_as_number
from multiop.errors import MultiopError, listing, warn

RUN_TABLE = "runs.csv"
FOLDER, STATUS, SECONDS = "folder", "run_status", "run_seconds"
WAITING, DONE = "waiting", "done"


@dataclass
class Run:
    """One design, with the folder of its results."""

    folder: Path
    values: dict[str, str]
    """The parameters, as the solver is given them."""
    status: str = WAITING
    """`waiting`, `done`, or a few words on how the run failed."""
    seconds: float | None = None

    @property
    def succeeded(self) -> bool:
        """Whether the solver ended without an error, and left a result."""
        return self.status == DONE

    @property
    def log(self) -> Path:
        """The file with what the solver printed. It lies beside the folder, which is the solver's alone."""
        return self.folder.with_name(f"{self.folder.name}.log")


def read_rows(path: Path) -> list[list[str]]:
    """Return the cells of a standard CSV file as they were written, or no rows if the file is none."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = [row for row in csv.reader(stream, strict=True) if any(row)]
    except (OSError, UnicodeError, csv.Error):
        return []
    return [[APOSTROPHE.sub("", cell) for cell in row] for row in rows]


def write_rows(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV file atomically, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def as_text(cell: str) -> str:
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) and not reads_as_number(cell) else cell

    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([as_text(cell) for cell in row] for row in rows)


def is_run_folder(path: Path) -> bool:
    """Return whether `multiop run` keeps its table in this folder."""
    headings = next(iter(read_rows(path / RUN_TABLE)), [])
    return headings[:1] == [FOLDER] and headings[-2:] == [STATUS, SECONDS]


def read_runs(folder: Path) -> list[Run]:
    """List the runs of a folder for which `is_run_folder` holds."""
    headings, *rows = read_rows(folder / RUN_TABLE)
    runs = []
    for number, row in enumerate(rows, start=2):
        if len(row) != len(headings):
            raise MultiopError(
                f"Row {number} of '{folder / RUN_TABLE}' has {len(row)} cells, but needs {len(headings)}. Mend it."
            )
        name, *values, status, seconds = row
        if name in ("", "..") or Path(name).name != name:
            raise MultiopError(f"Row {number} of '{folder / RUN_TABLE}' names '{name}', which is no folder beside it.")
        parameters = dict(zip(headings[1:-2], values, strict=True))
        runs.append(Run(folder / name, parameters, status, float(seconds) if reads_as_number(seconds) else None))
    return runs


def constant_columns(folder: Path) -> dict[str, str]:
    """Return the parameters that have one value in all of a folder's runs, if it holds several. No model takes them."""
    first, *others = (read_runs(folder) if is_run_folder(folder) else []) or [Run(folder, {})]
    return {name: cell for name, cell in first.values.items() if {run.values[name] for run in others} == {cell}}


def write_runs(folder: Path, runs: Sequence[Run]) -> None:
    """Replace the folder's table by one of these runs."""
    names = list(runs[0].values)
    rows = [[FOLDER, *names, STATUS, SECONDS]]
    for run in runs:
        seconds = "" if run.seconds is None else f"{run.seconds:.3f}"
        rows.append([run.folder.name, *(run.values[name] for name in names), run.status, seconds])
    write_rows(folder / RUN_TABLE, rows)


def finished_runs(folders: Sequence[Path]) -> list[Run]:
    """List the runs that succeeded in these folders, and warn of the others."""
    runs = [run for folder in folders for run in read_runs(folder)]
    finished = [run for run in runs if run.succeeded and run.folder.is_dir()]
    if not finished:
        raise MultiopError(f"No run in {listing(folders)} has finished. Its {RUN_TABLE} and its logs say why.")
    if others := [run.folder.name for run in runs if not (run.succeeded and run.folder.is_dir())]:
        warn(f"{len(others)} of the {len(runs)} runs failed or have not finished, and are left out: {listing(others)}.")
    return finished
