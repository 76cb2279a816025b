"""How much each parameter matters, by a Gaussian process's marginal likelihood (MacKay, 1996)."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

STEPS = 40
RATE = 0.15


@torch.enable_grad()
def relevances(
    features: Float[Tensor, "sample feature"],
    targets: Float[Tensor, "sample component"],
    gram_of: Callable[[Tensor], Tensor],
    must_hurry: Callable[[], bool],
) -> Float[Tensor, " feature"]:
    """Return a gain for each feature. `gram_of` gives the kernel matrix of the features times their gains."""
    # These are the logarithms of the gains, and last that of the noise's variance.
    logarithms = features.new_zeros(features.shape[1] + 1)
    logarithms[-1] = -6.0
    logarithms.requires_grad_()
    first, second = torch.zeros_like(logarithms), torch.zeros_like(logarithms)
    identity = torch.eye(len(features), dtype=features.dtype, device=features.device)
    for step in range(1, STEPS + 1):
        gram = gram_of(features * logarithms[:-1].exp()) + (logarithms[-1].exp() + 1e-8) * identity
        factor, failed = torch.linalg.cholesky_ex(gram.detach())
        if failed or must_hurry():
            break
        # The likelihood's gradient in the kernel matrix, with the signal's variance maximised out.
        inverse = torch.cholesky_inverse(factor)
        solved = inverse @ targets
        slope = inverse - len(gram) * (solved @ solved.T) / ((solved * targets).sum() + 1e-300)
        (gradient,) = torch.autograd.grad(gram, logarithms, slope)
        # Adam by hand, because torch.optim takes longer to import than this takes to run.
        first, second = first.lerp(gradient, 0.3), second.lerp(gradient.square(), 0.1)
        with torch.no_grad():
            logarithms -= RATE * (first / (1 - 0.7**step)) / ((second / (1 - 0.9**step)).sqrt() + 1e-12)
    return logarithms[:-1].detach().exp()
