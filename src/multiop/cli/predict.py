from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, Device, ModelFile, assignment
from multiop.errors import MultiopError

if TYPE_CHECKING:
    import numpy as np

    from multiop.data.contents import Contents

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
    from multiop.data.formats import check_output
    from multiop.data.sweeps import with_values

    check_output(save)
    common.check_is_no_source(save, [model, at, *(data or ())])
    surrogate = multiop.load(model)
    points = None if at is None else _points(at)
    source: Any = data
    if settings or not data:
        values = _values(settings or [], {p.name for p in surrogate._layout.description.params if p.categories})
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


def _points(path: Path) -> "Contents":
    """In a table, each row is one point."""
    from multiop.data.formats import open_file
    from multiop.data.rows import POINT

    contents = open_file(path)
    if not contents.is_table:
        return contents
    if path.stem in contents.arrays and "column_0" in contents.arrays:
        return replace(contents, arrays={path.stem: contents[path.stem]})
    return contents.adding(
        {n: a.named(POINT, "component") if len(a.shape) == 2 else a.named(POINT) for n, a in contents.arrays.items()}
    )


def _values(settings: list[str], labelled: set[str]) -> dict[str, list[list["np.ndarray"]]]:
    import numpy as np

    values: dict[str, list] = {}
    for text in settings:
        name, listed = assignment(text, "--set", "alpha=1,1,0.9")
        values.setdefault(name, []).append([])
        for word in map(str.strip, listed.strip("[]()").split(",")):
            try:
                if name in labelled or ":" not in word:
                    found = [word if name in labelled else float(word)]
                else:
                    start, stop, count = word.split(":")
                    if not 0 < int(count) <= LONGEST_RANGE:
                        raise ValueError(count)
                    found = np.linspace(float(start), float(stop), int(count)).tolist()
            except ValueError as error:
                raise MultiopError(
                    f"Cannot read '{word}' in --set {text}. Give numbers with commas between them, or "
                    f"START:STOP:COUNT with a COUNT from 1 to {LONGEST_RANGE:,}."
                ) from error
            values[name][-1].append(np.array(found))
    return values
