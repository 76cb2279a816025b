"""The `multiop` command: parse, call the library, print. Commands import what they need when they run."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from multiop import __version__, signals, terminal
from multiop.cli import (
    bench,
    calibrate,
    demo,
    evaluate,
    explore,
    export,
    generate,
    inspect,
    plot,
    predict,
    questions,
    report,
    run,
    suggest,
    theory,
    train,
)
from multiop.cli.help import CommandWithRegistryNames
from multiop.errors import MultiopError, MultiopWarning, speaking_of_flags
from multiop.memory import shortage_message

USER_MISTAKE = 2

app = typer.Typer(
    help="Train one model for a whole family of operators. Start with: multiop demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    demo.demo,
    generate.generate,
    suggest.suggest,
    run.run,
    inspect.inspect,
    train.train,
    evaluate.evaluate,
    predict.predict,
    plot.plot,
    report.report,
    explore.explore,
    calibrate.calibrate,
    questions.sensitivity,
    questions.propagate,
    questions.optimize,
    export.export,
    bench.bench,
):
    app.command(cls=CommandWithRegistryNames)(command)
app.add_typer(theory.app, name="theory")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"multiop {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    terminal.say(f"Warning: {message}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit. A user's mistake is printed without a traceback, and gives the status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(), speaking_of_flags(), signals.handled_by(signals.stop, signals.TERMINATING):
        warnings.simplefilter("default", MultiopWarning)
        warnings.showwarning = _show_warning
        try:
            app(args=arguments, prog_name="multiop")
        except MultiopError as error:
            terminal.say(f"Error: {error}")
            sys.exit(USER_MISTAKE)
        except (MemoryError, RuntimeError) as error:
            message = shortage_message(error)
            if message is None:
                raise
            terminal.say(f"Error: {message}")
            sys.exit(USER_MISTAKE)
