"""`multiop predict`, and the reading of its points (`--at`) and values (`--set`)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, Device, ModelFile, assignment
from multiop.cli.meshes import params_from, show_prediction, with_table
from multiop.cli.quantities import (
    PlotFile,
    QuantityTexts,
    check_needs_quantity,
    check_suits_quantities,
    write_quantities,
)
from multiop.errors import MultiopError, unknown

if TYPE_CHECKING:
    import numpy as np

    from multiop.data.contents import Contents
    from multiop.data.schema.description import Variable
    from multiop.data.schema.layout import Layout

SET_HELP = "A parameter or input for every sample: 1,1,0.9. START:STOP:COUNT in place of a number sweeps it."
INTERVAL_HELP = "Add NAME_lower and NAME_upper, which hold this share of the true values, such as 0.9."
LONGEST_RANGE = 10_000_000


def predict(
    model: ModelFile,
    save: Annotated[Path, common.destination("The .nc, .npz, .csv or .mat file to write, or for meshes '{}.vtu'.")],
    data: Annotated[list[Path] | None, typer.Argument(metavar="[DATA...]", help="Inputs and parameters.")] = None,
    at: Annotated[Path | None, typer.Option(metavar="FILE", help="Other points, by their coordinates' names.")] = None,
    settings: Annotated[list[str] | None, common.repeatable("--set", "NAME=VALUES", SET_HELP)] = None,
    interval: Annotated[float | None, typer.Option(metavar="SHARE", help=INTERVAL_HELP)] = None,
    until: Annotated[
        float | None, typer.Option(metavar="T", help="A later time for a stepping model to reach.")
    ] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
    table: common.RunTable = None,
    quantities: QuantityTexts = None,
    plot: PlotFile = None,
) -> None:
    """Predict the outputs for new inputs and parameters."""
    from multiop.data.align.sweeps import with_values
    from multiop.data.align.with_training import in_trained_units
    from multiop.data.formats import check_output
    from multiop.data.meshes.study import meshes_for
    from multiop.surrogate.causal.prediction import with_settings
    from multiop.surrogate.causal.surrogate import CausalSurrogate, causal_model
    from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
    from multiop.surrogate.surrogate import fitted_model

    if quantities or save.suffix.lower() not in (".vtu", ".pvd"):
        check_output(save)
    check_needs_quantity(quantities, plot=plot)
    if quantities:
        check_suits_quantities(at=at, until=until)
    common.check_is_no_source(save, [model, at, *(data or ())])
    surrogate = multiop.load(model)
    if isinstance(surrogate, MeshSurrogate):
        if not data:
            raise MultiopError("This surrogate predicts on a mesh. Give a mesh file or a case folder after the model.")
        params = params_from(settings or [], surrogate)
        if quantities:
            task = fitted_mesh_model(surrogate).encoding.task
            meshes = meshes_for(task, data, table=table, params=params, with_outputs=False)
            write_quantities(surrogate, meshes, quantities, save, as_json, interval=interval, plot=plot, device=device)
            return
        facts = surrogate.predict_to(
            save, data, at=at, interval=interval, until=until, device=device, progress=True, table=table, params=params
        )
        common.show_facts(facts, as_json, show_prediction)
        return
    check_output(save)
    source: Any = data and with_table(surrogate, data, table, with_outputs=False)
    points: Any = at
    if isinstance(surrogate, CausalSurrogate):
        causal = causal_model(surrogate)
        given = causal.layout.description.with_role("input", "param")
        source = with_settings(causal, source, _values(settings or [], given))
    else:
        fitted = fitted_model(surrogate)
        points = None if at is None else in_trained_units(fitted.layout, _points(at, fitted.layout))
        if settings or not data:
            values = _values(settings or [], fitted.layout.description.with_role("input", "param"))
            contents = fitted.read_contents(source, with_outputs=False) if data else None
            source = with_values(fitted.layout, contents, values, with_points=at is None or not fitted.model.mesh_free)
    if quantities:
        write_quantities(surrogate, source, quantities, save, as_json, interval=interval, plot=plot, device=device)
        return
    facts = surrogate.predict_to(save, source, at=points, interval=interval, until=until, device=device, progress=True)
    if as_json:
        common.show_json(facts)
    else:
        written = [_name_and_shape(name, sizes) for name, sizes in facts["outputs"].items()]
        common.show(f"Wrote {', '.join(written)} to {save}")


def _name_and_shape(name: str, sizes: dict[str, int]) -> str:
    shape = ", ".join(f"{dim} {size}" for dim, size in sizes.items())
    return f"{name} ({shape})"


def _points(path: Path, trained: "Layout") -> "Contents":
    """Read the file of `--at`. In a table, each row is one point."""
    from multiop.data.build.long_table import POINT
    from multiop.data.build.variables import lookup
    from multiop.data.formats import open_file
    from multiop.data.schema.description import SAMPLE

    contents = open_file(path)
    if not contents.is_table:
        return contents
    # A table without headings is also held as one matrix, under the file's name.
    if path.stem in contents.arrays and "column_0" in contents.arrays:
        return replace(contents, arrays={path.stem: contents[path.stem]})
    # A heading may state other units than in training.
    names = [*(coord.name for coord in trained.description.coords), *trained.description.gridded.values()]
    coordinates = {name: column for name in names if (column := lookup(contents, name)) is not None}
    taken = {id(column) for column in coordinates.values()}
    arrays = {name: array for name, array in contents.arrays.items() if id(array) not in taken} | coordinates
    # The numbers in a family's headings are an axis of their own.
    by_rows = {name: array for name, array in arrays.items() if array.dims is None or array.dims[0] == SAMPLE}
    for name, array in by_rows.items():
        arrays[name] = array.named(POINT, "component") if len(array.shape) == 2 else array.named(POINT)
    return replace(contents, arrays=arrays)


def _values(settings: list[str], variables: Sequence["Variable"]) -> dict[str, list[list["np.ndarray"]]]:
    """Return, for each `--set` of a name, the values that each of its entries takes."""
    import numpy as np

    by_name = {variable.name: variable for variable in variables}
    values: dict[str, list[list[np.ndarray]]] = {}
    for text in settings:
        name, listed = assignment(text, "--set", "alpha=1,1,0.9", by_name)
        if name not in by_name:
            raise unknown("input or parameter", name, by_name, " in the model")
        if categories := by_name[name].categories:
            entries = [np.array([label]) for label in _labels(listed, categories)]
        else:
            words = listed.strip("[]()").split(",")
            entries = [_numbers(word.strip(), text, by_name[name].is_complex) for word in words]
        values.setdefault(name, []).append(entries)
    return values


def _labels(text: str, categories: Sequence[str]) -> list[str]:
    """Commas and brackets make a list, except where they are part of a label that the model knows."""
    from multiop.data.arrays.labels import tidy

    known = {tidy(label) for label in categories}
    most_commas = max(label.count(",") for label in known)

    def split(listed: str) -> list[str]:
        pieces = listed.split(",")
        labels = []
        while pieces:
            # Take the most pieces that together make a known label, or else one.
            counts = range(min(len(pieces), most_commas + 1), 1, -1)
            count = next((n for n in counts if tidy(",".join(pieces[:n])) in known), 1)
            labels.append(tidy(",".join(pieces[:count])))
            del pieces[:count]
        return labels

    labels = split(text)
    is_bracketed = text[0] + text[-1] in ("[]", "()")
    return split(text[1:-1]) if is_bracketed and not set(labels) <= known else labels


def _numbers(word: str, setting: str, is_complex: bool) -> "np.ndarray":
    import numpy as np

    def number(text: str) -> complex:
        return complex(re.sub(r"i$", "j", text.replace(" ", ""))) if is_complex else float(text)

    try:
        if ":" not in word:
            return np.array([number(word)])
        start, stop, count = word.split(":")
        if not 0 < int(count) <= LONGEST_RANGE:
            raise ValueError(count)
        return np.linspace(number(start), number(stop), int(count))
    except ValueError as error:
        raise MultiopError(
            f"Cannot read '{word}' in --set {setting}. Give numbers with commas between them, or "
            f"START:STOP:COUNT with a COUNT from 1 to {LONGEST_RANGE:,}."
        ) from error
