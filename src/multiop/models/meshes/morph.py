"""Morphing: carry every run to one reference design, and learn the fields there by kernel ridge regression.

It follows the plan of MMGP (Casenave, Staber and Roynard, 2023), and serves designs of one topology.
"""

import itertools
import operator
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.spatial.distance import cdist

from multiop.data.meshes.shape import Shape
from multiop.errors import MultiopError, warn
from multiop.models.meshes.kernel_ridge import FIRST_GAIN
from multiop.models.meshes.morph_matching import box_map
from multiop.models.meshes.morph_outline import NORMAL_WEIGHT, Outline, outline_of
from multiop.models.meshes.morph_reference import Morph, Reference, ShapeModes, Sites, boundary_samples
from multiop.models.meshes.morph_regression import FieldRegression, fit_field, principal_components
from multiop.models.meshes.morph_transfer import transfer_matrix

FEWEST_RUNS, MOST_RUNS, MOST_PIECES = 4, 2048, 32
# The reference is the most ordinary of the first runs, of which only so many are held at once.
CANDIDATE_RUNS, CANDIDATE_VALUES = 12, 4_000_000
MOST_NODES, MOST_MATCHED_SITES, MOST_NUMBERED_SITES, FEWEST_SITES = 4096, 12_000, 50_000, 2000
MOST_VALUES_PER_FIELD = 400_000
MOST_FAILED_MATCHES = 0.2
MOST_SHAPE_MODES, MOST_INPUT_MODES, SHAPE_TOLERANCE = 20, 32, 1e-3
PLACES_PER_BLOCK = 200_000

Arrays = TypeVar("Arrays")


@dataclass(frozen=True)
class MorphRun:
    """One design, and its outputs."""

    shape: Shape
    params: np.ndarray
    """The run's standardised parameters. There may be none."""
    places: list[np.ndarray]
    """The (place, axis) coordinates of each output. A number of the whole run has one place, which may be anywhere."""
    values: list[np.ndarray]
    """The (place, channel) values of each output."""
    inputs: int = 0
    """So many of the last `places` and `values` are those of input fields instead."""


