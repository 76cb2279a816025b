"""A small stand-in for a surrogate, which a browser can evaluate: kernel interpolation of principal components."""

import base64
import itertools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from multiop.analysis.experiments.error_model import likeliest_lengths, matern

KERNELS = {"matern": matern, "gaussian": lambda distances: np.exp(-(distances**2) / 2)}
# Each kernel is tried with these multiples of the likeliest lengths, and then with these nuggets.
STRETCHES = {"matern": (0.5, 1.5, 5.0), "gaussian": (0.12, 0.25, 0.5, 1.0)}
NUGGETS = (1e-13, 1e-9, 1e-5, 1e-3)
POINTS_FOR_LENGTHS = 128


def packed(values: np.ndarray, dtype: str) -> str:
    """Encode an array's bytes as text, for a typed array in the page."""
    return base64.b64encode(np.ascontiguousarray(values, dtype=dtype).tobytes()).decode()


@dataclass(frozen=True)
class Interpolant:
    """values(p) = mean + Σₙ k(|p − pₙ| / lengths) wₙ · modes, for slider positions p between 0 and 1."""

    kernel: str
    lengths: np.ndarray
    centres: np.ndarray
    weights: np.ndarray
    """(centre, mode)"""
    modes: np.ndarray
    """(mode, value)"""
    mean: np.ndarray
    """This is NaN where the surrogate gives no value."""

    @classmethod
    def fitted(
        cls,
        centres: np.ndarray,
        values: np.ndarray,
        checks: tuple[np.ndarray, np.ndarray],
        tolerance: float,
        most_modes: int,
    ) -> Self:
        """Interpolate the (centre, value) values, with the kernel that does best at the `checks`' points and values.

        The modes that are left out have a root mean square of at most half the tolerance, if `most_modes` allows.
        """
        mean = values.mean(axis=0)
        mean[~np.isfinite(mean)] = np.nan
        centred, wanted = (np.nan_to_num(part - mean, posinf=0, neginf=0) for part in (values, checks[1]))
        modes = _leading_modes(centred, tolerance / 2, most_modes)
        targets, wanted = centred @ modes.T, wanted @ modes.T
        if not len(modes):
            return cls("matern", np.ones(centres.shape[1]), centres[:0], targets[:0], modes, mean)
        likeliest = likeliest_lengths(centres[:POINTS_FOR_LENGTHS], targets[:POINTS_FOR_LENGTHS])
        between, to_checks = (cdist(points / likeliest, centres / likeliest) for points in (centres, checks[0]))

        def attempt(kernel: str, stretch: float, nugget: float) -> tuple[float, np.ndarray]:
            gram = KERNELS[kernel](between / stretch)
            gram.flat[:: len(gram) + 1] += nugget
            try:
                weights = linalg.cho_solve(linalg.cho_factor(gram, overwrite_a=True), targets)
            except linalg.LinAlgError:
                return attempt(kernel, stretch, 100 * nugget)
            misfit = KERNELS[kernel](to_checks / stretch) @ weights - wanted
            return float(np.linalg.norm(misfit, axis=1).mean()), weights

        tried = {(k, s, NUGGETS[0]): attempt(k, s, NUGGETS[0]) for k in KERNELS for s in STRETCHES[k]}
        kernel, stretch, _ = min(tried, key=lambda settings: tried[settings][0])
        tried |= {settings: attempt(*settings) for settings in itertools.product([kernel], [stretch], NUGGETS[1:])}
        weights = min(tried.values(), key=lambda found: found[0])[1]
        return cls(kernel, stretch * likeliest, centres, weights, modes, mean)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        correlations = KERNELS[self.kernel](cdist(points / self.lengths, self.centres / self.lengths))
        return self.mean + correlations @ self.weights @ self.modes

    def error(self, points: np.ndarray, values: np.ndarray) -> float:
        """Return the root mean square difference from these values, averaged over the points."""
        misfit = (self(points) - values)[:, np.isfinite(self.mean)]
        return float(np.sqrt((misfit**2).sum(axis=1) / max(1, misfit.shape[1])).mean())

    def for_page(self, units: np.ndarray) -> dict[str, Any]:
        """Return what the page evaluates, which gives the values times their `units`. The centres are shared."""
        return {
            "kernel": self.kernel,
            "lengths": self.lengths.tolist(),
            "centres": len(self.centres),
            "rank": len(self.modes),
            # The weights of a wide kernel nearly cancel, and so need all their digits.
            "weights": packed(self.weights, "<f8"),
            "modes": packed(self.modes * units, "<f4"),
            "mean": packed(self.mean * units, "<f8"),
        }


def _leading_modes(centred: np.ndarray, remainder: float, most: int) -> np.ndarray:
    """Return the fewest orthonormal rows that leave no more than this root mean square of the values."""
    is_wide = centred.shape[1] > len(centred)
    energies, vectors = linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    # The energies ascend, so their running sum is what leaving out the weakest modes would lose.
    needed = int((np.maximum(energies, 0).cumsum() > remainder**2 * centred.size).sum())
    leading = vectors[:, ::-1][:, : min(needed, most)]
    return (np.linalg.qr(centred.T @ leading)[0] if is_wide else leading).T
