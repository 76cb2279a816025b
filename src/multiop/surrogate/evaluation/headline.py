"""The two measures of error, and which of them to put first."""

from multiop.terminal import percent

# The relative L2 error is the familiar figure, and leads unless the two differ by more than this factor.
MUCH = 3.0


def variation_leads(relative_l2: float | None, variation: float | None) -> bool:
    """Whether an offset, a large output or a tiny sample makes the relative L2 error misleading."""
    if relative_l2 is None or variation is None:
        return variation is not None
    return max(relative_l2, variation) > MUCH * min(relative_l2, variation)


def both_errors(relative_l2: float | None, variation: float | None) -> str:
    """Format the two errors for a sentence, with the more telling one first."""
    if variation is None:
        return percent(relative_l2)
    if variation_leads(relative_l2, variation):
        return f"{percent(variation)} of the variation (relative L2 {percent(relative_l2)})"
    return f"{percent(relative_l2)} ({percent(variation)} of the variation)"
