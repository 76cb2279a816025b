"""Layouts that other projects publish their data in. Each names the axes and proposes the roles.

To add one, write a module whose `recognise(contents)` returns None for any other file, and try it below.
"""

from multiop.data.contents import Contents
from multiop.data.conventions import deepxde, pdebench, splits, the_well
from multiop.data.conventions.trajectories import on_common_clock

__all__ = ["apply_convention", "on_common_clock"]


def apply_convention(contents: Contents, split: str) -> Contents:
    """Name the axes and roles of a file that follows a known layout, and return any other file as it is.

    The stored variables stay available under their names. `split` is `train` or `test`, for a file that holds both.
    """
    if contents.roles is not None:
        return contents
    contents = splits.of_split(contents, split)
    return (
        pdebench.recognise(contents) or the_well.recognise(contents) or deepxde.recognise(contents, split) or contents
    )
