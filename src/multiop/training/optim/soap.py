"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

Matrices of one shape are stacked and share every operation, which is what makes a small model's step cheap.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

# The decay rates of the first moment, the second moment and the covariances.
MOMENTUM, MEMORY, COVARIANCE_MEMORY = 0.95, 0.99, 0.97
# The bases are also renewed at these steps, while the covariances still change quickly.
EARLY_BASIS_STEPS = (1, 4, 12)
COVARIANCES_PER_BASIS = 10
LONGEST_ROTATED_SIDE = 400
EPSILON = 1e-12


class Stack:
    """The state of equally shaped matrices. Moments are kept in the rotated frame."""

    def __init__(self, parameters: list[Tensor], shape: tuple[int, int]) -> None:
        self.parameters = parameters
        count = sum(parameter.numel() for parameter in parameters) // (shape[0] * shape[1])
        self.gradient = parameters[0].new_zeros(count, *shape)
        pieces = self.gradient.view(-1).split([parameter.numel() for parameter in parameters])
        self.pieces = [piece.view_as(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]
        self.first, self.second = torch.zeros_like(self.gradient), torch.zeros_like(self.gradient)
        # Side 0 is a matrix's rows and side 1 its columns. A side that is too long is not rotated, nor is a vector.
        self.covariances = {
            side: self.gradient.new_zeros(count, n, n)
            for side, n in enumerate(shape)
            if 1 < n <= LONGEST_ROTATED_SIDE and shape[0] > 1
        }
        self.bases: dict[int, Tensor] = {}

    def rotate(self, matrices: Tensor, *, back: bool = False) -> Tensor:
        """Return the matrices in the eigenbases, or with `back` in the parameters' coordinates again."""
        if (left := self.bases.get(0)) is not None:
            matrices = torch.bmm(left if back else left.mT, matrices)
        if (right := self.bases.get(1)) is not None:
            matrices = torch.bmm(matrices, right.mT if back else right)
        return matrices

    def step(self, number: int, rate: float, weight_decay: float, steps_per_basis: int) -> None:
        """Apply the gradients. `number` counts the steps from 1."""
        torch._foreach_copy_(self.pieces, [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters])
        gradient = self.gradient
        if number < steps_per_basis or number % math.ceil(steps_per_basis / COVARIANCES_PER_BASIS) == 0:
            for side, covariance in self.covariances.items():
                factor = gradient.mT if side else gradient
                covariance.baddbmm_(factor, factor.mT, beta=COVARIANCE_MEMORY)
        if number in EARLY_BASIS_STEPS or number % steps_per_basis == 0:
            self._refresh_bases()

        gradient = self.rotate(gradient)
        self.first.lerp_(gradient, 1 - MOMENTUM)
        self.second.mul_(MEMORY).addcmul_(gradient, gradient, value=1 - MEMORY)
        # The update takes the gradient's place, which is already cut into each parameter's piece.
        self.gradient.copy_(self.rotate(self.first / self.second.sqrt().add_(EPSILON), back=True))
        if weight_decay and gradient.shape[1] > 1:
            torch._foreach_mul_(self.parameters, 1 - rate * weight_decay)
        size = rate * (1 - MEMORY**number) ** 0.5 / (1 - MOMENTUM**number)
        torch._foreach_add_(self.parameters, self.pieces, alpha=-size)

    def _refresh_bases(self) -> None:
        """Take one step of subspace iteration, and move both moments into the new frame."""
        momentum = self.rotate(self.first, back=True)
        for side, covariance in self.covariances.items():
            identity = torch.eye(covariance.shape[1], device=covariance.device)
            # The shift keeps directions with no gradient yet where they are.
            covariance = covariance / covariance.amax(dim=(1, 2), keepdim=True).clamp_min(1e-30) + 1e-7 * identity
            old = self.bases.get(side, identity.expand_as(covariance))
            image = covariance @ old
            order = (old * image).sum(dim=1).argsort(dim=1, descending=True)
            new = torch.linalg.qr(image.gather(2, order[:, None].expand_as(image))).Q.contiguous()
            overlap = (new.mT @ old).square()
            self.second = self.second @ overlap.mT if side else overlap @ self.second
            self.bases[side] = new
        self.first = self.rotate(momentum)


class Soap:
    """The optimiser. Its eigenbases are renewed every `steps_per_basis` steps, and vectors get plain Adam."""

    def __init__(self, parameters: Iterable[Tensor], *, steps_per_basis: int, weight_decay: float = 0.0) -> None:
        by_shape: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        vectors = []
        for parameter in parameters:
            is_matrix = parameter.ndim > 1 and len(parameter) > 1 and parameter.numel() > len(parameter)
            if is_matrix:
                by_shape[_block_shape(parameter)].append(parameter)
            elif parameter.numel():
                vectors.append(parameter)
        if vectors:
            by_shape[1, sum(vector.numel() for vector in vectors)] = vectors
        self.stacks = [Stack(members, shape) for shape, members in by_shape.items()]
        self.weight_decay = weight_decay
        self.steps_per_basis = steps_per_basis
        self.steps = 0

    def state(self) -> dict[str, Tensor]:
        """Return the moments, covariances and bases as named tensors, for a checkpoint."""
        tensors = {"steps": torch.tensor(self.steps)}
        for number, stack in enumerate(self.stacks):
            tensors |= {f"{number}.first": stack.first, f"{number}.second": stack.second}
            for part, by_side in (("covariances", stack.covariances), ("bases", stack.bases)):
                tensors |= {f"{number}.{part}.{side}": tensor for side, tensor in by_side.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go back to what `state` returned."""
        self.steps = int(tensors.pop("steps"))
        for key, tensor in tensors.items():
            number, part, *side = key.split(".")
            stack = self.stacks[int(number)]
            if side:
                getattr(stack, part)[int(side[0])] = tensor.to(stack.gradient.device)
            else:
                getattr(stack, part).copy_(tensor)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        self.steps += 1
        for stack in self.stacks:
            stack.step(self.steps, rate, self.weight_decay, self.steps_per_basis)
            for parameter in stack.parameters:
                parameter.grad = None


def _block_shape(parameter: Tensor) -> tuple[int, int]:
    """A tall matrix is cut into square blocks where it can be, which join the stack of the hidden layers."""
    rows, cols = len(parameter), parameter.numel() // len(parameter)
    return (cols, cols) if cols >= 64 and rows % cols == 0 else (rows, cols)
