"""The functions that turn a field into fewer numbers. A point without a value, which is NaN, counts in none of them."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from multiop.analysis.questions.fields.axes import Components, FieldAxis, PointSet
from multiop.analysis.questions.fields.terms import Term, elementwise
from multiop.errors import MultiopError, listing

# These are the numbers of normal stresses that come first in each length of list.
NORMALS_FIRST = {3: 2, 4: 3, 6: 3}
FULL_TENSORS = ((2, 2), (3, 3), (9,))

Places = Sequence[int] | None
"""The axes to reduce along. None leaves the choice to the function."""


def _points(term: Term) -> list[int]:
    return [place for place, axis in enumerate(term.axes) if not isinstance(axis, Components)]


def _components(term: Term) -> list[int]:
    return [place for place, axis in enumerate(term.axes) if isinstance(axis, Components)]


def _space(term: Term) -> list[int]:
    return [place for place in _points(term) if not term.axes[place].is_time]


def _flattened(term: Term, places: Sequence[int]) -> Term:
    """Join some axes into one, which comes last and is not among the result's `axes`."""
    others = [place for place in range(len(term.axes)) if place not in places]
    order = [0, *(place + 1 for place in (*others, *places))]
    shape = [len(term.axes[place]) for place in others]
    return term.then(
        lambda values: values.transpose(order).reshape(len(values), *shape, -1), [term.axes[n] for n in others]
    )


def _weights(axes: Sequence[FieldAxis], function: str | None) -> np.ndarray:
    """Return the flattened weights. Where an axis has none, `function` is refused, or else all points count alike."""
    each = [axis.weights() for axis in axes]
    for axis, weights in zip(axes, each, strict=True):
        if weights is None and function:
            raise MultiopError(
                f"{function} needs the size of the cells along '{axis.name}', which its points do not show: they are "
                "too few, or lie on a curved line or surface. Use mean or sum."
            )
    factors = [np.ones(len(axis)) if weights is None else weights for axis, weights in zip(axes, each, strict=True)]
    return reduce(np.multiply.outer, factors, np.ones(())).ravel()


def _weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0.0, values) @ weights


def maximum(term: Term, over: Places = None) -> Term:
    """Return the largest value."""
    flat = _flattened(term, range(len(term.axes)) if over is None else over)
    return flat.then(lambda values: np.fmax.reduce(values, axis=-1), flat.axes)


def minimum(term: Term, over: Places = None) -> Term:
    """Return the smallest value."""
    flat = _flattened(term, range(len(term.axes)) if over is None else over)
    return flat.then(lambda values: np.fmin.reduce(values, axis=-1), flat.axes)


def total(term: Term, over: Places = None) -> Term:
    """Add up the values without weights, as for forces that are given at nodes."""
    flat = _flattened(term, over or _points(term) or _components(term))
    return flat.then(lambda values: np.nansum(values, axis=-1), flat.axes)


def mean(term: Term, over: Places = None) -> Term:
    """Return the mean, in which each point counts by the size of its cell."""
    places = over or _points(term) or _components(term)
    flat, weights = _flattened(term, places), _weights([term.axes[place] for place in places], None)
    return flat.then(lambda values: _weighted_sum(values, weights) / (~np.isnan(values) @ weights), flat.axes)


def integral(term: Term, over: Places = None, function: str = "integral") -> Term:
    """Integrate along every axis of points that is left, time included."""
    places = over or _points(term)
    if not places:
        raise MultiopError(f"{function} needs a field with points, but was given a single value.")
    flat, weights = _flattened(term, places), _weights([term.axes[place] for place in places], function)
    return flat.then(lambda values: _weighted_sum(values, weights), flat.axes)


def root_mean_square(term: Term, over: Places = None) -> Term:
    """Return the root of the mean square."""
    return elementwise(np.sqrt, mean(elementwise(np.square, term), over))


def volume(is_inside: Term) -> Term:
    """Return the length, area or volume of the points at which a term is 1 and not 0."""
    if components := _components(is_inside):
        is_inside = maximum(is_inside, components)
    if not _space(is_inside):
        raise MultiopError("volume needs a field with points in space.")
    return integral(is_inside, _space(is_inside), "volume")


