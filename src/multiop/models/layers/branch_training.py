"""`ConditionedBranch` with a hand-written backward pass, which makes a training step faster.

Every tensor here has a column for each row of the minibatch. Slices of features are then contiguous, and the heads'
weights broadcast along the long axis, where PyTorch's kernels are vectorised. Only first derivatives with respect
to the parameters exist, so predictions go through the module itself.
"""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from multiop.models.layers.blocks import GATE_BOUND, ConditionedBranch

Columns = Float[Tensor, "_feature row"]


class TrainingBranch:
    """Gives what the branch gives, for rows that each have their own α and that need no gradient."""

    def __init__(self, branch: ConditionedBranch) -> None:
        network = branch.parameter_network
        gates = (layer for block in branch.blocks for layer in block.children())
        layers = [network.first, network.second, network.weights, branch.first, branch.last, *gates]
        self.parameters = [branch.skip.weight, *(parameter for layer in layers for parameter in layer.parameters())]

    def __call__(self, u: Float[Tensor, "row input"], alpha: Float[Tensor, "row parameter"]) -> Tensor:
        return _Branch.apply(u.T, alpha.T, *self.parameters).T


class _Linear:
    """One use of a linear layer, which remembers its input and then holds its gradients."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.bias = weight, bias

    def __call__(self, inputs: Columns) -> Columns:
        self.inputs = inputs
        return torch.mm(self.weight, inputs).add_(self.bias.unsqueeze(1))

    def find_gradients(self, upstream: Columns) -> None:
        self.gradients = torch.mm(upstream, self.inputs.t()), upstream.sum(dim=1)

    def backward(self, upstream: Columns, add_to: Columns | None = None) -> Columns:
        """Return the gradient of the input, added in place to `add_to` if that is given."""
        self.find_gradients(upstream)
        if add_to is None:
            return torch.mm(self.weight.t(), upstream)
        return add_to.addmm_(self.weight.t(), upstream)


class _Silu:
    """x σ(x), whose derivative σ + x σ (1 − σ) needs no second exponential."""

    def __init__(self, inputs: Columns) -> None:
        self.sigmoid = inputs.sigmoid()
        self.values = inputs * self.sigmoid

    def backward_(self, upstream: Columns) -> Columns:
        slopes = torch.addcmul(self.sigmoid, self.values, self.sigmoid, value=-1).add_(self.values)
        return upstream.mul_(slopes)


class _Block:
    """One use of h ← h + Gate(h)."""

    def __init__(self, value: _Linear, gate: _Linear, down: _Linear) -> None:
        self.value, self.gate, self.down = value, gate, down

    def __call__(self, hidden: Columns) -> Columns:
        self.silu = _Silu(self.value(hidden))
        self.bounded = self.gate(hidden).clamp_(-GATE_BOUND, GATE_BOUND)
        return self.down(self.silu.values * self.bounded).add_(hidden)

    def backward_(self, upstream: Columns) -> Columns:
        of_product = self.down.backward(upstream)
        of_gate = torch.ops.aten.hardtanh_backward(of_product * self.silu.values, self.bounded, -GATE_BOUND, GATE_BOUND)
        self.gate.backward(of_gate, add_to=upstream)
        return self.value.backward(self.silu.backward_(of_product.mul_(self.bounded)), add_to=upstream)


class _Pass:
    """One evaluation of the branch, with what its backward pass needs."""

    def __init__(self, skip: Tensor, parameters: Sequence[Tensor]) -> None:
        self.skip = skip
        self.layers = [_Linear(weight, bias) for weight, bias in zip(parameters[::2], parameters[1::2], strict=True)]
        self.code_first, self.code_second, self.head_weights, self.first, self.last, *gates = self.layers
        self.blocks = [_Block(*gates[start : start + 3]) for start in range(0, len(gates), 3)]

    def forward(self, u: Columns, alpha: Columns) -> Columns:
        self.u = u
        code = self.code_first(alpha)
        self.silu = _Silu(code)
        code = self.code_second(self.silu.values).add_(code)
        # The first head's weight is 1.
        self.weights = self.head_weights(code)
        hidden = self.first(torch.cat([u, code]))
        for block in self.blocks:
            hidden = block(hidden)
        self.heads = self.last(hidden).view(len(self.weights) + 1, len(self.skip), u.shape[1])
        outputs = torch.addmm(self.heads[0], self.skip, u)
        for head, weight in zip(self.heads[1:], self.weights, strict=True):
            outputs.addcmul_(head, weight)
        return outputs

    def backward(self, upstream: Columns) -> list[Tensor]:
        """Return the gradients of the parameters. It overwrites what `forward` kept."""
        weighted = self.heads[1:]
        of_weights = weighted.mul_(upstream).sum(dim=1)
        self.heads[0] = upstream
        torch.mul(self.weights.unsqueeze(1), upstream, out=weighted)
        of_hidden = self.last.backward(self.heads.flatten(0, 1))
        for block in reversed(self.blocks):
            of_hidden = block.backward_(of_hidden)
        self.first.find_gradients(of_hidden)
        of_code = torch.mm(self.first.weight[:, len(self.u) :].t(), of_hidden)
        self.head_weights.backward(of_weights, add_to=of_code)
        self.code_first.find_gradients(self.silu.backward_(self.code_second.backward(of_code)).add_(of_code))
        return [torch.mm(upstream, self.u.t()), *(gradient for layer in self.layers for gradient in layer.gradients)]


class _Branch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Columns, alpha: Columns, skip: Tensor, *parameters: Tensor) -> Columns:
        ctx.evaluation = _Pass(skip, parameters)
        return ctx.evaluation.forward(u, alpha)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Columns) -> tuple[Tensor | None, ...]:
        evaluation = ctx.evaluation
        # A second backward pass must fail, as it would read overwritten values.
        del ctx.evaluation
        return None, None, *evaluation.backward(upstream.contiguous())
