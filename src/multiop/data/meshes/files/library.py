"""Importing PyVista, which is optional, and keeping VTK's log off the terminal."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from multiop.errors import MultiopError

# VTK has one log for the whole process.
_LOG_LOCK = threading.RLock()
# The legacy reader only warns of a file that is cut short.
FAILURE = re.compile(r"(?m)^ERROR: In .*\n(?:\w+ \(\w+\): )?(.*)|(Error reading .*)")


class MissingLibraryError(MultiopError):
    """The extra `mesh` is not installed. That is no fault of any run."""


def require(module: str) -> Any:
    """Import a library of the extra `mesh`, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingLibraryError(
            f"Meshes need the extra `mesh`, but {module} cannot be imported ({error}). In multiop's folder, run: "
            "pip install '.[mesh]'"
        ) from error


def require_pyvista() -> Any:
    """Import PyVista, or say how to install it."""
    return require("pyvista")


@contextmanager
def quietly(*, below_python: bool = False) -> Iterator[Any]:
    """Yield a window that collects VTK's log. With `below_python`, also drop what HDF5 and the like print."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    with _LOG_LOCK, _without_stderr() if below_python else nullcontext():
        earlier, verbosity = vtkOutputWindow.GetInstance(), vtkLogger.GetCurrentVerbosityCutoff()
        window = vtkStringOutputWindow()
        vtkOutputWindow.SetInstance(window)
        vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
        try:
            yield window
        finally:
            vtkOutputWindow.SetInstance(earlier)
            vtkLogger.SetStderrVerbosity(verbosity)


@contextmanager
def raising_logged_errors() -> Iterator[None]:
    """Raise the first error that VTK logs, since its readers and writers otherwise just carry on."""
    with quietly() as window:
        yield
    if cause := first_error(window):
        raise RuntimeError(cause)


def first_error(window: Any) -> str | None:
    """Return the first error in a window of `quietly`."""
    found = FAILURE.search(window.GetOutput() or "")
    return None if found is None else (found[1] or found[2] or "VTK gives no cause").strip()


@contextmanager
def _without_stderr() -> Iterator[None]:
    if sys.stderr is None:
        yield
        return
    sys.stderr.flush()
    saved, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(sink, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(sink)
