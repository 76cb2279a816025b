import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, Device, ModelFile, assignment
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
    save: Annotated[Path, common.destination("The .nc, .npz, .csv or .mat file to write.")],
    data: Annotated[list[Path] | None, typer.Argument(metavar="[DATA...]", help="Inputs and parameters.")] = None,
    at: Annotated[Path | None, typer.Option(metavar="FILE", help="Other points, by their coordinates' names.")] = None,
    settings: Annotated[list[str] | None, common.repeatable("--set", "NAME=VALUES", SET_HELP)] = None,
    interval: Annotated[float | None, typer.Option(metavar="SHARE", help=INTERVAL_HELP)] = None,
    until: Annotated[
        float | None, typer.Option(metavar="T", help="A later time for a stepping model to reach.")
    ] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Predict the outputs for new inputs and parameters."""
    from multiop.data.align.sweeps import with_values
    from multiop.data.align.with_training import in_trained_units
    from multiop.data.formats import check_output

    check_output(save)
    common.check_is_no_source(save, [model, at, *(data or ())])
    surrogate = multiop.load(model)
    points = None if at is None else in_trained_units(surrogate._layout, _points(at, surrogate._layout))
    source: Any = data
    if settings or not data:
        values = _values(settings or [], surrogate._layout.description.with_role("input", "param"))
        contents = surrogate._contents(data, with_outputs=False) if data else None
        source = with_values(
            surrogate._layout, contents, values, with_points=at is None or not surrogate._model.mesh_free
        )
    facts = surrogate.predict_to(save, source, at=points, interval=interval, until=until, device=device, progress=True)
    if as_json:
        common.show_json(facts)
    else:
        shapes = facts["outputs"]
        written = [f"{name} ({', '.join(f'{dim} {n}' for dim, n in sizes.items())})" for name, sizes in shapes.items()]
        common.show(f"Wrote {', '.join(written)} to {save}")


def _points(path: Path, trained: "Layout") -> "Contents":
    """In a table, each row is one point."""
    from multiop.data.build.long_table import POINT
    from multiop.data.build.variables import lookup
    from multiop.data.formats import open_file
    from multiop.data.schema.description import SAMPLE

    contents = open_file(path)
    if not contents.is_table:
        return contents
    if path.stem in contents.arrays and "column_0" in contents.arrays:
        return replace(contents, arrays={path.stem: contents[path.stem]})
    # A heading may state other units than in training.
    names = [*(coord.name for coord in trained.description.coords), *trained.description.gridded.values()]
    coordinates = {name: column for name in names if (column := lookup(contents, name)) is not None}
    taken = {id(column) for column in coordinates.values()}
    arrays = {name: array for name, array in contents.arrays.items() if id(array) not in taken} | coordinates
    # The numbers in a family's headings are an axis of their own.
    by_rows = {name: array for name, array in arrays.items() if array.dims is None or array.dims[0] == SAMPLE}
    named = {name: a.named(POINT, "component") if len(a.shape) == 2 else a.named(POINT) for name, a in by_rows.items()}
    return replace(contents, arrays=arrays | named)


def _values(settings: list[str], variables: Sequence["Variable"]) -> dict[str, list[list["np.ndarray"]]]:
    """For each --set of a name, the choices for each of its entries."""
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
        pieces, labels = listed.split(","), []
        while pieces:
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