@dataclass(frozen=True)
class MorphModel:
    """A reference design, the modes of the training shapes, and a regression for each output."""

    reference: Reference
    shape_modes: ShapeModes
    input_modes: list[ShapeModes]
    """The principal components of each input field on the reference."""
    site_sets: np.ndarray
    """Which of the reference's sets of sites each output, and then each input, is held at."""
    anchors: np.ndarray
    """The training runs' parameters, and the codes of their shapes and inputs."""
    regressions: list[FieldRegression]
    left_out_columns: Sequence[np.ndarray] = ()
    """By output, each run's coefficients when it is left out. They are not saved."""

    def predict(
        self,
        shape: Shape,
        params: np.ndarray,
        places: Sequence[np.ndarray],
        inputs: Sequence[np.ndarray] = (),
        without_run: int | None = None,
    ) -> list[np.ndarray]:
        """Return each output's (place, channel) values. Warn if the reference cannot be laid on the shape.

        The last `places` are those of the `inputs`. If the design is a training run, `without_run` is its number, and
        the regression then leaves it out.
        """
        axes = self.reference.samples.points.shape[1]
        if len(shape.axes) != axes:
            raise MultiopError(f"This mesh spans {len(shape.axes)} dimensions, but those of training spanned {axes}.")
        distinct = _distinct_places(shape, places, self.site_sets)
        morph = self.reference.morph(shape, distinct, self.shape_modes)
        if not morph.is_close:
            warn(
                "This shape has other holes or features than the training shapes, so they could not be morphed onto it."
                " Do not trust the prediction."
            )
        count = len(self.regressions)
        carried = _on_sites(self.reference, morph, distinct, self.site_sets[count:], inputs) if inputs else []
        codes = [modes.code(field[:, None]) for modes, field in zip(self.input_modes, carried, strict=False)]
        features = np.concatenate([np.ravel(params), self.shape_modes.code(morph.landmarks), *codes])

        def on_reference(output: int) -> np.ndarray:
            if without_run is None:
                return self.regressions[output].predict(self.anchors, features)
            return self.regressions[output].expand(self.left_out_columns[output][without_run])

        predicted: dict[int, np.ndarray] = {}
        for number, (sites, points) in enumerate(zip(morph.sites, distinct, strict=True)):
            if not (outputs := np.flatnonzero(self.site_sets[:count] == number).tolist()):
                continue
            held = [on_reference(output).reshape(len(sites), -1) for output in outputs]
            values = np.hstack(held)
            if not (morph.is_by_number and len(sites) == len(points)):
                blocks = np.array_split(points, len(points) // PLACES_PER_BLOCK + 1)
                values = np.concatenate([transfer_matrix(sites, block) @ values for block in blocks])
            ends = np.cumsum([field.shape[1] for field in held])
            predicted.update(zip(outputs, np.split(values, ends[:-1], axis=1), strict=True))
        return [predicted[output] for output in range(count)]

    def arrays(self) -> dict[str, np.ndarray]:
        """Return all that `from_arrays` needs."""
        reference = self.reference
        parts: dict[str, Any] = {"samples": reference.samples, "shape_modes": self.shape_modes}
        parts |= {"nodes": reference.nodes} if reference.nodes else {}
        parts |= {f"sites.{number}": sites for number, sites in enumerate(reference.sites)}
        parts |= {f"input_modes.{number}": modes for number, modes in enumerate(self.input_modes)}
        parts |= {f"regressions.{number}": regression for number, regression in enumerate(self.regressions)}
        arrays = {f"{prefix}.{f.name}": getattr(part, f.name) for prefix, part in parts.items() for f in fields(part)}
        arrays |= {"site_sets": self.site_sets, "anchors": self.anchors}
        return {name: np.array(array, order="C") for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Restore a model from its `arrays`."""

        def part(kind: type[Arrays], prefix: str) -> Arrays:
            return kind(**{f.name: arrays[f"{prefix}.{f.name}"] for f in fields(kind)})  # type: ignore[arg-type]

        site_sets = arrays["site_sets"]
        sites = [part(Sites, f"sites.{number}") for number in range(site_sets.max() + 1)]
        nodes = part(Sites, "nodes") if "nodes.points" in arrays else None
        outputs = sum(f"regressions.{number}.mean" in arrays for number in range(len(site_sets)))
        return cls(
            reference=Reference(part(Outline, "samples"), sites, nodes),
            shape_modes=part(ShapeModes, "shape_modes"),
            input_modes=[part(ShapeModes, f"input_modes.{number}") for number in range(len(site_sets) - outputs)],
            site_sets=site_sets,
            anchors=arrays["anchors"],
            regressions=[part(FieldRegression, f"regressions.{number}") for number in range(outputs)],
        )


@dataclass(frozen=True)
class _CarriedRun:
    """All that is kept of a run. Its size does not grow with the run's mesh."""

    params: np.ndarray
    landmarks: np.ndarray
    fields: list[np.ndarray]
    """Each output, and then each input, at the reference's sites."""


def fit_morph(runs: Iterable[MorphRun], *, deadline: float | None = None) -> MorphModel | None:
    """Fit a model in one pass over the runs.

    Returns None as soon as two topologies differ, too many boundaries cannot be matched, or the runs cannot be
    carried to the reference by `deadline`, a time of `time.perf_counter`. After that the deadline shortens the search.
    """

    def is_late(ahead: float = 0.0) -> bool:
        return deadline is not None and time.perf_counter() + ahead > deadline

    expected, remaining = operator.length_hint(runs), iter(runs)
    candidates: list[MorphRun] = []
    outlines: list[Outline] = []
    for run in remaining:
        candidates.append(run)
        outlines.append(outline_of(run.shape))
        if is_late() or outlines[-1].topology != outlines[0].topology or len(outlines[0].kinds) > MOST_PIECES:
            return None
        held = sum(array.size for each in candidates for array in (each.shape.points, *each.values))
        if len(candidates) == CANDIDATE_RUNS or held > CANDIDATE_VALUES:
            break
    if not candidates or expected > MOST_RUNS:
        return None
    reference, site_sets = _choose_reference(candidates, outlines)
    outputs = len(site_sets) - candidates[0].inputs
    if reference.nodes is None and candidates[0].shape.cell_dimension == 0:
        return None

    carried: list[_CarriedRun] = []
    failures, quickest = 0, np.inf
    for run in itertools.chain(_drain(candidates), remaining):
        began = time.perf_counter()
        if len(run.shape.axes) != reference.samples.points.shape[1] or len(carried) == MOST_RUNS:
            return None
        places = _distinct_places(run.shape, run.places, site_sets)
        morph = reference.morph(run.shape, places)
        failures += not morph.is_close
        if not morph.is_close and outline_of(run.shape).topology != reference.samples.topology:
            return None
        if failures > MOST_FAILED_MATCHES * max(len(carried), CANDIDATE_RUNS):
            return None
        if not all(np.isfinite(array).all() for array in (run.params, *run.values)):
            return None
        on_sites = _on_sites(reference, morph, places, site_sets, run.values)
        carried.append(_CarriedRun(np.ravel(run.params), morph.landmarks, on_sites))
        quickest = min(quickest, time.perf_counter() - began)
        if is_late(quickest * (expected - len(carried)) if CANDIDATE_RUNS < len(carried) < expected else 0.0):
            return None
    if len(carried) < FEWEST_RUNS:
        return None
    return _regress(carried, reference, site_sets, outputs, deadline)


def _drain(runs: list[MorphRun]) -> Iterator[MorphRun]:
    while runs:
        yield runs.pop(0)


def _distinct_places(shape: Shape, places: Sequence[np.ndarray], site_sets: np.ndarray) -> list[np.ndarray]:
    """Return the places of one output for each set of sites."""
    firsts = np.unique(site_sets, return_index=True)[1]
    return [np.asarray(places[k], float) if len(places[k]) > 1 else np.zeros((1, len(shape.axes))) for k in firsts]


def _choose_reference(runs: list[MorphRun], outlines: list[Outline]) -> tuple[Reference, np.ndarray]:
    """Make a reference of the run whose boundary is nearest to the others, with one set of sites for outputs alike."""
    box = outlines[0].box
    sketches = []
    for outline in outlines:
        some = outline.take(np.arange(0, len(outline.points), len(outline.points) // 400 + 1))
        some = some.mapped(*box_map(outline.box, box))
        sketches.append(np.c_[some.points, 2 * NORMAL_WEIGHT * np.ptp(box, axis=0).max() * some.normals])
    gaps = np.array([[cdist(a, b, "sqeuclidean").min(axis=1).mean() for a in sketches] for b in sketches])
    chosen = int((gaps + gaps.T).sum(axis=0).argmin())
    run, outline = runs[chosen], outlines[chosen]

    def are_alike(first: int, second: int) -> bool:
        return all(np.array_equal(each.places[first], each.places[second]) for each in runs)

    firsts = [next(j for j in range(k + 1) if are_alike(j, k)) for k in range(len(run.places))]
    site_sets = np.unique(firsts, return_inverse=True)[1]
    affordable = max(MOST_VALUES_PER_FIELD // max(values.shape[1] for values in run.values), FEWEST_SITES)
    samples = boundary_samples(outline)

    def with_sites(most: int, nodes: Sites | None) -> Reference:
        places = _distinct_places(run.shape, run.places, site_sets)
        return Reference(samples, [Sites.among(points, min(most, affordable)) for points in places], nodes)

    numbered = with_sites(MOST_NUMBERED_SITES, Sites.among(run.shape.points, MOST_NODES))
    if all(
        numbered.is_numbered_like(each.shape, _distinct_places(each.shape, each.places, site_sets)) for each in runs
    ):
        return numbered, site_sets
    return with_sites(MOST_MATCHED_SITES, None), site_sets


def _on_sites(
    reference: Reference, morph: Morph, places: list[np.ndarray], site_sets: np.ndarray, values: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Carry fields from a run's own places to the reference's sites, and flatten them."""

    @cache
    def transfer(number: int) -> csr_array:
        if morph.is_by_number:
            return eye_array(len(places[number]), format="csr")[reference.sites[number].rows]
        return transfer_matrix(places[number], morph.sites[number])

    return [(transfer(n) @ field).astype(field.dtype).ravel() for field, n in zip(values, site_sets, strict=True)]


def _modes_of(arrays: np.ndarray, most: int) -> tuple[ShapeModes, np.ndarray]:
    """Return the principal components of (run, place, axis) arrays that are more than rounding, and the runs' codes."""
    mean = arrays.mean(axis=0)
    scores, modes = principal_components((arrays - mean).reshape(len(arrays), -1), most, SHAPE_TOLERANCE)
    spreads = scores.std(axis=0)
    is_real = spreads > 1e-6 * np.linalg.norm(mean - mean.mean(axis=0))
    found = ShapeModes(mean, modes[is_real].reshape(-1, *mean.shape), spreads[is_real])
    return found, scores[:, is_real] / found.spreads


def _first_gains(modes: ShapeModes) -> np.ndarray:
    return FIRST_GAIN * modes.spreads / np.linalg.norm(modes.spreads)


def _regress(
    runs: list[_CarriedRun], reference: Reference, site_sets: np.ndarray, outputs: int, deadline: float | None
) -> MorphModel:
    params = np.array([run.params for run in runs], dtype=float)
    shape_modes, shape_codes = _modes_of(np.array([run.landmarks for run in runs]), MOST_SHAPE_MODES)
    of_inputs = [
        _modes_of(np.array([run.fields[number][:, None] for run in runs], dtype=float), MOST_INPUT_MODES)
        for number in range(outputs, len(site_sets))
    ]
    input_modes = [modes for modes, _ in of_inputs]
    anchors = np.hstack([params, shape_codes, *(codes for _, codes in of_inputs)])

    on_params = np.full(params.shape[1], FIRST_GAIN / np.sqrt(params.shape[1] or 1))
    on_shapes = [_first_gains(shape_modes)]
    if shape_codes.size and _describe_shapes(params, shape_codes * shape_modes.spreads):
        on_shapes.append(0 * on_shapes[0])
    starts = [np.concatenate([on_params, gains, *map(_first_gains, input_modes)]) for gains in on_shapes]

    regressions, columns = [], []
    for output in range(outputs):
        now = time.perf_counter()
        end = np.inf if deadline is None else now + (deadline - now) / (outputs - output)
        held = np.array([run.fields[output] for run in runs], dtype=float)
        regression, left_out = fit_field(anchors, held, starts, lambda end=end: time.perf_counter() > end)  # type: ignore[misc]
        regressions.append(regression)
        columns.append(left_out)
    return MorphModel(reference, shape_modes, input_modes, site_sets, anchors, regressions, columns)


def _describe_shapes(params: np.ndarray, scores: np.ndarray) -> bool:
    """Say whether the parameters explain most of how the shapes vary, so that the codes may not be needed."""
    design = np.c_[np.ones(len(params)), params]
    return bool(np.linalg.norm(scores - design @ np.linalg.lstsq(design, scores)[0]) < 0.5 * np.linalg.norm(scores))
