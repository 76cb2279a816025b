"""One call of `predict`: from the user's data to labelled predictions, a part at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import xarray as xr

from multiop import terminal
from multiop.data.align.query import Query
from multiop.data.align.resample import Matched, match, warn_of_unused_points
from multiop.data.build.complex_parts import with_complex_values
from multiop.data.contents import Contents
from multiop.data.schema.description import SAMPLE
from multiop.surrogate.inference import labels
from multiop.surrogate.inference.predictor import Predictor
from multiop.surrogate.uncertainty.ood import OODReport

VALUES_PER_PART = 4_000_000
UNFAMILIAR = "unfamiliar"


@dataclass
class Answering:
    predictor: Predictor
    query: Query | None
    ood_report: OODReport
    is_stretched: bool
    """Whether the times were chosen with `until`."""

    def parts(self, sources: Iterator[Contents], count: int | None, progress: bool) -> tuple[Iterator[xr.Dataset], int]:
        """`count` is the number of samples, which a single source need not give."""
        first = self._matched(next(sources))
        total = count or len(first[0].data)

        def parts() -> Iterator[xr.Dataset]:
            with terminal.progress("Predicting", shown=progress) as report:
                for matched, tags in itertools.chain([first], map(self._matched, sources)):
                    for part in self._answers(matched, tags):
                        report(self.ood_report.count / total, f"{self.ood_report.count:,} of {total:,} samples")
                        yield part

        return parts(), total

    def _matched(self, contents: Contents) -> tuple[Matched, dict[str, xr.Variable]]:
        with_points = self.query is None or not self.predictor.model.mesh_free
        matched = match(self.predictor.layout, contents, with_outputs=False, with_points=with_points)
        if self.query is None and not self.is_stretched:
            warn_of_unused_points(contents, matched.query)
        return replace(matched, query=self.query or matched.query), labels.tags_of(contents)

    def _answers(self, matched: Matched, tags: dict[str, xr.Variable]) -> Iterator[xr.Dataset]:
        predictor = self.predictor
        step = max(1, VALUES_PER_PART // labels.values_per_sample(predictor, matched.query))
        for start in range(0, len(matched.data), step):
            rows = slice(start, start + step)
            given = {name: values[rows] for name, values in matched.given.items()}
            is_unfamiliar, part = self.ood_report.add(given), labels.labelled(predictor, given, matched.query)
            if predictor.interval and UNFAMILIAR not in part.variables:
                part.coords[UNFAMILIAR] = SAMPLE, is_unfamiliar
            yield labels.tagged(with_complex_values(part), tags, rows)
