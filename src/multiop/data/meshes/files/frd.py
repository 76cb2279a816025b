"""CalculiX's result files, in text or binary."""

import os
import warnings
from pathlib import Path

import pyvista as pv

from multiop.data.meshes.files.library import require
from multiop.data.meshes.files.series import Series, Snapshot
from multiop.errors import MultiopError

LAST_RECORD = b"9999"


def read(path: Path) -> Series:
    """Read the steps of a result. Its stresses and strains also give fields such as `STRESS_Mises`."""
    library = require("pyvista_frd")
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 80))
        # The library would fill the nodes that are cut off with zeros.
        if not stream.read().rstrip().endswith(LAST_RECORD):
            raise MultiopError(
                f"'{path}' lacks the last record of a CalculiX result: its run failed, or has not ended."
            )
    with warnings.catch_warnings():
        warnings.simplefilter("error", pv.InvalidMeshWarning)
        reader = library.FRDReader(path)

    def read_time(index: int) -> Snapshot:
        if reader.time_values:
            reader.set_active_time_point(index)
        return Snapshot(reader.read())

    return Series(tuple(reader.time_values), read_time)
