import itertools

import problems
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import multiop
from multiop.models import MODELS
from multiop.models.base import Network, TrainConfig
from multiop.training import step
from multiop.training.loop import Run
from multiop.training.objective import Objective

NETWORKS = [shape for shape in problems.shapes() if issubclass(MODELS[shape[0]], Network)]
NETWORKS += [(name, problems.advection_arrays, problems.ADVECTION) for name in ("field-net", "deeponet", "mionet")]


class Readings(TorchDispatchMode):
    """Counts the operations for whose result a host would have to wait."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        has_shape_from_values = torch.Tag.dynamic_output_shape in operation.tags
        if operation is torch.ops.aten.index.Tensor:
            has_shape_from_values = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        self.count += torch.Tag.data_dependent_output in operation.tags or has_shape_from_values
        return operation(*arguments, **keywords or {})


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(step, "STEPS_PER_READING_ON_CPU", 8)


@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
@pytest.mark.parametrize(("name", "make", "roles"), NETWORKS)
def test_only_the_rare_reading_of_the_loss_waits_for_the_device(name, make, roles, optimizer, as_on_a_gpu):
    model, samples = problems.built(MODELS[name], multiop.OperatorData(make(20), **roles))
    run = Run(model, TrainConfig(1e-3, 4, optimizer=optimizer, clip=1.0), lambda _: 1.0, seed=0)
    run.use(samples)
    with Readings() as readings:
        for _ in range(7):
            run._step(0.9)
        assert readings.count == 0
        run._step(0.9)
        assert readings.count == 1


@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
@pytest.mark.parametrize("spoiled", [2, 58, 199])
def test_a_loss_that_is_not_finite_between_readings_is_survived(optimizer, spoiled, as_on_a_gpu, monkeypatch):
    loss, calls = Objective.loss, itertools.count()
    monkeypatch.setattr(Objective, "loss", lambda *given: loss(*given) * (torch.nan if next(calls) == spoiled else 1))
    with pytest.warns(multiop.MultiopWarning, match="diverged 1 time"):
        surrogate = problems.fit(problems.heat(200), "pod-mno", 200, optimizer=optimizer)
    assert surrogate.evaluate(problems.heat(20, seed=1))["relative_l2"] < 0.3


def test_no_memory_means_the_default():
    data = problems.heat(30)
    given, default = (problems.fit(data, "pod-mno", 5, **memory).predict(data) for memory in ({"memory": None}, {}))
    assert given.equals(default)
