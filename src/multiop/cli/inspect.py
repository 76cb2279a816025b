"""`multiop inspect`: describe data files, a surrogate or a compiled network."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import multiop
from multiop.atomic import replacing
from multiop.cli.common import AsJson, RunTable, command_line, show, show_facts, show_table
from multiop.cli.inspect_meshes import inspect_if_meshes
from multiop.cli.meshes import is_of_meshes, show_mesh_surrogate
from multiop.cli.theory import show_network
from multiop.cli.training_summary import show_training
from multiop.errors import MultiopError, argument
from multiop.terminal import numbers

RUNS_THAT = {
    "failed": "failed",
    "extreme": "are extreme, but may be sound",
    "copy": "are duplicates",
    "conflict": "repeat another run's inputs",
}


def inspect(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Data, meshes, a description, or a surrogate.")
    ],
    draft: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Write a description to edit.")] = None,
    as_json: AsJson = False,
    table: RunTable = None,
) -> None:
    """List what a file holds, and propose how to train on it."""
    from multiop.data.formats import FORMATS

    if draft is not None and (draft.suffix.lower() != ".toml" or draft.exists()):
        raise MultiopError(f"--draft needs the name of a new .toml file, but '{draft}' exists or is none.")
    if len(files) == 1 and files[0].suffix.lower() not in (*FORMATS, ".toml") and _may_be_surrogate(files[0]):
        _show_model_file(files[0], as_json)
        return
    data_facts = partial(_data_facts, files, draft)
    if not inspect_if_meshes(files, table, as_json, drafts=bool(draft), data_facts=data_facts, show_data=_show_data):
        show_facts(data_facts(), as_json, _show_data)


def _show_model_file(path: Path, as_json: bool) -> None:
    from multiop.surrogate.io import container

    if container.NETWORK in container.read(path)[1]:
        from multiop.theory import load_network

        show_facts(load_network(path).describe(), as_json, show_network)
    else:
        facts = multiop.load(path).describe()
        show_facts(facts, as_json, show_mesh_surrogate if is_of_meshes(facts) else _show_surrogate)


def _may_be_surrogate(path: Path) -> bool:
    """A safetensors file, under any name, starts with its header's length and then the header."""
    if path.suffix.lower() == ".safetensors":
        return True
    if not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(10)[8:] == b'{"'


def _data_facts(files: list[Path], draft: Path | None) -> dict[str, Any]:
    from dataclasses import replace

    from multiop.data.contents import from_memory
    from multiop.data.files import file_set
    from multiop.data.inspect import guess_roles, summary
    from multiop.data.inspect.bad_runs import check_runs
    from multiop.data.operator_data import layout_of
    from multiop.data.schema.read_spec import ReadSpec
    from multiop.data.schema.roles import Roles

    job = file_set.job_for(files, ReadSpec(), "train")
    data = None
    if files[0].suffix.lower() == ".toml":
        data = multiop.read(files)
        contents = replace(from_memory(data.dataset), roles=Roles.of(layout_of(data).description))
    else:
        opened = file_set.open_files(job, "train")
        arrays = {name: array for file in opened for name, array in file.arrays.items()}
        contents = replace(opened[0], arrays=arrays)
    variables = summary.variables_of(contents)
    proposal = guess_roles.propose(contents)
    command = None
    if proposal.roles.outputs and not proposal.keys:
        flags = "" if contents.roles else f" {proposal.flags()}"
        command = f"{command_line('train', *files)}{flags} -o model.safetensors"
    # A proposal that needs a description cannot be read by its roles alone.
    roles = Roles() if proposal.keys or proposal.causal else proposal.roles
    runs, remarks = check_runs(files, data, roles, is_guess=contents.roles is None)
    if draft is not None:
        with replacing(draft) as scratch:
            relative = [Path(os.path.relpath(path, draft.parent)).as_posix() for path in job.paths]
            scratch.write_text(proposal.toml(relative), encoding="utf-8")
    return {
        "files": [str(path) for path in job.paths],
        "layout": contents.convention,
        "variables": variables,
        "attributes": {name: str(value)[:80] for name, value in contents.attributes.items()},
        "roles": None if contents.roles is None else contents.roles.model_dump(),
        "command": command,
        "doubts": proposal.caveats + remarks,
        "named_runs": runs,
        "draft": None if draft is None else str(draft),
    }


def _shape(variable: dict[str, Any]) -> str:
    dims = variable["dims"] or [""] * len(variable["shape"])
    return f"({', '.join(f'{dim} {n}'.strip() for dim, n in zip(dims, variable['shape'], strict=True))})"


def _range(variable: dict[str, Any]) -> str:
    if labels := variable.get("labels") or variable.get("categories"):
        has_more = variable.get("distinct", 0) > len(labels)
        return ", ".join([*labels, "…"] if has_more else labels)
    if "min" not in variable:
        return variable.get("problem", "")
    part = f" in the first {variable['scanned']:.0%}" if variable.get("scanned", 1) < 1 else ""
    return f"{numbers(variable['min'])} to {numbers(variable['max'])} {variable['units'] or ''}".strip() + part


def _gaps(variable: dict[str, Any]) -> str:
    return ", ".join(f"{variable[kind]:,} {kind}" for kind in ("missing", "infinite") if variable.get(kind))


def _flags(roles: dict[str, Any]) -> str:
    words = []
    for key in ("inputs", "params", "outputs", "coords", "periodic"):
        for spec in roles[key]:
            words += [argument(key), spec]
    return shlex.join(words)


def _show_data(facts: dict[str, Any]) -> None:
    rows = [(v["name"], _shape(v), v["dtype"], _range(v), _gaps(v)) for v in facts["variables"]]
    show_table(["variable", "shape", "type", "range", "gaps"], rows)
    if facts["attributes"]:
        show("Attributes: " + ", ".join(f"{name} = {value}" for name, value in list(facts["attributes"].items())[:20]))
    if facts["roles"]:
        known = f"The layout is that of {facts['layout']}" if facts["layout"] else "It describes itself"
        show(f"{known}, and is read as: {_flags(facts['roles'])}")
    _show_runs(facts["named_runs"])
    if facts["command"]:
        show("To train on it:", f"  {facts['command']}")
    show(*facts["doubts"])
    if facts["draft"]:
        show(f"Wrote {facts['draft']}. Edit it, then give it to `train` in place of the data.")


def _show_runs(runs: list[dict[str, Any]]) -> None:
    from multiop.data.quality.screening import describe_runs

    for kind, what in RUNS_THAT.items():
        of_kind = [run for run in runs if run["kind"] == kind]
        if of_kind:
            show(f"{len(of_kind):,} run(s) {what}:{describe_runs(of_kind)}")


def _show_surrogate(facts: dict[str, Any]) -> None:
    show_training(facts)
    _show_runs(facts["training"]["named_runs"])
    show("Variables, with their ranges in the data given:")
    show_table(
        ["role", "name", "shape", "range"],
        [(v["role"], v["name"], _shape(v), _range(v)) for v in facts["variables"]],
    )
    for title, values in (
        ("Periods", facts["periodic"]),
        ("Sizes", facts["settings"]),
        ("Settings", facts["training"]["settings"]),
        ("Versions", {"format": facts["format_version"], **facts["training"]["versions"]}),
    ):
        if values:
            show(f"{title}: " + ", ".join(f"{name} {value}" for name, value in values.items() if value is not None))
