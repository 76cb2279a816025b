"""What operators with a label can share: a branch needs common sensors, and a trunk a common domain."""

from typing import Literal, get_args

from multiop.data.schema.layout import Layout

Sharing = Literal["both", "trunk", "branch", "none"]
"""They are listed from the most sharing to the least."""


def sharing_obstacle(layout: Layout, share: str | None) -> str | None:
    """Say why the operators of this data cannot share those networks, or return None if they can."""
    described = layout.description
    if share in ("branch", "both") and described.sensors_differ:
        return "it gives all operators one branch, but their sensors differ"
    if share in ("trunk", "both") and described.domains_differ:
        return "it gives all operators one trunk, but their output domains differ"
    return None


def possible_sharing(layout: Layout) -> list[str]:
    """List the kinds of sharing that the data allows, with the most sharing first."""
    return [share for share in get_args(Sharing) if not sharing_obstacle(layout, share)]
