"""What a surrogate of meshes keeps of each training run, so that it can suggest further ones."""

from typing import Self

from multiop.data.schema.description import Record

MOST_RUNS = 1000
Value = float | str | list[float] | list[str]


class RunSummary(Record):
    """One run's parameters, and the mean and the spread of each of its outputs."""

    params: dict[str, Value]
    figures: tuple[float, ...]

    @classmethod
    def kept(cls, summaries: list[Self]) -> tuple[Self, ...]:
        """Return an even choice of them, if they are too many to keep."""
        return tuple(summaries[:: -(-len(summaries) // MOST_RUNS)])
