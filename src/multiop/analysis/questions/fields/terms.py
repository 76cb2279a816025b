"""A `Term` is a formula whose axes are settled. It knows which values it reads before any are computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from multiop.analysis.questions.fields.axes import FieldAxis
from multiop.errors import MultiopError

Read = Callable[[str, np.ndarray], np.ndarray]
"""Gives a variable's values at some of its flattened entries, as (sample, *entries.shape)."""


def reader_of(arrays: Mapping[str, np.ndarray]) -> Read:
    """Read from whole variables, samples first."""
    return lambda name, entries: arrays[name].reshape(len(arrays[name]), -1)[:, entries].astype(np.float64)


@dataclass(frozen=True, eq=False)
class Term:
    """A field or a number for each sample."""

    axes: tuple[FieldAxis, ...]
    compute: Callable[[Read], np.ndarray]
    """It gives (sample, *axes). A constant has one sample."""
    needs: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The entries that it reads of each variable."""
    is_variable: bool = False
    """Whether it is only a part of one variable, whose entries in `needs` then have its shape."""
    cuts: tuple[float, ...] = ()
    """For each direction of space that a selection fixed: 1 at its upper end, -1 at its lower end, and 0 inside."""

    @classmethod
    def constant(cls, values: np.ndarray | float, *axes: FieldAxis) -> Self:
        """Make a term that is the same in every sample."""
        return cls(axes, lambda read: np.asarray(values, dtype=np.float64)[None])

    @classmethod
    def variable(cls, name: str, axes: Sequence[FieldAxis], entries: np.ndarray) -> Self:
        """Make a term that reads these entries of a variable."""
        return cls(tuple(axes), lambda read: read(name, entries), {name: entries}, is_variable=True)

    @property
    def is_number(self) -> bool:
        """Whether it has one value for each sample."""
        return all(len(axis) == 1 for axis in self.axes)

    def constant_values(self) -> np.ndarray:
        """Return the values of a term that needs nothing, without a sample axis."""
        with np.errstate(all="ignore"):
            return self.compute(reader_of({}))[0]

    def then(self, function: Callable[[np.ndarray], np.ndarray], axes: Sequence[FieldAxis]) -> "Term":
        """Apply a function to the values, whose result has these axes."""
        return Term(tuple(axes), lambda read: function(self.compute(read)), self.needs, cuts=self.cuts)

    def with_axis(self, place: int, axis: FieldAxis) -> "Term":
        """Describe the same values along one axis differently."""
        return replace(self, axes=(*self.axes[:place], axis, *self.axes[place + 1 :]))

    def take(self, place: int, kept: np.ndarray) -> "Term":
        """Keep some entries of the axis at `place`. Of a variable, no others are then read."""
        axes = self.with_axis(place, self.axes[place].take(kept)).axes
        if not self.is_variable:
            return self.then(lambda values: values.take(kept, axis=place + 1), axes)
        ((name, entries),) = self.needs.items()
        return replace(Term.variable(name, axes, entries.take(kept, axis=place)), cuts=self.cuts)

    def at(self, place: int, entries: np.ndarray, weights: np.ndarray) -> "Term":
        """Replace the axis at `place` by a weighted sum of some of its entries."""
        entries, weights = entries[weights != 0], weights[weights != 0]
        taken = self.take(place, entries)
        axes = (*self.axes[:place], *self.axes[place + 1 :])
        if self.is_variable and len(entries) == 1:
            ((name, needed),) = taken.needs.items()
            return replace(Term.variable(name, axes, needed.squeeze(place)), cuts=self.cuts)
        return taken.then(lambda values: np.moveaxis(values, place + 1, -1) @ weights, axes)


def merged_needs(terms: Sequence[Term]) -> dict[str, np.ndarray]:
    """Return the entries of each variable that any of the terms reads, flat and ascending."""
    names = dict.fromkeys(name for term in terms for name in term.needs)
    return {
        name: np.unique(np.concatenate([term.needs[name].ravel() for term in terms if name in term.needs]))
        for name in names
    }


def elementwise(function: Callable[..., np.ndarray], *terms: Term) -> Term:
    """Combine terms point by point. Axes are matched by name, and of two selections the one inside the other counts."""
    axes: dict[str, FieldAxis] = {}
    for term in sorted(terms, key=lambda term: (not term.needs, -len(term.axes))):
        for axis in term.axes:
            if axis.name not in axes or len(axis) < len(axes[axis.name]):
                axes[axis.name] = axis
    terms = tuple(_restricted(term, axes) for term in terms)
    arrangements = [_arrangement(term, list(axes)) for term in terms]
    shape = tuple(map(len, axes.values()))

    def compute(read: Read) -> np.ndarray:
        values = function(*(arrange(term.compute(read)) for term, arrange in zip(terms, arrangements, strict=True)))
        return np.broadcast_to(values, (len(values), *shape))

    cuts = max((term.cuts for term in terms), key=len)
    return Term(tuple(axes.values()), compute, merged_needs(terms), cuts=cuts)


def _restricted(term: Term, axes: Mapping[str, FieldAxis]) -> Term:
    for place, axis in enumerate(term.axes):
        is_kept = np.isin(axis.numbers, axes[axis.name].numbers)
        if is_kept.sum() != len(axes[axis.name]):
            raise MultiopError(f"Two fields are combined at different entries of '{axis.name}'. Select the same ones.")
        if not is_kept.all():
            term = term.take(place, np.flatnonzero(is_kept))
    return term


def _arrangement(term: Term, names: list[str]) -> Callable[[np.ndarray], np.ndarray]:
    """Return what gives a term's values all these axes in order, with length 1 for those that it lacks."""
    places = {axis.name: place for place, axis in enumerate(term.axes, start=1)}
    order = [0, *(places[name] for name in names if name in places)]
    index = (slice(None), *(slice(None) if name in places else None for name in names))
    return lambda values: values.transpose(order)[index]
