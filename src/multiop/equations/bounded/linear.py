"""LU factors of sparse matrices, one for each sample, that all have the same pattern."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

# Up to this many diagonals, LAPACK's banded solver is quicker than SuperLU.
WIDEST_BAND = 200
ROUNDING = 1e-11


class Diagonal(NamedTuple):
    """Some entries of every sample's matrix, at most one in each row."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    """These are (sample, entry)."""


class Factors:
    """Solves with each sample's matrix. One that is singular or not finite gives NaN, and spoils no other."""

    def __init__(self, diagonals: Sequence[Diagonal], count: int, size: int) -> None:
        # Equations and boundary conditions come in different units, which would mislead the pivoting.
        largest = np.zeros((count, size))
        for rows, _, values in diagonals:
            largest[:, rows] = np.maximum(largest[:, rows], np.abs(values))
        self.is_usable = np.asarray((np.isfinite(largest) & (largest > 0)).all(axis=1))
        self.gains = 1 / np.where(self.is_usable[:, None], largest, 1.0)
        self.diagonals = [
            Diagonal(rows, columns, np.where(self.is_usable[:, None], values, 0.0) * self.gains[:, rows])
            for rows, columns, values in diagonals
        ]
        below = max((int((rows - columns).max()) for rows, columns, _ in diagonals), default=0)
        above = max((int((columns - rows).max()) for rows, columns, _ in diagonals), default=0)
        is_banded = below + above <= WIDEST_BAND
        self._solve = self._banded(max(below, 0), max(above, 0)) if is_banded else self._sparse()

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Return the solutions for right-hand sides that are (sample, row)."""
        is_good = (self.is_usable & np.isfinite(right).all(axis=1))[:, None]
        return np.where(is_good, self._solve(np.where(is_good, right * self.gains, 0.0)), np.nan)

    def ignores_constant(self, unknown: int, unknowns: int) -> bool:
        """Say whether adding a constant to every `unknowns`th column, from `unknown` on, changes no row at all."""
        sums = np.zeros_like(self.gains)
        for rows, columns, values in self.diagonals:
            if columns[0] % unknowns == unknown:
                sums[:, rows] += values
        has_entries = any(values.any() for _, _, values in self.diagonals)
        return has_entries and bool(np.abs(sums).max() < ROUNDING)

    def _banded(self, below: int, above: int) -> Callable[[np.ndarray], np.ndarray]:
        """All the matrices along one diagonal make one banded matrix, which takes a single call."""
        count, size = self.gains.shape
        bands = np.zeros((count, size, 2 * below + above + 1))
        main = below + above
        for rows, columns, values in self.diagonals:
            bands[:, columns, main + rows - columns] += values
        bands[~self.is_usable, :, main] = 1.0
        lu, pivots, _ = lapack.dgbtrf(bands.reshape(count * size, -1).T, below, above, overwrite_ab=True)
        is_zero = lu[main] == 0
        lu[main, is_zero] = 1.0
        self.is_usable &= ~is_zero.reshape(count, size).any(axis=1)
        return lambda right: lapack.dgbtrs(lu, below, above, right.ravel(), pivots)[0].reshape(count, size)

    def _sparse(self) -> Callable[[np.ndarray], np.ndarray]:
        rows, columns, values = (np.concatenate(parts, axis=-1) for parts in zip(*self.diagonals, strict=True))
        size = self.gains.shape[1]
        factors = {}
        for sample in np.flatnonzero(self.is_usable).tolist():
            matrix = sparse.csc_array((values[sample], (rows, columns)), shape=(size, size))
            try:
                factors[sample] = splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.1)
            except RuntimeError:
                self.is_usable[sample] = False
        return lambda right: np.stack([factors[n].solve(row) if n in factors else row for n, row in enumerate(right)])
