"""The solver in the loop, where each design has its own mesh."""

from typing import Any

from multiop.analysis.questions.meshes.response import ResponseSurface
from multiop.analysis.questions.optimization.loop import SolverLoop
from multiop.analysis.questions.quantities import Values
from multiop.surrogate.fitted import Data


class MeshSolverLoop(SolverLoop):
    """Fits the response surface again in every round, to the `earlier` designs and those in the folder."""

    def __init__(self, surface: ResponseSurface, earlier: list[Values], *arguments: Any) -> None:
        self.surface, self.earlier = surface, earlier
        self._in_folder: list[Values] = []
        super().__init__(*arguments)
        self._fitted_to = len(self._in_folder)

    def _results(self) -> Data | None:
        self._in_folder = self.surface.measure(self.folder, predicts_unsolved=False)
        return self.surface.table(self._in_folder) or None

    def _retrain_if_due(self) -> None:
        if len(self._in_folder) > self._fitted_to:
            self._fitted_to = len(self._in_folder)
            self.fitted = self.surface.fit([*self.earlier, *self._in_folder], self.seed)
            self.retrainings += 1
