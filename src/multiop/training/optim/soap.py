"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

Matrices of one shape are stacked and share every product, and all parameters share Adam's elementwise operations.
That is what makes a small model's step cheap.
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
    """The state of equally shaped matrices, as views of the optimiser's buffers. Moments are in the rotated frame."""

    def __init__(self, parameters: list[Tensor], shape: tuple[int, int], buffers: Tensor) -> None:
        self.parameters = parameters
        self.gradient, self.rotated, self.first, self.second = buffers.unflatten(1, (-1, *shape))
        pieces = self.gradient.view(-1).split([parameter.numel() for parameter in parameters])
        self.pieces = [piece.view_as(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]
        # Side 0 is a matrix's rows and side 1 its columns. A side that is too long is not rotated, nor is a vector.
        self.covariances = {
            side: self.gradient.new_zeros(len(self.gradient), n, n)
            for side, n in enumerate(shape)
            if 1 < n <= LONGEST_ROTATED_SIDE and shape[0] > 1
        }
        self.bases: dict[int, Tensor] = {}

    def rotate(self, matrices: Tensor, *, out: Tensor, back: bool = False) -> None:
        """Write the matrices in the eigenbases, or with `back` in the parameters' coordinates again."""
        left, right = self.bases.get(0), self.bases.get(1)
        if left is not None:
            matrices = torch.bmm(left if back else left.mT, matrices, out=out if right is None else None)
        if right is not None:
            torch.bmm(matrices, right.mT if back else right, out=out)
        elif left is None:
            out.copy_(matrices)

    def update_covariances(self) -> None:
        """Add the gradient's outer products to their running sums."""
        transposed = self.gradient.mT
        for side, covariance in self.covariances.items():
            factors = (transposed, self.gradient) if side else (self.gradient, transposed)
            covariance.baddbmm_(*factors, beta=COVARIANCE_MEMORY)

    def refresh_bases(self) -> None:
        """Take one step of subspace iteration, and move both moments into the new frame."""
        momentum = torch.empty_like(self.first)
        self.rotate(self.first, out=momentum, back=True)
        for side, covariance in self.covariances.items():
            identity = torch.eye(covariance.shape[1], dtype=covariance.dtype, device=covariance.device)
            # The shift keeps directions with no gradient yet where they are.
            covariance = covariance / covariance.amax(dim=(1, 2), keepdim=True).clamp_min(1e-30) + 1e-7 * identity
            old = self.bases.get(side, identity.expand_as(covariance))
            image = covariance @ old
            order = (old * image).sum(dim=1).argsort(dim=1, descending=True)
            new = torch.linalg.qr(image.gather(2, order[:, None].expand_as(image))).Q.contiguous()
            overlap = (new.mT @ old).square()
            self.second.copy_(self.second @ overlap.mT if side else overlap @ self.second)
            self.bases[side] = new
        self.rotate(momentum, out=self.first)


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
        self._matrices = [matrix for members in by_shape.values() for matrix in members]
        if vectors:
            by_shape[1, sum(vector.numel() for vector in vectors)] = vectors
        self._parameters = self._matrices + vectors

        sizes = [sum(parameter.numel() for parameter in members) for members in by_shape.values()]
        buffers = self._parameters[0].new_zeros(4, sum(sizes)) if sizes else torch.zeros(4, 0)
        _, self._rotated, self._first, self._second = buffers
        parts = zip(by_shape.items(), buffers.split(sizes, dim=1), strict=True)
        self.stacks = [Stack(members, shape, part) for (shape, members), part in parts]
        self._pieces = [piece for stack in self.stacks for piece in stack.pieces]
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
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
        torch._foreach_copy_(self._pieces, gradients)
        for parameter in self._parameters:
            parameter.grad = None

        number, interval = self.steps, self.steps_per_basis
        updates_covariances = number < interval or number % math.ceil(interval / COVARIANCES_PER_BASIS) == 0
        refreshes_bases = number in EARLY_BASIS_STEPS or number % interval == 0
        for stack in self.stacks:
            if updates_covariances:
                stack.update_covariances()
            if refreshes_bases:
                stack.refresh_bases()
            stack.rotate(stack.gradient, out=stack.rotated)

        rotated = self._rotated
        self._first.lerp_(rotated, 1 - MOMENTUM)
        self._second.lerp_(rotated.mul_(rotated), 1 - MEMORY)
        # The update takes the gradient's place, which is already cut into each parameter's piece.
        torch.add(self._second, EPSILON**2, out=rotated).rsqrt_().mul_(self._first)
        for stack in self.stacks:
            stack.rotate(stack.rotated, out=stack.gradient, back=True)

        if self.weight_decay and self._matrices:
            torch._foreach_add_(self._matrices, self._matrices, alpha=-rate * self.weight_decay)
        size = rate * (1 - MEMORY**number) ** 0.5 / (1 - MOMENTUM**number)
        torch._foreach_add_(self._parameters, self._pieces, alpha=-size)


def _block_shape(parameter: Tensor) -> tuple[int, int]:
    """A tall matrix is cut into square blocks where it can be, which join the stack of the hidden layers."""
    rows, cols = len(parameter), parameter.numel() // len(parameter)
    return (cols, cols) if cols >= 64 and rows % cols == 0 else (rows, cols)
