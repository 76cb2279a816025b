import numpy as np
import problems
import pytest
import torch
from torch import nn

import multiop
from multiop.models import MLP, DeepONetC
from multiop.surrogate.surrogate import fitted_model


def own(terms=12, activation="relu"):
    branch = nn.Sequential(nn.Linear(17, 32), nn.BatchNorm1d(32), nn.Dropout(0.01), nn.Linear(32, terms))
    return DeepONetC(branch=branch, trunk=MLP(2, terms, width=32, depth=2, activation=activation))


def test_it_trains_a_copy_which_saves_and_loads(tmp_path):
    torch.manual_seed(0)
    module, test = own(), problems.advection(20, seed=1)
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    module.trunk[0].requires_grad_(False)
    surrogate = problems.fit(problems.advection(), module, 250)
    assert all(torch.equal(before[name], tensor) for name, tensor in module.state_dict().items())
    assert torch.equal(fitted_model(surrogate).model.operators[0].trunk[0].weight, module.trunk[0].weight)
    assert surrogate.evaluate(test)["relative_l2"] < 0.35

    surrogate.save(tmp_path / "own")
    np.testing.assert_array_equal(
        multiop.load(tmp_path / "own", model=own()).predict(test).y, surrogate.predict(test).y
    )
    with pytest.raises(multiop.MultiopError, match=r"model=DeepONetC\("):
        multiop.load(tmp_path / "own")
    with pytest.raises(multiop.MultiopError, match=r"size mismatch for branch\.3\.weight"):
        multiop.load(tmp_path / "own", model=own(terms=5))
    with pytest.warns(multiop.MultiopWarning, match="other values"):
        multiop.load(tmp_path / "own", model=own(activation="tanh"))


class Constant(nn.Module):
    def __init__(self, shape, dtype=torch.float32):
        super().__init__()
        self.value, self.shape = nn.Parameter(torch.zeros(1, dtype=dtype)), shape

    def forward(self, u, alpha, x):
        return self.value.real.expand(len(u), *self.shape or [len(x)])


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Linear(3, 3), r"got the shapes \(2, 16\), \(2, 1\) and \(64, 2\), and failed"),
        (Constant((64, 1)), r"must give \(sample, point\) = \(2, 64\), but gave \(2, 64, 1\)"),
        (Constant((64,)), r"must give \(sample, point\) = \(2, 3\)"),
        (Constant(None).requires_grad_(False), "no trainable"),
        (Constant(None, torch.complex64), "complex"),
        (DeepONetC(branch=MLP(17, 5), trunk=MLP(2, 4)), "multiple"),
        (Constant, "instance"),
    ],
)
def test_a_module_that_cannot_train_is_refused(module, message):
    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(problems.advection(10), module)
