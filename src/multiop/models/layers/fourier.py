"""The orthonormal real FFT over all axes after the first two, as its real and imaginary parts.

An exported graph multiplies by matrices instead: ONNX Runtime's FFT is inexact at most lengths.
"""

import numpy as np
import torch
from torch import Tensor


def _matrices(n: int, modes: int, like: Tensor) -> tuple[Tensor, Tensor]:
    angles = 2 * np.pi / n * (np.outer(np.arange(n), np.arange(modes)) % n)
    return like.new_tensor(np.cos(angles) / n**0.5), like.new_tensor(np.sin(angles) / n**0.5)


def _along_inner_axes(real: Tensor, imag: Tensor, sign: int) -> tuple[Tensor, Tensor]:
    for axis in range(2, real.ndim - 1):
        cos, sin = _matrices(real.shape[axis], real.shape[axis], real)
        a, b = real.movedim(axis, -1), imag.movedim(axis, -1)
        real, imag = (a @ cos - sign * b @ sin).movedim(-1, axis), (b @ cos + sign * a @ sin).movedim(-1, axis)
    return real, imag


def spectra_of(fields: Tensor) -> tuple[Tensor, Tensor]:
    """Transform (sample, channel, *grid), of whose last axis half the modes are kept."""
    if not torch.compiler.is_exporting():
        spectra = torch.fft.rfftn(fields, dim=tuple(range(2, fields.ndim)), norm="ortho")
        return spectra.real, spectra.imag
    cos, sin = _matrices(fields.shape[-1], fields.shape[-1] // 2 + 1, fields)
    return _along_inner_axes(fields @ cos, -fields @ sin, -1)


def fields_of(real: Tensor, imag: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Invert `spectra_of`, for a grid of this shape."""
    if not torch.compiler.is_exporting():
        return torch.fft.irfftn(torch.complex(real, imag), shape, dim=tuple(range(2, real.ndim)), norm="ortho")
    real, imag = _along_inner_axes(real, imag, 1)
    cos, sin = _matrices(shape[-1], real.shape[-1], real)
    counts = real.new_tensor([1.0 if 2 * k % shape[-1] == 0 else 2.0 for k in range(real.shape[-1])])
    return real @ (cos * counts).T - imag @ (sin * counts).T