def norm(*terms: Term) -> Term:
    """Return the length of a vector at each point. For a field without components, return its L2 norm."""
    squares = elementwise(lambda *parts: reduce(np.add, map(np.square, parts)), *terms)
    if components := _components(squares):
        flat = _flattened(squares, components)
        squares = flat.then(lambda values: values.sum(axis=-1), flat.axes)
    elif len(terms) == 1 and squares.axes:
        squares = integral(squares, function="norm")
    return elementwise(np.sqrt, squares)


def von_mises(*terms: Term) -> Term:
    """Return the equivalent stress of a tensor, or of its separate components with the normal ones first."""
    if len(terms) > 1:
        normals, shear_share = _stress_layout((len(terms),), ())
        return elementwise(
            lambda *parts: _equivalent(np.stack(np.broadcast_arrays(*parts), axis=-1), normals, shear_share), *terms
        )
    (term,) = terms
    axes = [axis for axis in term.axes if isinstance(axis, Components)]
    normals, shear_share = _stress_layout(tuple(map(len, axes)), axes[0].labels if len(axes) == 1 else ())
    flat = _flattened(term, _components(term))
    return flat.then(lambda values: _equivalent(values, normals, shear_share), flat.axes)


def _stress_layout(shape: tuple[int, ...], labels: Sequence[str]) -> tuple[list[int], float]:
    """Return which components are normal stresses, and 1/2 if each shear stress is listed twice, or else 1."""
    count = math.prod(shape)
    if shape in FULL_TENSORS:
        return list(range(0, count, math.isqrt(count) + 1)), 0.5
    if len(shape) != 1 or count not in NORMALS_FIRST:
        raise MultiopError(
            f"von_mises needs a stress of 3, 4, 6 or 9 components, or a 2×2 or 3×3 tensor, but got {count}. Separate "
            "variables go in as von_mises(sxx, syy, sxy), with the normal stresses first."
        )
    # Labels such as xx, xy, xz, yy, yz, zz reveal another order.
    normals = [n for n, label in enumerate(labels) if len(label) > 1 and label[-1].lower() == label[-2].lower()]
    if len(normals) not in (2, 3):
        return list(range(NORMALS_FIRST[count])), 1.0
    return normals, 0.5 if (count, len(normals)) == (4, 2) else 1.0


def _equivalent(stresses: np.ndarray, normals: list[int], shear_share: float) -> np.ndarray:
    first, second, third = [*(stresses[..., n] for n in normals), np.zeros(())][:3]
    shear = shear_share * np.square(np.delete(stresses, normals, axis=-1)).sum(axis=-1)
    return np.sqrt(((first - second) ** 2 + (second - third) ** 2 + (third - first) ** 2) / 2 + 3 * shear)


def force(pressure: Term) -> Term:
    """Integrate p n over a boundary, with n pointing out of the domain.

    On a named boundary that is a vector. On a flat side such as `x=1`, it is the component along that coordinate.
    """
    if components := _components(pressure):
        names = listing(pressure.axes[place].name for place in components)
        raise MultiopError(f"force needs a pressure, but this field has components along {names}. Pick one.")
    for axis in pressure.axes:
        if isinstance(axis, PointSet) and axis.normals is not None:
            count = axis.normals.shape[1]
            directions = Components("direction", np.arange(count), labels=tuple("xyz"[:count]))
            traction = elementwise(np.multiply, pressure, Term.constant(axis.normals, axis, directions))
            return integral(traction, _space(traction), "force")
    if pressure.cuts not in ((1.0,), (-1.0,)):
        raise MultiopError(
            "force needs the pressure on one boundary: a named one, as in force(p[wall]), or the first or last value "
            "of one coordinate, as in force(p[x=1])."
        )
    signed = elementwise(lambda values: pressure.cuts[0] * values, pressure)
    return integral(signed, _space(signed), "force") if _space(signed) else signed
