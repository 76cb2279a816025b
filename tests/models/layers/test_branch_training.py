import pytest
import torch

from multiop.models.layers.blocks import GATE_BOUND, ConditionedBranch
from multiop.models.layers.branch_training import TrainingBranch


def disturbed_branch(inputs, parameters, outputs, depth, heads):
    torch.manual_seed(0)
    branch = ConditionedBranch(inputs, parameters, outputs, width=6, depth=depth, heads=heads).double()
    with torch.no_grad():
        for parameter in branch.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return branch, 3 * torch.randn(11, inputs).double(), torch.randn(11, parameters).double()


@pytest.mark.parametrize(
    "sizes", [(5, 2, 4, 3, 3), (5, 0, 4, 1, 3), (5, 2, 1, 2, 1), (0, 2, 4, 1, 2), (5, 2, 0, 1, 2)], ids=str
)
def test_values_and_gradients_are_those_of_autograd(sizes):
    branch, u, alpha = disturbed_branch(*sizes)
    upstream = torch.randn(11, sizes[2]).double()
    plain, fast = branch(u, alpha), TrainingBranch(branch)(u, alpha)
    torch.testing.assert_close(fast, plain, rtol=1e-12, atol=1e-12)
    expected, found = (torch.autograd.grad(values, list(branch.parameters()), upstream) for values in (plain, fast))
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


def test_those_gradients_cover_gates_inside_and_outside_their_bound():
    branch, u, alpha = disturbed_branch(5, 2, 4, 3, 3)
    gates = []
    branch.blocks[0].gate.register_forward_hook(lambda _module, _inputs, gate: gates.append(gate))
    branch(u, alpha)
    assert 0.1 < (gates[0].abs() > GATE_BOUND).double().mean() < 0.9


def test_two_minibatches_may_share_one_backward_pass():
    branch, u, alpha = disturbed_branch(5, 2, 4, 2, 3)
    expected, found = (
        torch.autograd.grad(run(u[:4], alpha[:4]).sum() + run(u[4:], alpha[4:]).square().sum(), [*branch.parameters()])
        for run in (branch, TrainingBranch(branch))
    )
    torch.testing.assert_close(found, expected)
