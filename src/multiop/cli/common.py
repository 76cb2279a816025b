"""Options, and ways of printing, that several commands share."""

import json
import math
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from multiop import terminal
from multiop.errors import MultiopError

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Seed = Annotated[int, typer.Option(help="The seed of the random numbers.")]
Device = Annotated[str, typer.Option(metavar="D", help="A PyTorch device, such as cuda.")]
Words = list[str] | None
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A surrogate that `train` wrote.")]
DataFiles = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Data files, or one TOML description.")]
RunTable = Annotated[
    Path | None,
    typer.Option("--table", metavar="FILE", help="A table of parameters with a column that names the runs."),
]
EMBEDS_TRAINING_DATA = "This model stores its training inputs and parameters. Whoever gets the file can read them."


def destination(text: str, metavar: str = "FILE") -> Any:
    """Declare the option `-o`, with this help."""
    return typer.Option("-o", "--save", metavar=metavar, help=text)


def repeatable(flag: str, metavar: str, text: str) -> Any:
    """Declare an option that may be given several times, with this help."""
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


def assignment(text: str, flag: str, example: str, names: Iterable[str] = ()) -> tuple[str, str]:
    """Split `NAME=VALUE` at the last `=`, or after one of the known `names`, whose value may then hold others."""
    known = [name for name in names if re.match(rf"\s*{re.escape(name)}\s*=", text)]
    if known:
        name = max(known, key=len)
        _, equals, value = text.lstrip().removeprefix(name).partition("=")
    else:
        name, equals, value = text.rpartition("=")
    if not (equals and name and value):
        raise MultiopError(f"{flag} needs the form NAME=VALUE, as in {flag} {example}, but got '{text}'.")
    return name.strip(), value.strip()


def check_is_no_source(path: Path, sources: Iterable[Path | None]) -> None:
    """Refuse to write to a file that the command also reads."""
    for source in sources:
        if source is not None and path.exists() and source.exists() and path.samefile(source):
            raise MultiopError(f"-o '{path}' would overwrite a file that this command reads. Choose another path.")


def check_is_no_data_file(save: Path) -> None:
    """Refuse to write a model under a name that looks like data, which is more likely a slip than a wish."""
    from multiop.data.formats import FORMATS

    if save.suffix.lower() in (*FORMATS, ".toml"):
        raise MultiopError(f"'{save}' is named like a data file, but -o is the model. Pass -o {save.stem}.safetensors.")


def command_line(*words: object) -> str:
    """Return a `multiop` command, quoted so that it can be pasted into a shell."""
    return shlex.join(["multiop", *map(str, words)])


def show(*lines: str) -> None:
    """Print lines on standard output, with control characters spelled out."""
    for line in lines:
        terminal.console().print(terminal.printable(line))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table without borders. Its cells are wrapped only on a terminal."""
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="bold")
    for heading in headings:
        table.add_column(terminal.printable(heading), overflow="fold")
    for row in rows:
        table.add_row(*(terminal.printable(cell) for cell in row))
    screen = terminal.console()
    if not screen.is_terminal:
        screen.width = 200
    with screen.capture() as captured:
        screen.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_facts(facts: dict[str, Any], as_json: bool, show_as_text: Callable[[dict[str, Any]], None]) -> None:
    """Print a command's result: as JSON with `--json`, and otherwise with the given function."""
    if as_json:
        show_json(facts)
    else:
        show_as_text(facts)


def show_json(content: dict[str, Any]) -> None:
    """Print one JSON object, with null for the infinities and NaN that JSON lacks."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(finite(content), indent=2, default=str))
