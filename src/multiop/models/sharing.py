"""What operators with a label can share: a branch needs common sensors, and a trunk a common domain."""

from multiop.data.layout import Layout


def sharing_obstacle(layout: Layout, share: str | None) -> str | None:
    described = layout.description
    if share in ("branch", "both") and described.sensors_differ:
        return f"share={share} gives all operators one branch, but their sensors differ"
    if share in ("trunk", "both") and described.domains_differ:
        return f"share={share} gives all operators one trunk, but their output domains differ"
    return None
