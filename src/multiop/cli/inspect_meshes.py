"""`multiop inspect` for a mesh file, a case folder or a folder of runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiop.cli.common import command_line, show, show_facts, show_table
from multiop.errors import MultiopError, warn
from multiop.terminal import numbers

LISTED_RUNS = 20
Facts = dict[str, Any]


def inspect_if_meshes(
    files: list[Path],
    table: Path | None,
    as_json: bool,
    *,
    drafts: bool,
    data_facts: Callable[[], Facts],
    show_data: Callable[[Facts], None],
) -> bool:
    """Describe meshes and return True, or return False if the files are to be described as arrays."""
    from multiop.data.inspect.meshes import describe_meshes
    from multiop.data.meshes.dispatch import format_among, sampled_paths
    from multiop.data.meshes.files.paths import TECPLOT

    paths = sampled_paths(files)
    kind = format_among(paths)
    may_be_arrays = kind is None or (kind.holds_arrays and not any(path.is_dir() for path in paths))
    if kind is None or (drafts and may_be_arrays):
        if table is not None:
            raise MultiopError("`inspect` takes --table only with meshes. Give it to `train`, or inspect it alone.")
        return False
    if drafts:
        raise MultiopError("Meshes need no description, so leave out --draft. `inspect` proposes the whole command.")
    try:
        facts = describe_meshes(files, table)
    except MultiopError as error:
        if not may_be_arrays or table is not None:
            raise
        warn(f"It is described as arrays, since it cannot be read as a mesh. {error}")
        return False
    facts["command"] = _command(facts)
    if kind is TECPLOT and may_be_arrays and table is None and (as_table := _attempt(data_facts)):
        both = {**facts, **as_table, "mesh_command": facts["command"]}
        show_facts(both, as_json, lambda _: _show_both(as_table, facts, show_data))
    else:
        show_facts(facts, as_json, _show_meshes)
    return True


def _attempt(data_facts: Callable[[], Facts]) -> Facts | None:
    try:
        return data_facts()
    except MultiopError:
        return None


def _command(facts: Facts) -> str:
    if not facts["outputs"]:
        runs, target = (
            (facts["files"], "predicted.vtu") if facts["runs"] == 1 else (facts["pattern"], "predicted/{}.vtu")
        )
        return command_line("predict", "model.safetensors", *runs, "-o", target)
    words = ["--table", facts["table"]] if facts["params"] else []
    words += [word for name in facts["params"] for word in ("--param", name)]
    words += [word for name in facts["outputs"] for word in ("--output", name)]
    return command_line("train", *facts["pattern"], *words, "-o", "model.safetensors")


def _show_both(as_table: Facts, as_mesh: Facts, show_data: Callable[[Facts], None]) -> None:
    show_data(as_table)
    show("", "It can also be read as a mesh.")
    _show_meshes(as_mesh)


def _show_meshes(facts: Facts) -> None:
    if facts["runs"] > 1:
        sizes = " of {:,} to {:,} points".format(*facts["points_range"]) if facts.get("points_range") else ""
        show(f"{facts['runs']:,} runs{sizes}, such as this one.")
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in facts["cell_types"].items())
    show(
        f"{facts['run']} ({facts['format']}): {facts['points']:,} points, {facts['cells']:,} cells ({kinds or 'none'})"
    )
    spans = (
        f"{axis} {numbers(low)} to {numbers(high)}" for axis, (low, high) in zip("xyz", facts["bounds"], strict=True)
    )
    show(f"Bounds: {', '.join(spans)}")
    if len(times := facts["times"]) > 1:
        show(f"Times: {len(times):,}, from {times[0]:g} to {times[-1]:g}. The ranges are those of the last.")
    if fields := [field for field in facts["fields"] if field["boundary"] is None]:
        rows = [(field["name"], field["location"], field["components"], _range(field)) for field in fields]
        show_table(["field", "on", "components", "range"], rows)
    if facts["boundaries"]:
        parts = [(part["name"], f"{part['cells']:,}", _fields_on(part["name"], facts)) for part in facts["boundaries"]]
        show_table(["boundary", "cells", "fields"], parts)
    if facts["field_data"]:
        stored = (f"{name} = {numbers(v[0] if len(v) == 1 else v)[:80]}" for name, v in facts["field_data"].items())
        show(f"Field data: {', '.join(stored)}")
    _show_failed_runs(facts)
    show("To train on it:" if facts["outputs"] else "To predict for it:", f"  {facts['command']}", *facts["doubts"])


def _range(field: Facts) -> str:
    words = [] if field["min"] is None else [f"{numbers(field['min'])} to {numbers(field['max'])}"]
    if field["not_finite"]:
        words.append(f"{field['not_finite']:,} not finite")
    return ", ".join(words)


def _fields_on(boundary: str, facts: Facts) -> str:
    return ", ".join(field["name"] for field in facts["fields"] if field["boundary"] == boundary)


def _show_failed_runs(facts: Facts) -> None:
    if facts.get("runs_checked", facts["runs"]) < facts["runs"]:
        show(f"The meshes are large, so only {facts['runs_checked']:,} of the runs were checked.")
    if failed := facts["named_runs"]:
        show(
            f"{len(failed):,} run(s) cannot be used:",
            *(f"  {run['name']}: {run['cause']}" for run in failed[:LISTED_RUNS]),
        )
        if len(failed) > LISTED_RUNS:
            show(f"  and {len(failed) - LISTED_RUNS:,} more, which --json lists")
