"""The training error of `spectral-mno`, with a hand-written backward pass.

Its tensors are large and its operations elementwise, so a step's time is the number of passes over memory. Samples
and modes are the last two axes, which makes every broadcast run along contiguous memory. Only first derivatives
exist, so predictions go through the model itself.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

REAL, IMAG = 0, 1


def squared_misfit(
    gains: Float[Tensor, "2 2 output input sample mode"],
    phase: Float[Tensor, "output sample mode"],
    offset: Float[Tensor, "2 output sample mode"],
    u: Float[Tensor, "2 input sample mode"],
    multiplicity: Float[Tensor, " mode"],
) -> Float[Tensor, " sample"]:
    """Return Σ multiplicity · |(A cos phase + B sin phase) u + offset|², over the outputs and modes.

    A first axis of length 2 holds real and imaginary parts, and the second axis of `gains` holds A and B. The last two
    arguments get no gradient.
    """
    return _SquaredMisfit.apply(gains, phase, offset, u, multiplicity)


class _SquaredMisfit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gains: Tensor, phase: Tensor, offset: Tensor, u: Tensor, multiplicity: Tensor) -> Tensor:
        cos, sin = phase.cos()[:, None], phase.sin()[:, None]
        multipliers = (gains[:, 0] * cos).addcmul_(gains[:, 1], sin)
        misfit = offset.clone(memory_format=torch.contiguous_format)
        for multiplier, u_real, u_imag in zip(multipliers.unbind(2), *u, strict=True):
            misfit.addcmul_(multiplier, u_real)
            misfit[REAL].addcmul_(multiplier[IMAG], u_imag, value=-1)
            misfit[IMAG].addcmul_(multiplier[REAL], u_imag)
        ctx.save_for_backward(gains, cos, sin, misfit, u, multiplicity)
        return (misfit * misfit).sum(dim=(0, 1)) @ multiplicity

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gains, cos, sin, misfit, u, multiplicity = ctx.saved_tensors
        of_misfit = misfit * torch.outer(2 * upstream, multiplicity)
        by_input = of_misfit[:, :, None]
        of_gains = torch.empty_like(gains)
        of_a, of_b = of_gains.unbind(1)
        # The multiplier's gradient, which is the misfit's times the conjugate of u, passes through `of_b`.
        torch.mul(by_input, u[REAL], out=of_b)
        of_b[REAL].addcmul_(by_input[IMAG], u[IMAG])
        of_b[IMAG].addcmul_(by_input[REAL], u[IMAG], value=-1)
        torch.mul(of_b, cos, out=of_a)
        of_b.mul_(sin)
        of_phase = (of_a * gains[:, 1]).addcmul_(of_b, gains[:, 0], value=-1).sum(dim=(0, 2))
        return of_gains, of_phase, of_misfit, None, None
