"""Layouts that other projects publish their data in. Each names the axes and proposes the roles."""

from multiop.data.contents import Contents
from multiop.data.conventions import deepxde, pdebench, splits, the_well
from multiop.data.conventions.trajectories import on_common_clock

__all__ = ["on_common_clock", "recognised"]


def recognised(contents: Contents, split: str) -> Contents:
    """The file's own variables stay available under their own names."""
    if contents.roles is not None:
        return contents
    contents = splits.of_split(contents, split)
    return (
        pdebench.recognise(contents) or the_well.recognise(contents) or deepxde.recognise(contents, split) or contents
    )
