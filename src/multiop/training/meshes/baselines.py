"""What a user could do with no model: take the nearest run, or the mean of the runs at each position."""

import numpy as np
from scipy.spatial import KDTree

from multiop.training.meshes.sampling import SampledRun

NEAREST_RUN, MEAN = "nearest run", "mean"
MOST_POINTS = 256
MOST_RUNS_IN_MEAN = 24


class Baselines:
    """Carries runs to each other by their positions within their bounding boxes."""

    def __init__(self, runs: list[SampledRun]) -> None:
        self._runs = runs
        blocks = [np.stack([run.code for run in runs]), _standardised(np.stack([run.params for run in runs]))]
        self._figures = np.hstack([block / (np.linalg.norm(block.std(axis=0)) or 1) for block in blocks])
        self._trees: dict[tuple[int, str], KDTree] = {}

    def predictions(self, place: int, output: str) -> dict[str, np.ndarray]:
        """Predict the first points of the run at this place in the list, from the other runs."""
        positions = _within_box(self._runs[place], output)[:MOST_POINTS]
        distances = np.linalg.norm(self._figures - self._figures[place], axis=1)
        distances[place] = np.inf
        others = [other for other in range(len(self._runs)) if other != place]
        spread = others[:: -(-len(others) // MOST_RUNS_IN_MEAN)]
        return {
            NEAREST_RUN: self._carried(int(distances.argmin()), output, positions),
            MEAN: np.mean([self._carried(other, output, positions) for other in spread], axis=0),
        }

    def _carried(self, place: int, output: str, positions: np.ndarray) -> np.ndarray:
        run = self._runs[place]
        if (place, output) not in self._trees:
            self._trees[place, output] = KDTree(_within_box(run, output), balanced_tree=False)
        return run.points_of(output).values[output][self._trees[place, output].query(positions)[1]]


def _within_box(run: SampledRun, output: str) -> np.ndarray:
    lowest, highest = run.box
    return (run.points_of(output).positions - lowest) / np.where(highest > lowest, highest - lowest, 1)


def _standardised(values: np.ndarray) -> np.ndarray:
    deviations = values.std(axis=0)
    return values / np.where(deviations > 0, deviations, 1)
