"""One call of `predict`: from the user's data to labelled predictions, a part at a time."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from multiop import terminal
from multiop.data.align.query import query_from
from multiop.data.align.resample import Matched, match, warn_of_unused_points
from multiop.data.build.complex_parts import with_complex_values
from multiop.data.contents import Contents, from_memory
from multiop.data.files.streamed import BYTES_PER_PART
from multiop.data.operator_data import OperatorData, bytes_per_sample
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, listing
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference import labels, rollout
from multiop.surrogate.inference.pairs import roll_out_pairs
from multiop.surrogate.uncertainty.ood import OODReport

VALUES_PER_PART = 4_000_000
UNFAMILIAR = "unfamiliar"

Tags = dict[str, xr.Variable]


class PredictionRequest:
    """The checked arguments of one call of `Surrogate.predict`, and a report of the unfamiliar samples that it met."""

    def __init__(self, fitted: FittedModel, at: Any, interval: float | None, until: float | None, device: str) -> None:
        self.fitted = fitted
        self.ood_report = OODReport(fitted.ood_detector)
        time_dim = fitted.model.time_dim
        self.pairs_until = None
        if until is not None and fitted.read_spec.pairs and time_dim is None:
            if at is not None or interval is not None:
                raise MultiopError("A rollout of pairs has no intervals, and answers only at the training points.")
            self.pairs_until, until = until, None
        query = None if at is None else query_from(fitted.layout, at)
        if until is None and query is not None:
            until = rollout.later_time(fitted.model, query.values.get(str(time_dim)))
        self.until = until
        self.predictor = fitted.predictor(device, interval=interval, until=until)
        if time_dim is not None:
            self.predictor.check_scaled = rollout.BlowUpCheck(self.predictor.scaling, time_dim)
        if query is not None:
            query = replace(query, layout=self.predictor.layout)
            query.warn_outside()
            meshes = self._mesh_names()
            if meshes and not any(name in query.values for name in meshes):
                raise MultiopError(f"Each sample has its own points, so other points need {listing(meshes)}.")
        self.query = query

    def parts(self, data: Data, progress: bool) -> tuple[Iterator[xr.Dataset], int]:
        """Return the predictions as a lazy sequence of parts, and the number of samples in all of them."""
        if self.pairs_until is not None:
            contents = self.fitted.read_contents(data, with_outputs=False)
            rolled_out = roll_out_pairs(self.fitted, self.predictor, contents, self.pairs_until, self.ood_report)
            return iter([rolled_out]), rolled_out.sizes[SAMPLE]
        sources, count = self._read_in_parts(data)
        first, first_tags = self._match(next(sources))
        total = count or len(first.data)

        def parts() -> Iterator[xr.Dataset]:
            with terminal.progress("Predicting", shown=progress) as report:
                for matched, tags in itertools.chain([(first, first_tags)], map(self._match, sources)):
                    for part in self._predict(matched, tags):
                        report(self.ood_report.count / total, f"{self.ood_report.count:,} of {total:,} samples")
                        yield part

        return parts(), total

    def _mesh_names(self) -> list[str]:
        """Return the names of the coordinates that differ between samples."""
        return [coord.name for coord in self.fitted.layout.description.coords if coord.per_sample]

    def _read_in_parts(self, data: Data) -> tuple[Iterator[Contents], int | None]:
        """Return the data in parts that fit in memory, and its number of samples if there are several parts."""
        if isinstance(data, os.PathLike | Sequence):
            files = self.fitted.open_files(data, with_outputs=False)
            step = _samples_per_part(files.bytes_per_sample) if files.can_stream else None
            if step is None or len(files) <= step:
                return iter([files.whole()[0]]), None
            parts = np.array_split(np.arange(len(files)), range(step, len(files), step))
            return (files.some(rows, self._mesh_names())[0] for rows in parts), len(files)
        if isinstance(data, OperatorData):
            step = _samples_per_part(bytes_per_sample(data))
            if len(data) > step:
                starts = range(0, len(data), step)
                return (from_memory(data[start : start + step].dataset) for start in starts), len(data)
        return iter([self.fitted.read_contents(data, with_outputs=False)]), None

    def _match(self, contents: Contents) -> tuple[Matched, Tags]:
        with_points = self.query is None or not self.predictor.model.mesh_free
        matched = match(self.predictor.layout, contents, with_outputs=False, with_points=with_points)
        if self.query is None and self.until is None:
            warn_of_unused_points(contents, matched.query)
        return replace(matched, query=self.query or matched.query), labels.tags_of(contents)

    def _predict(self, matched: Matched, tags: Tags) -> Iterator[xr.Dataset]:
        step = max(1, VALUES_PER_PART // labels.values_per_sample(self.predictor, matched.query))
        for start in range(0, len(matched.data), step):
            rows = slice(start, start + step)
            given = {name: values[rows] for name, values in matched.given.items()}
            is_unfamiliar = self.ood_report.add(given)
            part = labels.predict_dataset(self.predictor, given, matched.query)
            if self.predictor.interval and UNFAMILIAR not in part.variables:
                part.coords[UNFAMILIAR] = SAMPLE, is_unfamiliar
            yield labels.tagged(with_complex_values(part), tags, rows)


def _samples_per_part(sample_bytes: int) -> int:
    return max(1, BYTES_PER_PART // sample_bytes)
