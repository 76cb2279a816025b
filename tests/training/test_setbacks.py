import problems
import pytest
import torch

from multiop.models import MODELS
from multiop.models.base import TrainConfig
from multiop.training.loop import Run


@pytest.mark.parametrize(
    ("errors", "has_setback"),
    [((0.02, 0.01, 0.05), True), ((0.01, 0.02, 0.04), False), ((0.9, 0.3, 0.9), False)],
    ids=["a jump", "overfitting", "still settling"],
)
def test_a_jump_in_the_validation_error_goes_back_to_the_best_weights(errors, has_setback):
    model, _ = problems.built(MODELS["field-net"], problems.front())
    scripted = iter([1.0, *errors])
    run = Run(model, TrainConfig(1e-2, 8, averaged=False), lambda _: next(scripted), 0)
    for run.steps in (400, 800, 1200):
        with torch.no_grad():
            next(model.parameters()).add_(1)
        run._check()
    is_at_best = torch.equal(next(model.parameters()), next(run.best.parameters()))
    assert (is_at_best, run.rate < 1e-2, run.divergences) == (has_setback, has_setback, 0)
