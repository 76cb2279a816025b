"""The page of a surrogate whose runs share a grid, or a mesh that may deform."""

from collections.abc import Mapping

import numpy as np

from multiop.analysis.explore.controls import Case, Controls, Values
from multiop.analysis.explore.emulation import CHECKED_DESIGNS, spread_points
from multiop.analysis.explore.results import Result
from multiop.analysis.explore.subject import DEFAULT_INTERVAL, check_size
from multiop.analysis.questions.quantities import QuantityModel, check_are_numbers, joined, terms_of
from multiop.analysis.questions.scenarios import check_has_errors
from multiop.analysis.questions.syntax import Quantities, as_quantities
from multiop.data.align.query import Query
from multiop.errors import MultiopError
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference.predictor import LOWER, UPPER


class ArraySubject:
    """A `Subject` that predicts the quantities and then the outputs."""

    most_centres = 2048

    def __init__(
        self, fitted: FittedModel, data: Data | None, examples: int, quantities: Quantities, interval: float | None
    ) -> None:
        description = fitted.layout.description
        if not fitted.layout.geometry.has_common_nodes or description.sensors_differ:
            raise MultiopError(
                "A page needs one grid, or one mesh that may deform, but this surrogate's samples have unrelated "
                "points. Predict on one set of points, and train a surrogate on those predictions."
            )
        check_size(sum(output.size for output in description.outputs))
        self.fitted, self.error = fitted, fitted.training.variation_error
        self.controls = Controls.of(fitted, data, examples)
        self.outputs = [output.name for output in description.outputs]
        self.interval = DEFAULT_INTERVAL if interval is None and fitted.intervals is not None else interval
        self._predictor = fitted.predictor(interval=self.interval)
        self._quantities = None
        self.results: list[Result] = []
        if parsed := as_quantities(quantities):
            terms = terms_of(fitted.layout, parsed)
            check_are_numbers(terms)
            self._quantities = QuantityModel(fitted, terms)
            if self.interval is not None:
                check_has_errors(fitted, self.interval)
            self.results += self._results_of(self._quantities)
        self.results += [Result.of_output(fitted, output, self.controls) for output in description.outputs]

    def _results_of(self, quantities: QuantityModel) -> list[Result]:
        controls = self.controls
        positions = controls.inside_training_range(spread_points(len(controls.sliders), CHECKED_DESIGNS, seed=3))
        values = joined([quantities.values(controls.given(case, positions)) for case in controls.cases()])
        return [Result.of_quantity(name, found, self.error) for name, found in values.items()]

    def predict(self, given: Values) -> list[Mapping[str, np.ndarray]]:
        answers: list[Mapping[str, np.ndarray]] = []
        if self._quantities is not None:
            parts = {"": self._quantities.values(given)}
            if self.interval is not None:
                parts[LOWER], parts[UPPER] = self._quantities.bounds(given, self.interval)
            answers = [{suffix: values[name] for suffix, values in parts.items()} for name in parts[""]]
        batches = self._predictor.batches(given, Query(self.fitted.layout, {}, {}))
        fields, suffixes = joined([dict(batch) for _, batch in batches]), self._predictor.suffixes
        return answers + [{suffix: fields[name + suffix] for suffix in suffixes} for name in self.outputs]

    def warnings(self, case: Case) -> list[str]:
        given = self.controls.given(case, np.full((1, len(self.controls.sliders)), 0.5))
        checks = self.fitted.ood_detector.checks(*self.fitted.scaling.given(given))
        return [one.cause for one in checks if one.is_flagged.any() and one.variable not in self.controls.middles]
